"""The energy of a unit's logic in a job, from the switching of its mapped netlist."""

import json
import logging
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from statistics import fmean
from typing import Any

from quantloom.export import Style
from quantloom.export.ports import CLOCK
from quantloom.export.testbench import Bench
from quantloom.export.verilog import memories_of, module_name
from quantloom.flow.cells import CellReport, clock_gate_of
from quantloom.flow.fanout import MAX_FANOUT
from quantloom.flow.liberty import Library, Pin
from quantloom.flow.mapping import LIBRARY
from quantloom.flow.merged_liberty import merged_liberty
from quantloom.flow.recording import Accesses, record, traced_ports
from quantloom.flow.switching import Switching, count_changes
from quantloom.lib.unit import DEFAULT_PREFIX, Unit
from quantloom.tools import yowasp
from quantloom.tools.disk import scratch_folder
from quantloom.tools.files import write_texts

log = logging.getLogger(__name__)

# A library may leave undefined what a flip-flop holds while it is both set and cleared.
_TO_GRAPH = f"""\
read_liberty {LIBRARY}
read_verilog logic.v
hierarchy -top TOP
flatten
async2sync
techmap
dffunmap
aigmap
setundef -zero
write_aiger -ascii -vmap graph.map graph.aag
"""


@dataclass(frozen=True)
class Job:
    """A bench with real data, and the weights that it works on, if the unit takes any."""

    description: str
    bench: Bench
    weights: int | None


@dataclass(frozen=True)
class Energy:
    """The logic alone: no wires, clock tree, memories or glitches."""

    job: str
    cycles: int
    weights: int | None
    pj_per_cycle: float
    pj_per_weight: float | None
    shares: dict[str, float]
    """Of the `clock`'s pins and gates, of all other `switching`, and of `leakage` at full speed."""
    memories: dict[str, Accesses]
    """By module. Their energy is not in the figures, nor that of the DRAM."""
    dram_bytes_read: int | None
    dram_bytes_written: int | None


def job_energy(unit: Unit, style: Style, library: Library, mapped: CellReport, job: Job) -> Energy:
    """Simulate the job on the RTL, play what its ports and memories did to the netlist, and add."""
    top, made = module_name(unit), mapped.netlist.parent
    netlist, whole = (
        json.loads((made / name).read_bytes())["modules"][top]
        for name in ("logic.json", "netlist.json")
    )
    macros = {memory.module: memory for memory in memories_of(unit, DEFAULT_PREFIX, style)}
    memories = {n: macros[x["type"]] for n, x in whole["cells"].items() if x["type"] in macros}
    ports, gate = traced_ports(netlist["ports"]), clock_gate_of(unit, style, library)
    log.info("Simulating %s", job.description)
    with scratch_folder() as folder:
        traffic = record(unit, style, job.bench, list(ports), memories, folder)
        logic = (made / "logic.v").read_text("utf-8") + (gate.open_latch_verilog if gate else "")
        write_texts(folder, {"graph.ys": _TO_GRAPH.replace("TOP", top), "logic.v": logic})
        write_texts(folder, {LIBRARY: merged_liberty(library, pulsed=True)})
        yowasp.run_yowasp("yosys", ["-q", "-s", "graph.ys"], folder)
        graph, names = ((folder / f"graph.{end}").read_text("utf-8") for end in ("aag", "map"))
        switching = count_changes(graph, names, ports, folder)

    joules = joules_of(library, netlist, switching)
    watts = sum(library.cells[cell["type"]].leakage_watts for cell in _cells(netlist))
    joules["leakage"] = watts * switching.cycles / (1e6 * mapped.fmax_mhz)
    total = sum(joules.values())
    return Energy(
        job.description,
        switching.cycles,
        job.weights,
        _picojoules(total / switching.cycles),
        job.weights and _picojoules(total / job.weights),
        {name: round(part / total, 4) for name, part in joules.items()},
        traffic.memories,
        traffic.dram_bytes_read,
        traffic.dram_bytes_written,
    )


def _picojoules(joules: float) -> float:
    """To five digits, since libraries differ a thousandfold."""
    return float(f"{1e12 * joules:.5g}")


def _cells(netlist: Mapping[str, Any]) -> list[Any]:
    return [cell for cell in netlist["cells"].values() if cell["type"] != "$scopeinfo"]


def joules_of(
    library: Library, netlist: Mapping[str, Any], switching: Switching
) -> dict[str, float]:
    """Return the energy of the clock's pins, and that of all other nets and pins."""
    nets = {name: net["bits"][0] for name, net in netlist["netnames"].items()}
    changes = defaultdict(
        int, {nets[n]: count for n, count in switching.changes.items() if n in nets}
    )
    clocks = _clock_edges(library, netlist, nets, switching)
    changes |= clocks

    def wired(cell: Any) -> tuple[list[tuple[Pin, int]], ...]:
        kind, bits = library.cells[cell["type"]], cell["connections"]
        return tuple(
            [(pin, bits[pin.name][0]) for pin in pins if bits.get(pin.name)]
            for pins in (kind.inputs, kind.outputs)
        )

    cells = list(map(wired, _cells(netlist)))
    pins: dict[int, list[float]] = defaultdict(list)
    for pin, net in (each for inputs, _ in cells for each in inputs):
        pins[net].append(pin.load)
    # The clock's tree is left out, so a gate is taken to drive what one of its buffers would.
    driven = {net: each[:MAX_FANOUT] if net in clocks else each for net, each in pins.items()}
    loads = defaultdict(float, {net: sum(each) for net, each in driven.items()})
    slew_of, internal = cache(Pin.slew), cache(Pin.internal_joules)
    slews = defaultdict(float, {n: slew_of(p, _rough(loads[n])) for _, o in cells for p, n in o})
    slews |= dict.fromkeys(clocks, 0.0)

    joules = {"clock": 0.0, "switching": 0.0}
    for inputs, outputs in cells:
        for pin, net in inputs:
            each = pin.charging_joules() + internal(pin, 0, _rough(slews[net]))
            joules["clock" if net in clocks else "switching"] += changes[net] * each
        slew = _rough(fmean([slews[net] for _, net in inputs] or [0]))
        for pin, net in outputs:
            each = internal(pin, _rough(loads[net]), slew)
            joules["clock" if net in clocks else "switching"] += changes[net] * each
    return joules


def _clock_edges(
    library: Library, netlist: Mapping[str, Any], nets: Mapping[str, int], switching: Switching
) -> dict[int, int]:
    """Return the edges of the clock, and of each net that gates and inverters make of it."""
    highs = {nets[name]: count for name, count in switching.highs.items() if name in nets}
    readers = defaultdict(list)
    for cell in _cells(netlist):
        kind, bits = library.cells[cell["type"]], cell["connections"]
        for pin in kind.inputs if kind.is_inverter or kind.is_and else ():
            readers[bits[pin.name][0]].append((kind, bits[kind.outputs[0].name][0]))
    edges, waiting = {nets[CLOCK]: 2 * switching.cycles}, [nets[CLOCK]]
    for source in waiting:
        for kind, net in readers[source]:
            edges[net] = edges[source] if kind.is_inverter else 2 * highs[net]
            waiting.append(net)
    return edges


def _rough(value: float) -> float:
    """To within 5%, so that few look-ups differ."""
    return float(f"{value:.2g}")
