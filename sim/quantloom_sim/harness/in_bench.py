"""What every cocotb bench needs: its request, a clock, a reset, stalls and checked reads."""

import itertools
import pickle
import random
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NoReturn

from cocotb.clock import Clock
from cocotb.triggers import RisingEdge

from quantloom_sim.harness.simulation import REPLY_FILE, REQUEST_FILE, Simulation

CLOCK_PERIOD_NS = 10

_LONGEST_PAUSE = 128


def request() -> tuple[Simulation, Any]:
    """Return the simulation and the arguments that `run_bench` was given."""
    simulation, arguments = pickle.loads(Path(REQUEST_FILE).read_bytes())
    return simulation, arguments


def reply(result: object) -> None:
    """Make `result` the value of `run_bench`."""
    Path(REPLY_FILE).write_bytes(pickle.dumps(result))


def report_progress(more: int) -> None:
    """Tell `run_bench` that so many more units of work are done."""
    print(f"progress: {more}", flush=True)


def fault(message: str) -> NoReturn:
    """End the bench, and make `run_bench` raise `CheckFailed` with this one line."""
    print(f"fault: {message}", flush=True)
    raise AssertionError(message)


async def start(dut: Any) -> None:
    """Start the clock and reset the unit. Drive its other inputs first."""
    dut.rst.value = 1
    Clock(dut.clk, CLOCK_PERIOD_NS, unit="ns", impl="gpi").start(start_high=False)
    await reset(dut)


async def reset(dut: Any) -> None:
    """Reset the unit for exactly one clock edge, which is all that a unit may need."""
    dut.rst.value = 1
    await RisingEdge(dut.clk)
    dut.rst.value = 0


def known(port: Any) -> int:
    """Return a port's value, which must have no X or Z in it."""
    bits = str(port.value)
    try:
        return int(bits, 2)
    except ValueError:
        fault(f"port {port._name} has unknown bits: {bits}")


def stalls(chance: float, seed: object) -> Iterator[bool]:
    """Say for each cycle whether to sit it out. Rare long pauses fill and drain the FIFOs."""
    if not chance:
        yield from itertools.repeat(False)
    generator = random.Random(str(seed))
    while True:
        if generator.random() < chance / _LONGEST_PAUSE:
            yield from itertools.repeat(True, generator.randrange(_LONGEST_PAUSE))
        yield generator.random() < chance
