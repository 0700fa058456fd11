"""Counts how often each net of a netlist changes, cycle by cycle, from its AIGER form."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from quantloom.errors import CheckFailed


@dataclass(frozen=True)
class Switching:
    """The changes of each named net from one clock edge to the next, over so many `cycles`."""

    cycles: int
    changes: dict[str, int]


def count_changes(
    aiger: str, names: str, ports: Sequence[str], trace: Iterable[bytes]
) -> Switching:
    """Play a trace, with a line of the `ports`' bits for each cycle, from a state of zeros.

    `names` is Yosys's map of the graph. Unknown inputs are zero. Known outputs must match.
    """
    header, *lines = aiger.splitlines()
    largest, inputs, latches, outputs, ands = map(int, header.split()[1:6])
    rows = [list(map(int, line.split())) for line in lines[: inputs + latches + outputs + ands]]
    state, following = np.array([row[:2] for row in rows[inputs : inputs + latches]]).T
    levels = _levels(rows[inputs + latches + outputs :], largest)
    wires = (line.split() for line in names.splitlines() if line.startswith("wire "))
    literals = {name: int(literal) for _, literal, _, name in wires}
    pins = np.array([literals.get(port, -1) for port in ports])
    is_input = np.isin(pins, [row[0] for row in rows[:inputs]]) & _first_places(pins)

    # By literal, so that a net and its inverse are each one look-up.
    values = np.tile(np.array([0, 1], np.uint8), largest + 1)
    changes, before, cycles = np.zeros(largest + 1, np.int32), values[::2].copy(), 0

    def put(places: NDArray[np.int64], bits: NDArray[np.uint8]) -> None:
        values[places], values[places + 1] = bits, bits ^ 1

    for cycles, line in enumerate(trace, 1):
        digits = np.frombuffer(line, np.uint8, len(ports))
        put(pins[is_input], (digits[is_input] == ord("1")).astype(np.uint8))
        for result, left, right in levels:
            put(result, values.take(left) & values.take(right))
        wrong = (pins >= 0) & (digits - ord("0") == values[pins] ^ 1)
        if wrong.any():
            port = ports[int(wrong.argmax())]
            raise CheckFailed(
                f"the mapped netlist differs from the RTL at {port} in cycle {cycles}"
            )
        changes += values[::2] != before
        before[:] = values[::2]
        put(state, values[following])
    return Switching(cycles, {name: int(changes[each >> 1]) for name, each in literals.items()})


def _first_places(pins: NDArray[np.int64]) -> NDArray[np.bool_]:
    """An output may be an input's own net, and inputs come first."""
    return np.isin(np.arange(len(pins)), np.unique(pins, return_index=True)[1])


def _levels(gates: Sequence[Sequence[int]], largest: int) -> list[NDArray[np.int64]]:
    """Group the gates, which are in order, so that each reads only earlier groups."""
    depths, groups = [0] * (largest + 1), defaultdict(list)
    for gate in gates:
        depths[gate[0] >> 1] = depth = 1 + max(depths[gate[1] >> 1], depths[gate[2] >> 1])
        groups[depth].append(gate)
    return [np.array(groups[depth]).T.copy() for depth in sorted(groups)]
