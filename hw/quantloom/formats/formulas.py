"""Numbers taken apart into the bits they read and the function they apply to them.

Weights that differ only in where their bits lie have equal functions, and so share their logic.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.typing import NDArray

from quantloom.formats.expressions import Bit, Bits, Lookup, Number, Table

SMALL_TABLE_ROWS = 16
"""A larger table in `q` is a codebook, which hardware keeps in ROM."""


@dataclass(frozen=True)
class Formula:
    """`functions` of a code, whose bit n is `inputs[n]`."""

    functions: tuple[Number, ...]
    inputs: tuple[Bit, ...]


@dataclass(frozen=True)
class LaneFormula:
    """How one `q` is made: `function` of a code.

    The code's low bits are the level that `entry` finds in a codebook, if there is one, and the
    rest are `inputs`.
    """

    function: Number
    entry: Lookup | None
    inputs: tuple[Bit, ...]

    @property
    def level_bits(self) -> int:
        """How many of the code's bits come from the codebook."""
        return 0 if self.entry is None else level_bits(self.entry.table)

    @property
    def code_bits(self) -> int:
        """The width of the code."""
        return self.level_bits + len(self.inputs)


def formula_of(numbers: Sequence[Number]) -> Formula:
    """Take apart numbers that are made from one set of bits."""
    inputs = tuple(dict.fromkeys(bit for number in numbers for bit in number.sources()))
    places = {bit: place for place, bit in enumerate(inputs)}
    functions = (number.rewritten(lambda leaf: _moved(leaf, places)) for number in numbers)
    return Formula(tuple(functions), inputs)


def codebook_entries(q: Number) -> list[Lookup]:
    """The distinct lookups in `q` whose tables are too large for logic."""
    lookups = dict.fromkeys(leaf for leaf in q.leaves() if isinstance(leaf, Lookup))
    return [lookup for lookup in lookups if len(lookup.table.rows) > SMALL_TABLE_ROWS]


def lane_formula_of(q: Number) -> LaneFormula:
    """Take apart a `q` that reads at most one codebook entry."""
    entry = next(iter(codebook_entries(q)), None)
    others = (leaf for leaf in q.leaves() if leaf != entry)
    inputs = tuple(dict.fromkeys(bit for leaf in others for bit in leaf.sources()))
    first_input = 0 if entry is None else level_bits(entry.table)
    places = {bit: place for place, bit in enumerate(inputs, first_input)}

    def rewrite(leaf: Bits | Lookup) -> Number:
        return _level(entry.table) if entry is not None and leaf == entry else _moved(leaf, places)

    return LaneFormula(q.rewritten(rewrite), entry, inputs)


@cache
def levels(codebook: Table) -> NDArray[np.int64]:
    """A codebook's distinct values, ascending. ROMs hold places in this list, not values."""
    return np.unique(codebook.rows)


def level_bits(codebook: Table) -> int:
    """The bits that tell a codebook's values apart."""
    return max(1, (len(levels(codebook)) - 1).bit_length())


@cache
def tabulate(function: Number, code_bits: int) -> NDArray[np.int64]:
    """The value of a formula's function for every code."""
    planes = (np.arange(1 << code_bits) >> np.arange(code_bits)[:, None]) & 1
    return function.evaluate(planes.astype(np.uint8))


@cache
def _level(codebook: Table) -> Lookup:
    width = level_bits(codebook)
    values = np.resize(levels(codebook), 1 << width)
    return Table(values)[Bits(tuple((place,) for place in range(width)))]


def _moved(leaf: Bits | Lookup, places: dict[Bit, int]) -> Number:
    string = leaf if isinstance(leaf, Bits) else leaf.index
    moved = Bits(tuple((places[bit],) for bit in string.bits), string.is_signed)
    return moved if isinstance(leaf, Bits) else Lookup(leaf.table, moved, leaf.column)
