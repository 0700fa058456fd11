"""A unit in the user's cell library: mapped by Yosys, and timed by OpenSTA."""

import json
import logging
import re
import shutil
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from quantloom.errors import ToolError
from quantloom.export import Style
from quantloom.export.ports import CLOCK
from quantloom.export.verilog import design_sources, memories_of, module_name
from quantloom.flow.gates import GateEstimate, memory_bits, read_commands, replaceable
from quantloom.flow.liberty import Library
from quantloom.flow.origins import Origins
from quantloom.lib.unit import DEFAULT_PREFIX, Unit
from quantloom.tools import programs, yowasp
from quantloom.tools.cache import cached_folder
from quantloom.tools.files import write_texts

log = logging.getLogger(__name__)

LIBRARY = "cells.lib"
"""A fixed name, so that the user's own never enters a script."""
GATED_CLOCK = ".gated_clk"
"""How the name of the clock gate's output ends."""
# Yosys's own first run of ABC would turn the prefix adders into ripple ones.
_MAP = """\
read_liberty -lib -ignore_miss_func {library}
{reads}
synth -flatten -noabc -extra-map +/choices/sklansky.v -top {top}
dfflibmap -liberty {library}
tee -o registers.json stat -json
abc -liberty {library} -constr loads.txt -script cells.abc
opt_clean
rename -enumerate
write_json netlist.json
splitnets
opt_clean -purge
write_verilog -noattr -noexpr -simple-lhs netlist.v
{expose}
splitnets -ports
opt_clean -purge
write_verilog -noattr -noexpr -simple-lhs timed.v
write_json timed.json
"""
_ABC = "strash; &get -n; &dch; &nf -C 32 -E 5; &put; topo; buffer -p; upsize; dnsize\n"
_PERIOD_NS = 1000
_TIME = f"""\
read_liberty {LIBRARY}
read_verilog timed.v
link_design TOP
set_cmd_units -time ns
set clocks [get_ports -quiet {{clk *{GATED_CLOCK}}}]
create_clock -name clk -period {_PERIOD_NS} $clocks
set_input_delay -clock clk 0 [delete_from_list [all_inputs] $clocks]
set_output_delay -clock clk 0 [delete_from_list [all_outputs] [get_ports -quiet *.clk]]
report_checks -path_delay max -path_group clk -digits 3
"""
_STEP = r"(?m)^ +[\d.]+ +([\d.]+) [v^] (\S+)/\w+ \("


@dataclass(frozen=True)
class CellReport(GateEstimate):
    """The logic alone, with an ideal clock and no wires. `gates` counts cells but flip-flops."""

    library: str
    area_um2: float
    fmax_mhz: float
    ungated_ffs: int
    """Those that are clocked while the unit is idle."""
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
    unit: Unit, liberty: Path | str, reset: str = "sync", clock_gating: bool = False
) -> CellReport:
    """Map the unit's ASIC export to the cells of a Liberty file, and time it."""
    library = Library(liberty)
    if not (sta := shutil.which("sta")):
        raise ToolError("OpenSTA is missing; put its `sta` on PATH (Debian's package is opensta)")

    style, top = Style("asic", reset, clock_gating), module_name(unit)
    sources, memories = design_sources(unit, style=style), memories_of(unit, DEFAULT_PREFIX, style)
    # The pins of memories and of a clock gate become ports, so that all logic around them is timed.
    expose = "\n".join(f"expose -evert t:{Path(name).stem}" for name in replaceable(sources))
    reads = "\n".join(read_commands(sources))
    inverter, load = library.weakest_inverter
    scripts = {
        "map.ys": _MAP.format(library=LIBRARY, reads=reads, top=top, expose=expose),
        "cells.abc": _ABC,
        "loads.txt": f"set_driving_cell {inverter}\nset_load {load:.3f}\n",
        "time.tcl": _TIME.replace("TOP", top),
    }

    def build(folder: Path) -> None:
        log.info("Mapping %s to the library's cells", top)
        write_texts(folder, sources | scripts)
        (folder / LIBRARY).write_bytes(library.data)
        yowasp.run_yowasp("yosys", ["-s", "map.ys"], folder, log=folder / "yosys.log")
        timed = programs.run(
            [sta, "-no_splash", "-exit", "time.tcl"], folder, log=folder / "sta.log"
        )
        (folder / LIBRARY).unlink()
        # It goes on after an error, and prints a path through what it could read.
        if re.search(r"(?m)^Error|black box", timed.stdout) or "slack" not in timed.stdout:
            raise programs.failure("OpenSTA", timed)

    key = [*sources.values(), *scripts.values(), yowasp.version("yosys"), sta]
    folder = cached_folder("cells", [library.data, *key], build)
    bits = {memory.module: memory.words * memory.bits for memory in memories}
    figures: dict[str, Any] = _figures(folder, top, library) | memory_bits(memories)
    return CellReport(library=library.name, memories=bits, **figures)


def _figures(folder: Path, top: str, library: Library) -> dict[str, Any]:
    modules = json.loads((folder / "netlist.json").read_bytes())["modules"]
    before = json.loads((folder / "registers.json").read_bytes())["design"]["num_cells_by_type"]
    kinds = {k: ("ffs" if k in library.cells else "brams", 1) for k in before if k[0] != "$"}
    origins = Origins(folder / "netlist.json", top, kinds)
    logic = {
        name: cell["type"]
        for name, cell in modules[top]["cells"].items()
        if cell["type"] in library.cells
    }
    areas: dict[str, float] = defaultdict(float)
    for name, kind in logic.items():
        for submodule in origins.holders(name):
            areas[submodule] += library.cells[kind].number("area")

    timing = (folder / "sta.log").read_text(encoding="utf-8")
    period = _PERIOD_NS - float(re.findall(r"(\S+) +slack", timing)[0])
    steps = [(float(time), origins.describe(cell)) for time, cell in re.findall(_STEP, timing)]
    ffs = sum(kind in kinds for kind in logic.values())
    clock = modules[top]["ports"][CLOCK]["bits"]
    ungated = sum(clock in modules[top]["cells"][name]["connections"].values() for name in logic)
    return {
        "ungated_ffs": ungated,
        **{"gates": len(logic) - ffs, "ffs": ffs, "area_um2": areas.pop("")},
        **{"submodules": dict(sorted(areas.items())), "fmax_mhz": round(1000 / period, 1)},
        "critical_path": tuple(
            step
            for step, after in zip(steps, [*steps[1:], (0, "")], strict=False)
            if step[1] != after[1]
        ),
        **{"netlist": folder / "netlist.v", "log": folder / "sta.log"},
    }
