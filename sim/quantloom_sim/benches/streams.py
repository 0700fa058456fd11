"""The bench of every stream unit. `runners/cpp/streams.cpp` does the same without Python."""

import random
from typing import Any

import cocotb
from cocotb.triggers import RisingEdge
from cocotb.types import LogicArray

from quantloom_sim.benches import harness
from quantloom_sim.runners.simulation import Simulation
from quantloom_sim.runners.stream_job import AFTERWARDS, PATIENCE, TIME_BYTES, Job, StreamJob

_CYCLES_BETWEEN_REPORTS = 512


class _StreamEnd:
    def __init__(self, dut: Any, job: StreamJob, simulation: Simulation) -> None:
        self.job = job
        self.done = 0
        self._valid = dut[f"{job.name}_valid"]
        self._ready = getattr(dut, f"{job.name}_ready", None)
        self._ports = [(dut[name], size) for name, size in job.port_sizes.items()]
        self._stalls = harness.stalls(simulation.stall, (simulation.seed, job.name))


class _Source(_StreamEnd):
    def __init__(self, dut: Any, job: StreamJob, simulation: Simulation) -> None:
        super().__init__(dut, job, simulation)
        self._offered = False
        self._driving_noise = False
        self._noise = None if simulation.simulator == "icarus" else random.Random(simulation.seed)

    def restart(self) -> None:
        self.done, self._offered = 0, False
        self._valid.value = 0

    def drive(self) -> None:
        stalled = next(self._stalls)
        if self._offered:
            return
        self._offered = not stalled and self.done < self.job.beats
        if self._offered:
            start = self.done * sum(self.job.port_sizes.values())
            for port, size in self._ports:
                port.value = int.from_bytes(self.job.data[start : start + size], "little")
                start += size
        elif not self._driving_noise:
            # Between beats the payload is unknown or random, and the unit must ignore it.
            for port, _ in self._ports:
                noise, width = self._noise, len(port)
                port.value = noise.getrandbits(width) if noise else LogicArray("X" * width)
        self._valid.value = self._offered
        self._driving_noise = not self._offered

    def sample(self) -> bool:
        moved = self._offered and (self._ready is None or bool(harness.known(self._ready)))
        if moved:
            self._offered = False
            self.done += 1
        return moved


class _Sink(_StreamEnd):
    def restart(self) -> None:
        self.done = 0
        self.data = bytearray()
        self._cycles = 0
        self._waiting: bytes | None = None

    def drive(self) -> None:
        self._taking = True
        if self._ready is not None:
            self._ready.value = self._taking = not next(self._stalls)

    def sample(self) -> bool:
        name = self.job.name
        self._cycles += 1
        if not harness.known(self._valid):
            if self._waiting is not None:
                harness.fault(f"stream {name} withdrew a beat")
            return False
        if self.done == self.job.beats:
            harness.fault(f"stream {name} gave a beat too many")
        beat = b"".join(harness.known(port).to_bytes(size, "little") for port, size in self._ports)
        if self._waiting not in (None, beat):
            harness.fault(f"stream {name} changed a beat while it waited")
        self._waiting = None if self._taking else beat
        if self._taking:
            self.data += beat + self._cycles.to_bytes(TIME_BYTES, "little")
            self.done += 1
        return self._taking


@cocotb.test()
async def play(dut: Any) -> None:
    """Play the job, and reply with each sink's bytes and the cycles that it took."""
    job: Job
    simulation, job = harness.request()
    sources = [_Source(dut, source, simulation) for source in job.sources]
    sinks = [_Sink(dut, sink, simulation) for sink in job.sinks]
    ends: list[_Sink | _Source] = [*sinks, *sources]
    edge = RisingEdge(dut.clk)

    def restart() -> None:
        for end in ends:
            end.restart()

    async def step() -> bool:
        for end in ends:
            end.drive()
        await edge
        return sum(end.sample() for end in ends) > 0

    def unfinished() -> _StreamEnd | None:
        return next((end for end in ends if end.done < end.job.beats), None)

    for port, value in job.levels.items():
        dut[port].value = value
    restart()
    await harness.start(dut)
    if simulation.reset_at:
        for _ in range(simulation.reset_at):
            await step()
        if not unfinished():
            harness.fault("the run was over before its reset")
        restart()
        await harness.reset(dut)

    cycles = idle = reported = 0
    while waiting := unfinished():
        idle = 0 if await step() else idle + 1
        if idle > PATIENCE:
            beats = f"{waiting.done} of {waiting.job.beats} beats"
            harness.fault(f"the unit hung after {beats} of stream {waiting.job.name}")
        cycles += 1
        if cycles % _CYCLES_BETWEEN_REPORTS == 0:
            sent = sum(source.done for source in sources)
            harness.report_progress(sent - reported)
            reported = sent
    for _ in range(AFTERWARDS):
        await step()
    harness.reply(({sink.job.name: bytes(sink.data) for sink in sinks}, cycles))
