"""A unit's AXI ports under cocotb, with the bus models of cocotbext-axi."""

import logging
from typing import Any

from cocotb.triggers import FallingEdge
from cocotbext.axi import AxiLiteBus, AxiLiteMaster

from quantloom_sim.harness import in_bench


async def start_unit(dut: Any) -> None:
    """Start the clock of a top-level unit and reset it. Make its bus models afterwards."""
    for channel in ("s_axil_aw", "s_axil_w", "s_axil_ar", "m_axi_r", "m_axi_b"):
        dut[f"{channel}valid"].value = 0
    await in_bench.start(dut)
    # cocotbext-axi samples from its first edge on, so it must not see the time before reset.
    await FallingEdge(dut.clk)


def register_master(
    scope: Any, clock: Any, reset: Any, prefix: str = "", reset_level: bool = True
) -> Any:
    """Return a master on the unit's AXI4-Lite slave."""
    logging.getLogger(f"cocotb.{scope._name}").setLevel(logging.ERROR)  # it logs every burst
    return AxiLiteMaster(
        AxiLiteBus.from_prefix(scope, f"{prefix}s_axil"), clock, reset, reset_level
    )


def stall_every_channel(control: Any, memory: Any, chance: float, seed: int) -> None:
    """Put random gaps and back-pressure on all ten channels."""
    for number, port in enumerate((control, memory)):
        for side, names in ((port.write_if, ("aw", "w", "b")), (port.read_if, ("ar", "r"))):
            for name in names:
                pauses = in_bench.stalls(chance, (seed, number, name))
                getattr(side, f"{name}_channel").set_pause_generator(pauses)
