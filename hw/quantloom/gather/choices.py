"""Logic for what depends on a request's format and on its weight's place in the block."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from typing import TypeVar

import numpy as np
from amaranth import Cat, Const, Module, Signal, Value

from quantloom.decode.functions import from_truths, truths
from quantloom.formats import BlockFormat
from quantloom.lib.logic import one_of, select, wire

Option = TypeVar("Option", bound=Hashable)


def match_format(code: Value, formats: Sequence[BlockFormat]) -> Value:
    """Return a bit for each format. None is high for a code that is not built in."""
    return Cat(code == format.code for format in formats)


def from_table(values: Sequence[int], code: Value, width: int) -> Value:
    """Return the low bits of `values[code]`, each from only the bits that it depends on."""
    whole = np.resize(np.array(values, np.int64), 1 << (len(values) - 1).bit_length())
    return from_truths(truths(whole, width), code)


class Choices:
    """Tables are by format and then by weight. A format that is not built in may give anything."""

    def __init__(self, m: Module, name: str, is_format: Value, index: Value) -> None:
        self._m, self._name, self._is_format, self._index = m, name, is_format, index
        self._numbers: dict[tuple[int, ...], Signal] = {}

    def number(self, table: Sequence[Sequence[int]]) -> Value:
        """Return the table's entry."""
        return self._by_format([tuple(row) for row in table], self._by_index)

    def pick(
        self, table: Sequence[Sequence[Option | None]], build: Callable[[Option], Value]
    ) -> Value:
        """Return what `build` makes of the table's entry. Where that is None, anything will do."""

        def among(row: tuple[Option | None, ...]) -> Value:
            options = [option for option in dict.fromkeys(row) if option is not None]
            numbers = {option: number for number, option in enumerate(options)}
            number = self._by_index(tuple(0 if each is None else numbers[each] for each in row))
            return select(number, [build(option) for option in options])

        rows = [tuple(row) if any(each is not None for each in row) else () for row in table]
        return self._by_format(rows, among)

    def _by_index(self, values: tuple[int, ...]) -> Value:
        if values not in self._numbers:
            number = from_table(values, self._index, max(1, max(values).bit_length()))
            self._numbers[values] = wire(self._m, f"{self._name}{len(self._numbers)}", number)
        return self._numbers[values]

    def _by_format(
        self, rows: Sequence[tuple[Option, ...]], build: Callable[[tuple[Option, ...]], Value]
    ) -> Value:
        sharing = defaultdict(list)
        for format, row in enumerate(rows):
            if row:
                sharing[row[:1] if len(set(row)) == 1 else row].append(self._is_format[format])
        choices = [(Cat(formats).any(), build(row)) for row, formats in sharing.items()]
        if len(choices) > 1:
            return one_of(choices)
        return choices[0][1] if choices else Const(0, 1)
