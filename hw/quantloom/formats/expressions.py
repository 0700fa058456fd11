"""Whole numbers made from a block's bits: the words that a description is written in."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NoReturn, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from quantloom.errors import InputError

Bit: TypeAlias = tuple[int, ...]
"""The places in a block whose XOR is the bit. Only a parity has more than one."""

BitPlanes: TypeAlias = NDArray[np.uint8]
"""Many blocks at once, as [place, block]."""

MAX_TABLE_ROWS = 4096


class Number:
    """An integer that depends on a block's bits. It takes `+`, `-` and `*`."""

    def evaluate(self, planes: BitPlanes) -> NDArray[np.int64]:
        """The value in each block."""
        raise NotImplementedError

    def bounds(self) -> range:
        """A range that holds every value; the least such, unless a bit is used twice."""
        raise NotImplementedError

    def leaves(self) -> Iterator["Bits | Lookup"]:
        """The bit strings and lookups that the number is computed from, left to right."""
        raise NotImplementedError

    def rewritten(self, rewrite: Callable[["Bits | Lookup"], "Number"]) -> "Number":
        """The same arithmetic on other leaves."""
        raise NotImplementedError

    def sources(self) -> tuple[Bit, ...]:
        """The bits that the number depends on, in order of first use."""
        strings = (leaf if isinstance(leaf, Bits) else leaf.index for leaf in self.leaves())
        return tuple(dict.fromkeys(bit for string in strings for bit in string.bits))

    def __add__(self, other: "Number | int") -> "Number":
        return Sum(self, as_number(other))

    def __mul__(self, other: "Number | int") -> "Number":
        return Product(self, as_number(other))

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> "Number":
        return self * -1

    def __sub__(self, other: "Number | int") -> "Number":
        return self + -other

    def __rsub__(self, other: int) -> "Number":
        return -self + other

    def _unsupported(self, other: object) -> NoReturn:
        raise InputError(
            "a description has only +, - and *; slice bits as in x[4:8], join them with cat, "
            "or index a Table with them"
        )

    __and__ = __or__ = __xor__ = __lshift__ = __rshift__ = _unsupported
    __floordiv__ = __truediv__ = __mod__ = __pow__ = __rlshift__ = __rpow__ = _unsupported

    def __bool__(self) -> NoReturn:
        raise InputError("a description cannot branch on a block's bits; index a Table with them")

    def __eq__(self, other: object) -> bool:
        if isinstance(other, int):
            raise InputError("a description cannot compare a block's bits; index a Table with them")
        return type(other) is type(self) and vars(other) == vars(self)

    def __hash__(self) -> int:
        return hash(tuple(vars(self).values()))


def as_number(value: Number | int) -> Number:
    """Let a plain integer stand where a number may."""
    if isinstance(value, Number):
        return value
    if not isinstance(value, int | np.integer):
        raise InputError(f"expected a whole number or a block's bits, not {value!r}")
    return Constant(int(value))


@dataclass(frozen=True, eq=False)
class Constant(Number):
    """The same value in every block."""

    value: int

    def evaluate(self, planes: BitPlanes) -> NDArray[np.int64]:
        return np.full(planes.shape[1], self.value, np.int64)

    def bounds(self) -> range:
        return range(self.value, self.value + 1)

    def leaves(self) -> Iterator["Bits | Lookup"]:
        return iter(())

    def rewritten(self, rewrite: Callable[["Bits | Lookup"], Number]) -> Number:
        return self


