"""Logic for a formula's functions. Most of their bits turn out to be plain wires."""

from dataclasses import dataclass
from functools import cache

import numpy as np
from amaranth import Cat, Const, Mux, Value
from numpy.typing import NDArray

from quantloom.formats.expressions import Bits, Constant, Lookup, Number, Operation, Sum
from quantloom.formats.formulas import tabulate

_MAX_TABULATED_BITS = 16
_MAX_TRUTH_INPUTS = 8
"""Arithmetic whose bits depend on more is built from adders."""


@dataclass(frozen=True)
class Truth:
    """A bit that is a function of those bits of a code, with its truth table as an integer."""

    inputs: tuple[int, ...]
    table: int

    def of(self, code: Value) -> Value:
        """Its logic."""
        if not self.inputs:
            return Const(1, 1)
        if len(self.inputs) == 1:
            return code[self.inputs[0]] if self.table == 0b10 else ~code[self.inputs[0]]
        address = Cat(code[place] for place in self.inputs)
        return Const(self.table, 1 << len(address)).bit_select(address, 1)


def truths(values: NDArray[np.int64], width: int) -> tuple[Truth | None, ...]:
    """The low bits of a function given by its value for every code. None is a bit that stays 0."""
    return tuple(_truth((values >> place & 1).astype(np.uint8)) for place in range(width))


def from_truths(bits: tuple[Truth | None, ...], code: Value) -> Value:
    """The logic of those bits."""
    return Cat(bit.of(code) if bit else 0 for bit in bits)


def _truth(table: NDArray[np.uint8]) -> Truth | None:
    if not table.any():
        return None
    inputs = []
    for place in reversed(range(len(table).bit_length() - 1)):
        halves = table.reshape(-1, 2, 1 << place)
        if np.array_equal(halves[:, 0], halves[:, 1]):
            table = halves[:, 0].ravel()
        else:
            inputs.append(place)
    packed = np.packbits(table, bitorder="little").tobytes()
    return Truth(tuple(reversed(inputs)), int.from_bytes(packed, "little"))


@cache
def small_truths(function: Number, width: int) -> tuple[Truth | None, ...] | None:
    """The low bits of `function`, unless some of them are better left to adders."""
    code_bits = max((place + 1 for (place,) in function.sources()), default=0)
    if code_bits > _MAX_TABULATED_BITS:
        return None
    bits = truths(tabulate(function, code_bits), width)
    return None if any(bit and len(bit.inputs) > _MAX_TRUTH_INPUTS for bit in bits) else bits


def arithmetic(function: Number, code: Value, width: int) -> Value:
    """The low `width` bits of `function`, with no multiplier."""
    if isinstance(function, Bits):
        bits = Cat(code[place] for (place,) in function.bits)
        fill = bits[-1] if function.is_signed else Const(0, 1)
        return Cat(bits, fill.replicate(width))[:width]
    if isinstance(function, Lookup):
        index = arithmetic(function.index, code, len(function.index))
        return from_truths(truths(function.values, width), index)
    if not isinstance(function, Operation):
        return Const(function.bounds()[0] % (1 << width), width)
    left, right = (arithmetic(side, code, width) for side in (function.left, function.right))
    if isinstance(function, Sum):
        return (left + right)[:width]
    if function.right.bounds() == range(-1, 0):
        return (-left)[:width]
    if isinstance(function.right, Constant):
        places = [place for place in range(width) if function.right.value >> place & 1]
        return sum(
            ((left << place)[:width] for place in places), start=Value.cast(Const(0, width))
        )[:width]
    total: Value = Const(0, width)
    for place in range(width):
        total = (total + Mux(right[place], left << place, 0))[:width]
    return total
