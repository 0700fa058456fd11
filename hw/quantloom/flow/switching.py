"""Counts how often each net of a netlist changes, cycle by cycle, from its AIGER form."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from quantloom.errors import CheckFailed
from quantloom.tools import programs
from quantloom.tools.cache import cached_folder
from quantloom.tools.files import write_texts
from quantloom.tools.simulators import cxx_compiler, verilator

TRACE = "trace.txt"
"""A line for each cycle, with the bits of some ports in hexadecimal, from the left."""


@dataclass(frozen=True)
class Switching:
    """For each named net, over so many `cycles`: its changes, and the cycles in which it is 1."""

    cycles: int
    changes: dict[str, int]
    highs: dict[str, int]


def count_changes(
    aiger: str, names: str, ports: Mapping[str, str | None], folder: Path
) -> Switching:
    """Play the folder's `TRACE` of the `ports` from a state of zeros.

    `names` is Yosys's map of the graph. After the first cycle, which resets, an output must match
    the trace: always, or while the port that `ports` gives for it is high.
    """
    header, *lines = aiger.splitlines()
    _, inputs, latches, outputs, ands = map(int, header.split()[1:6])
    rows = [list(map(int, line.split())) for line in lines[: inputs + latches + outputs + ands]]
    wires = (line.split() for line in names.splitlines() if line.startswith("wire "))
    literals = {name: int(literal) for _, literal, _, name in wires}

    places = {port: place for place, port in enumerate(ports)}
    undriven, driven, checked = {row[0] for row in rows[:inputs]}, [], []
    for port, valid in ports.items():
        if literals.get(port) in undriven:  # An output may be an input's own net, and comes later.
            undriven.remove(literals[port])
            driven += [places[port], literals[port]]
        elif port in literals:
            checked += [places[port], literals[port], places[valid] if valid else -1]
    following = [row[1] for row in rows[inputs : inputs + latches]]
    gates = [side for row in rows[inputs + latches + outputs :] for side in row[1:]]
    lists = [[inputs], following, gates, driven, checked]
    np.concatenate([[len(each), *each] for each in lists]).astype(np.int32).tofile(
        folder / "graph.bin"
    )

    printed = programs.run([_player()], folder, env=verilator().env).stdout
    cycles, *wrong = map(int, printed.split())
    if wrong:
        port = list(ports)[wrong[0]]
        raise CheckFailed(f"the mapped netlist differs from the RTL at {port} in cycle {cycles}")
    changes, highs = np.fromfile(folder / "counts.bin", np.uint32).reshape(2, -1).tolist()
    # An odd literal is the inverse of the even one before it.
    by_literal = [count for high in highs for count in (high, cycles - high)]
    return Switching(
        cycles,
        {name: changes[each >> 1] for name, each in literals.items()},
        {name: by_literal[each] for name, each in literals.items()},
    )


def _player() -> Path:
    tool, source = verilator(), Path(__file__).with_suffix(".cpp").read_text("utf-8")

    def build(folder: Path) -> None:
        write_texts(folder, {"play.cpp": source})
        programs.run([cxx_compiler(tool), "-O3", "-o", "play", "play.cpp"], folder, env=tool.env)

    return cached_folder("player", [tool.identity, source], build) / "play"
