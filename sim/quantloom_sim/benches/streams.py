"""The bench of every stream unit. `runners/cpp/streams.cpp` does the same without Python."""

from typing import Any

import cocotb

from quantloom_sim.benches import harness
from quantloom_sim.benches.stream_driver import StreamPlayer


@cocotb.test()
async def play(dut: Any) -> None:
    """Play the job, and reply with each sink's bytes and the cycles that it took."""
    simulation, job = harness.request()
    for port, value in job.levels.items():
        dut[port].value = value
    player = StreamPlayer(job, dut, dut.clk, "", simulation.stall, simulation.seed)
    await harness.start(dut)
    if simulation.reset_at:
        for _ in range(simulation.reset_at):
            await player.step()
        if not player.unfinished():
            harness.fault("the run was over before its reset")
        player.restart()
        await harness.reset(dut)
    harness.reply(await player.play(report=True))
