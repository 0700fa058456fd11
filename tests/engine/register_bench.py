"""cocotb tests of the engine's registers and faults, with stalls on all ten channels."""

from dataclasses import replace

import cocotb
from cocotb.triggers import ClockCycles

from quantloom.bus.registers import Access
from quantloom_sim.device.cocotb_ports import start_unit
from quantloom_sim.device.engine_driver import EngineDriver
from quantloom_sim.harness import in_bench
from tests.engine.images import whole

LIMIT = {"timeout_time": 2, "timeout_unit": "ms"}


async def begin(dut):
    simulation, (registers, image, expected) = in_bench.request()
    await start_unit(dut)
    driver = EngineDriver(registers, scope=dut, clock=dut.clk, reset=dut.rst)
    driver.stall_every_channel(simulation.stall, simulation.seed)
    driver.memory.write(image.base, whole(image).tobytes())
    return driver, image, expected


async def outcome(driver, job, *commands):
    await driver.write("IRQ_ENABLE", 0xFF)
    await driver.describe(job)
    await driver.command("start")
    for command in commands:
        await driver.command(command)
    while await driver.fields("STATUS"):
        pass
    await driver.interrupt()
    return await driver.take_events()


async def check_it_runs(driver, image, expected):
    assert await outcome(driver, image.job) == {"done"}
    assert driver.memory.read(image.base, image.size) == whole(image, expected).tobytes()


@cocotb.test(**LIMIT)
async def registers_read_and_write_as_described(dut):
    driver, _, _ = await begin(dut)
    registers = driver.registers.values()
    for register in registers:
        assert await driver.read(register.name) == register.value, register.name
    for register in registers:
        if register.access != Access.WRITE:
            await driver.write(register.name, 0xFFFFFF00 | register.offset)
    await driver.control.write_dword(0x844, 0)  # ROWS, if the address were decoded in part
    assert await driver.control.read_dword(0x844) == 0
    for register in registers:
        written = (0xFFFFFF00 | register.offset) % (1 << register.width)
        wanted = written if register.access == Access.READ_WRITE else register.value
        assert await driver.read(register.name) == wanted, register.name
    await driver.control.write(driver.registers["ROWS"].offset + 2, b"\x12")
    assert await driver.read("ROWS") == 0xFF12FF44


@cocotb.test(**LIMIT)
async def the_interrupt_follows_its_enable_and_its_event(dut):
    driver, image, _ = await begin(dut)

    async def irq_after(register, value):
        await driver.write(register, value)
        await ClockCycles(dut.clk, 2)
        return in_bench.known(dut.irq)

    await driver.command("abort")
    aborted = driver.registers["EVENTS"].mask("aborted")
    assert await irq_after("IRQ_ENABLE", 0xFF ^ aborted) == 0
    assert await irq_after("IRQ_ENABLE", aborted) == 1
    assert await irq_after("EVENTS", 0xFF ^ aborted) == 1
    assert await irq_after("EVENTS", aborted) == 0

    await driver.describe(image.job)
    await driver.command("start", "abort")
    while await driver.fields("STATUS"):
        pass
    assert await driver.take_events() == {"aborted"}
    assert await driver.read("WORKING") == 0


@cocotb.test(**LIMIT)
async def each_fault_leaves_the_engine_ready(dut):
    driver, image, expected = await begin(dut)
    job = image.job
    assert await outcome(driver, replace(job, format=200)) == {"bad_format"}
    assert await outcome(driver, replace(job, rows=0)) == {"bad_shape"}
    assert await outcome(driver, replace(job, results=job.results + 2)) == {"misaligned"}
    assert await outcome(driver, job, "abort") == {"aborted"}

    async def broken(*_):
        raise OSError  # which cocotbext-axi answers with SLVERR

    sides = {"read": driver.memory.read_if, "write": driver.memory.write_if}
    for name, side in sides.items():
        setattr(side, f"_{name}", broken)
        assert await outcome(driver, job) == {f"{name}_error"}
        delattr(side, f"_{name}")
    await check_it_runs(driver, image, expected)

    assert (await driver.counters()).working > 0
    await driver.command("clear_counters")
    assert set(vars(await driver.counters()).values()) == {0}
