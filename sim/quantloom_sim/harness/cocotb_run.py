"""Running a cocotb bench on a unit's exported Verilog."""

import os
import pickle
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any

import find_libpython
from cocotb_tools import config
from cocotb_tools.check_results import get_results

from quantloom.errors import CheckFailed, InputError, ToolError
from quantloom.export.verilog import module_name
from quantloom.lib.unit import Unit
from quantloom.tools import programs
from quantloom.tools.cache import cached_folder
from quantloom.tools.disk import scratch_folder
from quantloom.tools.files import write_texts
from quantloom.tools.simulators import icarus, verilator
from quantloom.tools.verilate import verilate
from quantloom_sim.harness.simulation import (
    REPLY_FILE,
    REQUEST_FILE,
    WAVES_FILE,
    OnProgress,
    Simulation,
    random_power_up,
    run_simulator,
    simulated_sources,
    start_simulator,
)


def run_bench(
    unit: Unit,
    bench: ModuleType,
    simulation: Simulation,
    arguments: object = None,
    on_progress: OnProgress | None = None,
) -> Any:
    """Run the cocotb tests of the module `bench`, and return what it gave to `harness.reply`.

    The bench gets `simulation` and `arguments` from `harness.request`. On Verilator it sees the
    top module's ports alone. A failed test raises `CheckFailed`.
    """
    with scratch_folder() as folder:
        argv, env = _prepare(unit, bench.__name__, folder, simulation, arguments)
        output = run_simulator(argv, folder, simulation, env, on_progress).stdout
        _require_pass(bench.__name__, folder, output)
        reply = folder / REPLY_FILE
        return pickle.loads(reply.read_bytes()) if reply.exists() else None


@contextmanager
def start_bench(
    unit: Unit, bench: str, folder: Path, simulation: Simulation
) -> Iterator[programs.Running]:
    """Run in `folder` the bench module of that name, which answers requests."""
    argv, env = _prepare(unit, bench, folder, simulation)
    with start_simulator(argv, folder, simulation, env) as simulator:
        yield simulator
    _require_pass(bench, folder, simulator.output)


def _prepare(
    unit: Unit, bench: str, folder: Path, simulation: Simulation, arguments: object = None
) -> tuple[list[str | Path], dict[str, str]]:
    if simulation.simulator == "native":
        raise InputError("a cocotb bench runs on icarus or verilator, not on native")
    command = _icarus if simulation.simulator == "icarus" else _verilator
    argv = command(unit, simulation)
    (folder / REQUEST_FILE).write_bytes(pickle.dumps((simulation, arguments)))
    return argv, _environment(module_name(unit), bench, simulation)


def _require_pass(bench: str, folder: Path, output: str) -> None:
    results = folder / "results.xml"
    tests, failures = get_results(results) if results.exists() else (0, 0)
    if failures or not tests:
        raise CheckFailed(f"the bench {bench} did not pass:\n{programs.tail(output, 40)}")


def _environment(top: str, bench: str, simulation: Simulation) -> dict[str, str]:
    libpython = find_libpython.find_libpython()
    if libpython is None:
        raise ToolError(
            "cocotb needs Python's shared library; install libpython, or use the simulator native"
        )
    return {
        "GPI_USERS": f"{libpython};{config.pygpi_entry_point()}",
        "PYGPI_PYTHON_BIN": sys.executable,
        "PYTHONPATH": os.pathsep.join(str(Path(entry).resolve()) for entry in sys.path),
        "COCOTB_TOPLEVEL": top,
        "COCOTB_TEST_MODULES": bench,
        "COCOTB_RANDOM_SEED": str(simulation.seed),
        "COCOTB_LOG_LEVEL": "WARNING",
        "COCOTB_ANSI_OUTPUT": "0",
        # pytest's rewriting of assertions would recompile numpy at every start.
        "COCOTB_REWRITE_ASSERTION_FILES": "",
        "COCOTB_TRUST_INERTIAL_WRITES": str(int(simulation.simulator == "verilator")),
    }


def _icarus(unit: Unit, simulation: Simulation) -> list[str | Path]:
    tool, top = icarus(), module_name(unit)
    files = simulated_sources(unit, simulation.style)
    options = ["-g2005", "-f", "timescale.f", "-s", top]
    if simulation.waves:
        dump = f'initial begin $dumpfile("{WAVES_FILE}"); $dumpvars(0, {top}); end'
        files["waves.v"] = f"module waves; {dump} endmodule\n"
        options += ["-s", "waves"]

    def build(folder: Path) -> None:
        write_texts(folder, {**files, "timescale.f": "+timescale+1ns/1ps\n"})
        programs.run([tool.program, *options, "-o", "unit.vvp", *files], folder)

    folder = cached_folder("icarus", [tool.identity, *options, *files.values()], build)
    vpi = config.lib_entry("vpi", "icarus")
    waves = "-fst" if simulation.waves else "-none"
    return [tool.program.with_name("vvp"), "-n", "-m", vpi, folder / "unit.vvp", waves]


def _verilator(unit: Unit, simulation: Simulation) -> list[str | Path]:
    verilator()  # if it is missing, say so before the long export
    top = module_name(unit)
    files = {
        # Exposing every inner wire as well would slow both the build and the run severalfold.
        "ports.vlt": f'`verilator_config\npublic_flat_rw -module "{top}" -var "*"\n',
        **simulated_sources(unit, simulation.style),
        "main.cpp": (config.share_dir / "lib" / "verilator" / "verilator.cpp").read_text("utf-8"),
    }
    options = ["--vpi", "-LDFLAGS", "-lcocotbvpi_verilator"]
    waves = simulation.waves is not None
    # Python takes most of each cycle, so an optimized model would only build more slowly.
    program = verilate(
        top, files, options, waves=waves, optimize="-O0", library_folders=[config.libs_dir]
    )
    return [program, *random_power_up(simulation), *(["--trace"] if waves else [])]
