"""The bench of every stream unit. `cpp/streams.cpp` does the same without Python."""

from typing import Any

import cocotb

from quantloom_sim.harness import in_bench
from quantloom_sim.harness.stream_driver import StreamPlayer


@cocotb.test()
async def play(dut: Any) -> None:
    """Play the job, and reply with each sink's bytes and the cycles that it took."""
    simulation, job = in_bench.request()
    for port, value in job.levels.items():
        dut[port].value = value
    player = StreamPlayer(job, dut, dut.clk, "", simulation.stall, simulation.seed)
    await in_bench.start(dut)
    if simulation.reset_at:
        for _ in range(simulation.reset_at):
            await player.step()
        if not player.unfinished():
            in_bench.fault("the run was over before its reset")
        player.restart()
        await in_bench.reset(dut)
    in_bench.reply(await player.play(report=True))
