"""A cocotb test of the driver on an engine whose reset is active low."""

import cocotb

from quantloom_sim import EngineDriver
from quantloom_sim.device.cocotb_ports import start_unit
from quantloom_sim.harness import in_bench


@cocotb.test(timeout_time=10, timeout_unit="us")
async def the_driver_works_after_a_reset(dut):
    _, registers = in_bench.request()
    await start_unit(dut)
    driver = EngineDriver(
        registers, scope=dut, clock=dut.clk, reset=dut.exported.rst_n, reset_level=False
    )
    await in_bench.reset(dut)
    await driver.write("ROWS", 5)
    assert await driver.read("ROWS") == 5
