"""Verilog mapped to a library's cells by Yosys and ABC."""

import json
from collections.abc import Mapping
from pathlib import Path

from quantloom.flow.clock_gates import ClockGate
from quantloom.flow.fanout import MAX_FANOUT, buffer_flip_flops
from quantloom.flow.gates import read_commands, replaceable
from quantloom.flow.liberty import Library
from quantloom.flow.merged_liberty import merged_liberty
from quantloom.tools import yowasp
from quantloom.tools.files import write_texts

LIBRARY = "cells.lib"
"""A fixed name, so that the user's own never enters a script."""
# Yosys's own first run of ABC would turn the prefix adders into ripple ones.
# dfflibmap gives each flip-flop its own inverter for a reset of the other polarity.
_MAP = """\
read_liberty -lib {library}
{reads}
synth -flatten -noabc -extra-map +/choices/sklansky.v -top {top}
{gating}
dfflibmap -liberty {library}
opt_merge t:$_NOT_
abc -liberty {library} -constr loads.txt -script cells.abc
opt_clean
{ties}
rename -enumerate
write_json netlist.json
"""
_WRITE = """\
read_json netlist.json
hierarchy -top {top}
splitnets
design -save with_whole_gates
{expand_gates}
opt_clean -purge
write_verilog -noattr -noexpr -simple-lhs netlist.v
{expose}
write_verilog -noattr -noexpr -simple-lhs logic.v
write_json logic.json
design -load with_whole_gates
{expose}
write_verilog -noattr -noexpr -simple-lhs timed.v
"""
_ABC = f"""\
strash; &get -n; &dch; &nf -C 32 -E 5; &put
topo; buffer -p -N {MAX_FANOUT}; upsize; dnsize
"""


def mapping_inputs(
    sources: Mapping[str, str], top: str, library: Library, gate: ClockGate | None = None
) -> dict[str, str]:
    """Return all the files that `run_mapping` reads, by name."""
    library.check_complete()
    # The pins of memories and of clock gates become ports, so that all logic around them is timed.
    everted = [f"expose -evert t:{Path(name).stem}" for name in replaceable(sources)]
    expose = "\n".join([*everted, "splitnets -ports", "opt_clean -purge"])
    gating, expand_gates = (gate.insertion, "techmap -map gate.v") if gate else ("", "")
    reads = "\n".join(read_commands(sources))
    inverter = library.weakest_inverter
    femtofarads = 1000 * inverter.inputs[0].load
    return {
        **sources,
        LIBRARY: merged_liberty(library),
        "map.ys": _MAP.format(
            library=LIBRARY, reads=reads, top=top, gating=gating, ties=_ties(library)
        ),
        "write.ys": _WRITE.format(top=top, expand_gates=expand_gates, expose=expose),
        "gate.v": gate.verilog if gate else "",
        "cells.abc": _ABC,
        "loads.txt": f"set_driving_cell {inverter.name}\nset_load {femtofarads:.3f}\n",
    }


def run_mapping(
    inputs: Mapping[str, str],
    top: str,
    library: Library,
    folder: Path,
    gate: ClockGate | None = None,
) -> None:
    """Leave the netlist in the folder, in four forms.

    `netlist.v` is whole, and in `netlist.json` a clock gate is still one cell. `logic.v` and
    `logic.json` have ports in place of the memories, and `timed.v` in place of the gates too.
    """
    write_texts(folder, inputs)
    yowasp.run_yowasp("yosys", ["-s", "map.ys"], folder, log=folder / "yosys.log")
    netlist = json.loads((folder / "netlist.json").read_bytes())
    buffer_flip_flops(netlist["modules"][top], library)
    if gate:
        gate.connect_scan_enable(netlist["modules"][top])
    write_texts(folder, {"netlist.json": json.dumps(netlist)})
    yowasp.run_yowasp("yosys", ["-q", "-s", "write.ys"], folder)


def _ties(library: Library) -> str:
    """Give each constant pin a tie cell of its own, so that none has a load to speak of."""
    options = [
        f"{option} {tie[0].name} {tie[1].name}"
        for level, option in enumerate(("-locell", "-hicell"))
        if (tie := library.tie(level))
    ]
    return f"setundef -zero\nhilomap {' '.join(options)}\nopt_clean" if options else ""
