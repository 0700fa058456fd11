"""Running a unit's exported Verilog from a C++ loop, for large runs."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from pathlib import Path

from quantloom.export.ports import ports_of
from quantloom.export.style import DEFAULT_STYLE, Style
from quantloom.export.verilog import module_name
from quantloom.lib.unit import Unit
from quantloom.tools.programs import Running
from quantloom.tools.simulators import verilator
from quantloom.tools.verilate import verilate
from quantloom_sim.harness.simulation import (
    OnProgress,
    Simulation,
    random_power_up,
    run_simulator,
    simulated_sources,
    start_simulator,
)

CPP = Path(__file__).parent / "cpp"


def build_program(
    unit: Unit,
    sources: Sequence[Path],
    *,
    texts: Mapping[str, str] | None = None,
    waves: bool = False,
    style: Style = DEFAULT_STYLE,
) -> Path:
    """Return a cached program of the unit and C++ `sources`, which include `dut.hpp`.

    Headers may be among the sources. `texts` adds generated files, by name.
    """
    verilator()  # if it is missing, say so before the long export
    files = {
        **simulated_sources(unit, style),
        "ports.inc": "".join(f"PORT({port.name}, {port.width})\n" for port in ports_of(unit)),
        **{path.name: path.read_text(encoding="utf-8") for path in (CPP / "dut.hpp", *sources)},
        **(texts or {}),
    }
    return verilate(module_name(unit), files, ["-O3"], waves=waves, optimize="-O1")


def run_program(
    program: Path,
    arguments: Sequence[object],
    folder: Path,
    simulation: Simulation,
    on_progress: OnProgress | None = None,
) -> str:
    """Run such a program in `folder` from a random power-up state, and return its output."""
    argv = _command(program, arguments, simulation)
    return run_simulator(argv, folder, simulation, on_progress=on_progress).stdout


def start_program(
    program: Path, arguments: Sequence[object], folder: Path, simulation: Simulation
) -> AbstractContextManager[Running]:
    """The same for a program that answers requests, until the block ends."""
    return start_simulator(_command(program, arguments, simulation), folder, simulation)


def _command(
    program: Path, arguments: Sequence[object], simulation: Simulation
) -> list[str | Path]:
    return [program, *map(str, arguments), *random_power_up(simulation)]
