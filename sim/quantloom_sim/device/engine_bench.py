"""The bench that runs one matrix product on the engine, split into jobs as the C driver does."""

from typing import Any

import cocotb
import numpy as np
from cocotb.simtime import get_sim_time
from cocotb.triggers import ClockCycles, Timer

from quantloom_sim.device.engine_driver import EngineDriver, start_engine
from quantloom_sim.device.engine_job import EngineReply, MemoryImage
from quantloom_sim.harness import in_bench
from quantloom_sim.harness.stream_job import PATIENCE

_CYCLES_BETWEEN_REPORTS = 512


def _now() -> int:
    return int(get_sim_time("ns")) // in_bench.CLOCK_PERIOD_NS


async def _multiply(driver: EngineDriver, image: MemoryImage) -> int:
    """Keep the queue filled, and return the cycles from the first start to the last interrupt."""
    shape = driver.registers["SHAPE"]
    vectors_at_once = (await driver.read("SHAPE") & shape.mask("vectors")) >> shape.shift("vectors")
    await driver.write("IRQ_ENABLE", 2**32 - 1)
    started = interrupted = 0

    async def wait_while(status: str) -> None:
        nonlocal interrupted
        while status in await driver.fields("STATUS") or in_bench.known(driver.irq):
            await driver.interrupt()
            interrupted = _now()
            if events := await driver.take_events() - {"done"}:
                in_bench.fault(f"the engine reported {', '.join(sorted(events))}")

    for part in image.parts(vectors_at_once):
        await driver.describe(part)
        await wait_while("queue_full")
        await driver.command("start")
        started = started or _now()
    await wait_while("busy")
    return interrupted - started


async def _watch(image: MemoryImage, stall: float) -> None:
    """Report progress, and end a run that takes longer than even one byte a cycle would."""
    job = image.job
    work = job.vectors * ((job.rows + 1) * max(job.columns, image.row_bytes) + PATIENCE)
    for _ in range(int(work / (1 - stall)) // _CYCLES_BETWEEN_REPORTS):
        await Timer(_CYCLES_BETWEEN_REPORTS * in_bench.CLOCK_PERIOD_NS, "ns")
        in_bench.report_progress(_CYCLES_BETWEEN_REPORTS)
    in_bench.fault("the engine hung")


@cocotb.test()
async def multiply(dut: Any) -> None:
    """Run the image's job, and reply with the memory afterwards."""
    image: MemoryImage
    simulation, (registers, image) = in_bench.request()
    driver = await start_engine(dut, registers)
    if simulation.stall:
        driver.stall_every_channel(simulation.stall, simulation.seed)
    driver.memory.write(image.base, image.data.tobytes())
    cocotb.start_soon(_watch(image, simulation.stall))

    if simulation.reset_at:
        await driver.describe(next(image.parts(1)))
        await driver.command("start")
        await ClockCycles(dut.clk, simulation.reset_at)
        if "busy" not in await driver.fields("STATUS"):
            in_bench.fault("the run was over before its reset")
        await in_bench.reset(dut)
    cycles = await _multiply(driver, image)

    reply = EngineReply(cycles, await driver.read("FLAGS"), await driver.counters())
    after = np.frombuffer(driver.memory.read(image.base, image.data.size), np.uint8)
    in_bench.reply((after, reply))
