"""A unit in the user's cell library: mapped by Yosys, and timed by OpenSTA."""

import json
import logging
import re
import shutil
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from quantloom.errors import ToolError
from quantloom.export import Style
from quantloom.export.gating import gate_module
from quantloom.export.ports import CLOCK
from quantloom.export.verilog import design_sources, memories_of, module_name, netlist_name
from quantloom.flow.clock_gates import GATED_CLOCK, ClockGate
from quantloom.flow.gates import GateEstimate, memory_bits
from quantloom.flow.liberty import Cell, LibertyPaths, Library
from quantloom.flow.mapping import LIBRARY, mapping_inputs, run_mapping
from quantloom.flow.origins import Origins
from quantloom.lib.unit import DEFAULT_PREFIX, Unit
from quantloom.tools import programs, yowasp
from quantloom.tools.cache import cached_folder

log = logging.getLogger(__name__)

_PERIOD_NS = 1000
_TIME = f"""\
read_verilog timed.v
link_design TOP
set_cmd_units -time ns
set clocks [get_ports -quiet {{clk *.{GATED_CLOCK}}}]
create_clock -name clk -period {_PERIOD_NS} $clocks
set_input_delay -clock clk 0 [delete_from_list [all_inputs] $clocks]
set_output_delay -clock clk 0 [delete_from_list [all_outputs] [get_ports -quiet *.clk]]
GATES
report_checks -path_delay max -path_group clk -digits 3
"""
_TIME_GATES = "set_output_delay -clock clk {:.3f} [get_ports *.enable]"
_STEP = r"(?m)^ +[\d.]+ +([\d.]+) [v^] (\S+)/\w+ \("


@dataclass(frozen=True)
class CellReport(GateEstimate):
    """The logic alone, with an ideal clock and no layout. `gates` counts cells but flip-flops."""

    library: str
    area_um2: float
    fmax_mhz: float
    ungated_ffs: int
    """Those that are clocked while the unit is idle."""
    clock_gates: int
    submodules: dict[str, float]
    """The area of each, with all below it."""
    critical_path: tuple[tuple[float, str], ...]
    """Nanoseconds, and what the path has reached by then."""
    memories: dict[str, int]
    """The bits of each memory's module."""
    netlist: Path
    """Verilog that can take the place of the unit's main file."""
    log: Path


def map_to_cells(
    unit: Unit,
    liberty: LibertyPaths,
    reset: str = "sync",
    clock_gating: bool = False,
    dont_use: Sequence[str] = (),
) -> CellReport:
    """Map the unit's ASIC export to the cells of one or several Liberty files, and time it.

    Cells whose names match a shell pattern in `dont_use` are left out.
    """
    return map_unit(unit, Style("asic", reset, clock_gating), Library(liberty, dont_use))


def map_unit(unit: Unit, style: Style, library: Library) -> CellReport:
    """Do the same with a library that has been read."""
    if not (sta := shutil.which("sta")):
        raise ToolError("OpenSTA is missing; put its `sta` on PATH (Debian's package is opensta)")

    top = module_name(unit)
    sources, memories = design_sources(unit, style=style), memories_of(unit, DEFAULT_PREFIX, style)
    # OpenSTA reads the user's files, with all their constraints, and not what ABC was given.
    parts = {f"part{number}.lib": file.text for number, file in enumerate(library.files)}
    gate = clock_gate_of(unit, style, library)
    checks = _TIME.replace("GATES", _TIME_GATES.format(gate.setup_ns) if gate else "")
    timing = "".join(f"read_liberty {name}\n" for name in parts) + checks.replace("TOP", top)
    inputs = {**mapping_inputs(sources, top, library, gate), **parts, "time.tcl": timing}

    def build(folder: Path) -> None:
        log.info("Mapping %s to the library's cells", top)
        run_mapping(inputs, top, library, folder, gate)
        timed = programs.run(
            [sta, "-no_splash", "-exit", "time.tcl"], folder, log=folder / "sta.log"
        )
        for name in (LIBRARY, *parts):
            (folder / name).unlink()
        # It goes on after an error, and prints a path through what it could read.
        if re.search(r"(?m)^Error|black box", timed.stdout) or "slack" not in timed.stdout:
            raise programs.failure("OpenSTA", timed)

    folder = cached_folder("cells", [*inputs.values(), yowasp.version("yosys"), sta], build)
    bits = {memory.module: memory.words * memory.bits for memory in memories}
    figures: dict[str, Any] = _figures(folder, top, library, gate) | memory_bits(memories)
    return CellReport(library=library.name, memories=bits, **figures)


def clock_gate_of(unit: Unit, style: Style, library: Library) -> ClockGate | None:
    """Return the gate that the mapping inserts, if the style has any."""
    if not style.clock_gating:
        return None
    library.check_complete()
    return ClockGate.of(gate_module(netlist_name(unit)), library)


def _figures(folder: Path, top: str, library: Library, gate: ClockGate | None) -> dict[str, Any]:
    modules = json.loads((folder / "netlist.json").read_bytes())["modules"]
    types = {cell["type"] for cell in modules[top]["cells"].values()} - {"$scopeinfo"}
    made_of: dict[str, list[Cell]] = {name: [cell] for name, cell in library.cells.items()}
    made_of |= {gate.module: gate.cells} if gate else {}
    flip_flops = {name for name in types & set(library.cells) if library.cells[name].flip_flop}
    kinds = dict.fromkeys(types - set(made_of), ("brams", 1))
    kinds |= dict.fromkeys(flip_flops, ("ffs", 1))
    origins = Origins(folder / "netlist.json", top, kinds)
    logic = {
        name: cell["type"]
        for name, cell in modules[top]["cells"].items()
        if cell["type"] in made_of
    }
    areas: dict[str, float] = defaultdict(float)
    for name, kind in logic.items():
        for submodule in origins.holders(name):
            areas[submodule] += sum(map(library.area_of, made_of[kind]))
    areas = {name: round(area, 6) for name, area in areas.items()}

    timing = (folder / "sta.log").read_text(encoding="utf-8")
    period = _PERIOD_NS - float(re.findall(r"(\S+) +slack", timing)[0])
    steps = [(float(time), origins.describe(cell)) for time, cell in re.findall(_STEP, timing)]
    ffs = sum(kind in flip_flops for kind in logic.values())
    clock = modules[top]["ports"][CLOCK]["bits"]
    ungated = sum(
        kind in flip_flops and clock in modules[top]["cells"][name]["connections"].values()
        for name, kind in logic.items()
    )
    cells = sum(len(made_of[kind]) for kind in logic.values())
    return {
        "ungated_ffs": ungated,
        "clock_gates": sum(kind not in library.cells for kind in logic.values()),
        **{"gates": cells - ffs, "ffs": ffs, "area_um2": areas.pop("")},
        **{"submodules": dict(sorted(areas.items())), "fmax_mhz": round(1000 / period, 1)},
        "critical_path": tuple(
            step
            for step, after in zip(steps, [*steps[1:], (0, "")], strict=False)
            if step[1] != after[1]
        ),
        **{"netlist": folder / "netlist.v", "log": folder / "sta.log"},
    }
