"""The lanes' ROMs, for codebooks and packed digits alike.

A lane needs only its own column of a codebook, and the lane 8 further on mostly needs the same
one. So each such pair of lanes shares one ROM with two ports, which holds levels, not values.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from amaranth import Module, Value

from quantloom.decode.memories import rom
from quantloom.decode.steps import Step
from quantloom.formats import GROUP
from quantloom.formats.expressions import Lookup, Table
from quantloom.formats.formulas import level_bits, levels

_PREFERRED_ROWS = 2048
"""A block RAM is 9 bits wide at this depth, which leaves room for several columns side by side."""


@dataclass(frozen=True)
class Shelf:
    """Where a codebook's column lies in a ROM: from this row on, in these bits."""

    row: int
    bits: range


class LaneRom:
    """The columns that some lanes look up, packed largest first."""

    def __init__(self, entries: Iterable[Lookup]) -> None:
        sizes: dict[tuple[Table, int], int] = {}
        for entry in entries:
            key = (entry.table, entry.column)
            sizes[key] = max(sizes.get(key, 0), len(entry.values))
        rows = max(min(sum(sizes.values()), _PREFERRED_ROWS), *sizes.values())
        self.address_bits = (rows - 1).bit_length()

        # Sizes are powers of two, so each column starts at a multiple of its own.
        stacks: list[list[tuple[Table, int]]] = []
        for key in sorted(sizes, key=lambda key: (-sizes[key], level_bits(key[0]), key[1])):
            room = (1 << self.address_bits) - sizes[key]
            fitting = [stack for stack in stacks if sum(map(sizes.__getitem__, stack)) <= room]
            if fitting:
                min(fitting, key=lambda stack: abs(_width(stack) - level_bits(key[0]))).append(key)
            else:
                stacks.append([key])

        self._shelves: dict[tuple[Table, int], Shelf] = {}
        self._words = np.zeros(1 << self.address_bits, object)
        self._width = 0
        for stack in stacks:
            row = 0
            for table, column in stack:
                size, bits = sizes[table, column], level_bits(table)
                self._shelves[table, column] = Shelf(row, range(self._width, self._width + bits))
                found = np.searchsorted(levels(table), table.rows[:size, column])
                self._words[row : row + size] |= found.astype(object) << self._width
                row += size
            self._width += _width(stack)

    def shelf(self, entry: Lookup) -> Shelf:
        """Where that lookup's column lies."""
        return self._shelves[entry.table, entry.column]

    def read(self, m: Module, name: str, addresses: Sequence[Value]) -> list[Value]:
        """Build the ROM, and give the word at each address a cycle later."""
        return rom(m, name, self._words.tolist(), self._width, addresses)


def _width(stack: Sequence[tuple[Table, int]]) -> int:
    return max(level_bits(table) for table, _ in stack)


def lane_roms(steps: Sequence[Step]) -> dict[tuple[int, ...], LaneRom]:
    """The ROMs, by the lanes that read them."""
    roms = {}
    half = GROUP // 2
    for first in (lane for lane in range(len(steps[0].lanes)) if lane % GROUP < half):
        entries = {
            lane: [entry for step in steps if (entry := step.lanes[lane].entry) is not None]
            for lane in (first, first + half)
        }
        if lanes := tuple(lane for lane in entries if entries[lane]):
            roms[lanes] = LaneRom(entry for lane in lanes for entry in entries[lane])
    return roms