@dataclass(frozen=True, eq=False)
class Bits(Number):
    """A string of bits, lowest first, read as an unsigned number unless `signed()`."""

    bits: tuple[Bit, ...]
    is_signed: bool = False

    def __len__(self) -> int:
        return len(self.bits)

    def __getitem__(self, where: int | slice) -> "Bits":
        """One bit, or the bits from `start` up to but without `stop`."""
        if not isinstance(where, slice):
            where = slice(where, where + 1)
        start, stop = where.start or 0, len(self) if where.stop is None else where.stop
        if not 0 <= start < stop <= len(self):
            raise IndexError(f"bits {start} to {stop - 1} are not among bits 0 to {len(self) - 1}")
        return Bits(self.bits[where])

    def part(self, width: int, index: int) -> "Bits":
        """Part `index` of the string, cut in parts of `width` bits."""
        return self[width * index : width * (index + 1)]

    def byte(self, index: int) -> "Bits":
        """Byte `index`."""
        return self.part(8, index)

    def nibble(self, index: int) -> "Bits":
        """Nibble `index`; the low one of a byte comes first."""
        return self.part(4, index)

    def signed(self) -> "Bits":
        """The same bits in two's complement."""
        return Bits(self.bits, is_signed=True)

    def parity(self) -> "Bits":
        """One bit: the XOR of all."""
        places: set[int] = set()
        for bit in self.bits:
            places ^= set(bit)
        return Bits((tuple(sorted(places)),))

    def evaluate(self, planes: BitPlanes) -> NDArray[np.int64]:
        value = np.zeros(planes.shape[1], np.int64)
        for position, bit in enumerate(self.bits):
            value |= np.bitwise_xor.reduce(planes[list(bit)]).astype(np.int64) << position
        if self.is_signed:
            value -= (value >> (len(self) - 1)) << len(self)
        return value

    def bounds(self) -> range:
        count = 1 << len(self)
        return range(-count // 2, count // 2) if self.is_signed else range(count)

    def leaves(self) -> Iterator["Bits | Lookup"]:
        yield self

    def rewritten(self, rewrite: Callable[["Bits | Lookup"], Number]) -> Number:
        return rewrite(self)


def cat(*parts: Bits) -> Bits:
    """Join bit strings; the first gives the lowest bits."""
    if not parts or not all(isinstance(part, Bits) for part in parts):
        raise InputError("cat joins a block's bits; use + and * on computed numbers")
    return Bits(tuple(bit for part in parts for bit in part.bits))


class Table:
    """Constants that a block's bits choose among: `table[bits]`, or `table[bits, column]`."""

    def __init__(self, values: ArrayLike) -> None:
        given = np.asarray(values)
        if given.dtype.kind not in "biu" or given.ndim not in (1, 2) or not given.size:
            raise InputError("a Table is a list of whole numbers, or a list of equal rows of them")
        if len(given) > MAX_TABLE_ROWS:
            raise InputError(f"a Table has at most {MAX_TABLE_ROWS:,} rows, not {len(given):,}")
        self.rows = given.astype(np.int64).reshape(len(given), -1)
        self._hash = hash(self.rows.tobytes())

    def __getitem__(self, where: Bits | tuple[Bits, int]) -> "Lookup":
        index, column = where if isinstance(where, tuple) else (where, 0)
        rows, columns = self.rows.shape
        if not isinstance(index, Bits) or index.is_signed:
            raise InputError("a Table is indexed by a block's bits, unsigned; join them with cat")
        if 1 << len(index) > rows:
            raise InputError(f"an index of {len(index)} bits is too wide for {rows} rows")
        if not 0 <= column < columns:
            raise IndexError(f"column {column} is not among a Table's columns 0 to {columns - 1}")
        return Lookup(self, index, column)

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, Table) and np.array_equal(self.rows, other.rows))

    def __hash__(self) -> int:
        return self._hash


@dataclass(frozen=True, eq=False)
class Lookup(Number):
    """A value from one column of a table."""

    table: Table
    index: Bits
    column: int

    @property
    def values(self) -> NDArray[np.int64]:
        """The value for each index."""
        return self.table.rows[: 1 << len(self.index), self.column]

    def evaluate(self, planes: BitPlanes) -> NDArray[np.int64]:
        return self.values[self.index.evaluate(planes)]

    def bounds(self) -> range:
        return range(int(self.values.min()), int(self.values.max()) + 1)

    def leaves(self) -> Iterator["Bits | Lookup"]:
        yield self

    def rewritten(self, rewrite: Callable[["Bits | Lookup"], Number]) -> Number:
        return rewrite(self)


@dataclass(frozen=True, eq=False)
class Operation(Number):
    """Arithmetic on two numbers."""

    left: Number
    right: Number

    def leaves(self) -> Iterator[Bits | Lookup]:
        yield from self.left.leaves()
        yield from self.right.leaves()

    def rewritten(self, rewrite: Callable[[Bits | Lookup], Number]) -> Number:
        return type(self)(self.left.rewritten(rewrite), self.right.rewritten(rewrite))


class Sum(Operation):
    """`left + right`."""

    def evaluate(self, planes: BitPlanes) -> NDArray[np.int64]:
        return self.left.evaluate(planes) + self.right.evaluate(planes)

    def bounds(self) -> range:
        left, right = self.left.bounds(), self.right.bounds()
        return range(left[0] + right[0], left[-1] + right[-1] + 1)


class Product(Operation):
    """`left * right`."""

    def evaluate(self, planes: BitPlanes) -> NDArray[np.int64]:
        return self.left.evaluate(planes) * self.right.evaluate(planes)

    def bounds(self) -> range:
        return product_range(self.left.bounds(), self.right.bounds())


def product_range(left: range, right: range) -> range:
    """The least range that holds every product of one value from each."""
    corners = [a * b for a in (left[0], left[-1]) for b in (right[0], right[-1])]
    return range(min(corners), max(corners) + 1)


def hull(*ranges: range) -> range:
    """The least range that holds all of these."""
    return range(min(each[0] for each in ranges), max(each[-1] for each in ranges) + 1)
