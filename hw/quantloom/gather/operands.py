"""From the bytes that a weight needs to its two exact terms, as the descriptions say."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, TypeAlias

import numpy as np
from amaranth import Cat, Const, Module, Mux, Value
from amaranth.lib.memory import Memory
from amaranth.utils import ceil_log2

from quantloom.decode.config import signed_shape
from quantloom.decode.functions import arithmetic, from_truths, small_truths
from quantloom.formats import GROUP, BlockFormat
from quantloom.formats.description import Group
from quantloom.formats.expressions import Bit, Lookup, Number, Table, hull
from quantloom.formats.formulas import Formula, LaneFormula, formula_of, levels, tabulate
from quantloom.gather.choices import Choices, from_table
from quantloom.gather.config import GatherConfig
from quantloom.lib.enables import only_when
from quantloom.lib.logic import wire
from quantloom.lib.pipeline import Pipeline

_Bits: TypeAlias = Sequence[Sequence[Sequence[Bit]]]
"""By format and weight, the bits of a code."""


@dataclass(frozen=True)
class Term:
    """`±size * 2^exponent`. The size is a stage later than the rest."""

    negative: Value
    size: Value
    exponent: Value


@dataclass(frozen=True)
class Span:
    """What a term can be in one format: the bits of its size, and its exponents."""

    bits: int
    exponents: range


def spans(format: BlockFormat) -> tuple[Span, Span]:
    """Return those of `2^k * d * sc * q` and of `dmin * m`."""
    ranges, d = format.ranges, format.ranges.d_exponent
    scaled = ranges.d_significand[-1] * _largest(ranges.sc_q)
    return (
        Span(max(1, scaled.bit_length()), range(d.start + format.k, d.stop + format.k)),
        Span((ranges.dmin_significand[-1] * _largest(ranges.m)).bit_length(), ranges.dmin_exponent),
    )


def _largest(values: range) -> int:
    return max(-values[0], values[-1])


class Operands:
    """Adds four stages to `p`, whose newest holds the arguments. A weight is `scaled - offset`."""

    def __init__(
        self,
        m: Module,
        p: Pipeline,
        config: GatherConfig,
        is_format: Value,
        index: Value,
        slots: Sequence[Value],
    ) -> None:
        self._m, self._p, self._config, self._slots = m, p, config, slots
        formats = config.formats
        lanes = [[lane for group in format.groups for lane in group.lanes] for format in formats]

        def open_stage(name: str) -> None:
            p.stage(name)
            self._choices = Choices(m, f"{name}_choice", p.carry(is_format), p.carry(index))

        open_stage("code")
        inputs = self._code("q", [[lane.inputs for lane in each] for each in lanes])
        level = self._look_up([[lane.entry for lane in each] for each in lanes])
        sc = self._formulas("sc", lambda format, group: [group.sc])
        minimum = self._formulas("m", lambda format, group: [group.m])
        d = self._formulas("d", lambda format, group: _scale(group.d.parts, format.k))
        dmin = self._formulas("dmin", lambda format, group: group.dmin.parts)

        open_stage("scale")
        scale, scale_finite = self._factors("d", d, sc)
        offset, offset_finite = self._factors("dmin", dmin, minimum)
        inputs = p.reg("q", inputs)

        open_stage("level")
        q = p.reg("q", self._q(lanes, level, inputs))
        self.finite = p.reg("finite", p.carry(is_format).any() & scale_finite & offset_finite)
        step, offset_size = (
            p.product(name, *factors[2:]) for name, factors in (("step", scale), ("offset", offset))
        )
        signs = [p.reg(f"negative{n}", each[0]) for n, each in enumerate((scale, offset))]
        exponents = [p.reg(f"exponent{n}", each[1]) for n, each in enumerate((scale, offset))]
        self.has_minimum = p.reg(
            "has_minimum",
            Cat(p.carry(is_format)[n] for n, each in enumerate(formats) if each.has_minimum).any(),
        )

        p.stage("term")
        self.scaled = Term(signs[0] ^ q[0], p.product("scaled", step, q[1:]), exponents[0])
        self.offset = Term(signs[1], p.reg("offset", offset_size), exponents[1])

    def _bits(self, table: _Bits) -> Value:
        """Fetch each bit from the last slot that has its byte."""

        def from_slots(bit: Bit) -> Value:
            return Cat(self._slots[place // 8][place % 8] for place in bit).xor()

        @cache
        def in_slots(bit: Bit, slots: tuple[int, ...]) -> Bit:
            last = {offset: slot for slot, offset in enumerate(slots)}
            return tuple(8 * last[place // 8] + place % 8 for place in bit)

        def sources(n: int) -> list[list[Bit | None]]:
            return [
                [
                    in_slots(bits[n], at) if bits[n:] else None
                    for bits, at in zip(*rows, strict=True)
                ]
                for rows in zip(table, self._config.slots, strict=True)
            ]

        width = max(len(bits) for each in table for bits in each)
        return Cat(self._choices.pick(sources(n), from_slots) for n in range(max(1, width)))

    def _code(self, name: str, table: _Bits) -> Value:
        return self._p.reg(name, self._bits(table))

    def _formulas(
        self, name: str, numbers: Callable[[BlockFormat, Group], Sequence[Number]]
    ) -> tuple[list[list[Formula]], Value]:
        """Return, by format and weight, how those numbers follow from a code; and that code."""
        table = [
            [
                each
                for group in format.groups
                for each in [formula_of(numbers(format, group))] * GROUP
            ]
            for format in self._config.formats
        ]
        return table, self._code(name, [[formula.inputs for formula in each] for each in table])

    def _number(self, name: str, table: list[list[Formula]], code: Value, part: int) -> Value:
        functions = [[formula.functions[part] for formula in each] for each in table]
        values = hull(*(function.bounds() for function in {f for each in functions for f in each}))
        shape = signed_shape(values)
        width = max(1, shape.width - (values[0] >= 0))

        def build(function: Number) -> Value:
            if bits := small_truths(function, width):
                return from_truths(bits, code)
            return arithmetic(function, code, width)

        number = Cat(self._choices.pick(functions, build), Const(0, width))[:width]
        return wire(self._m, f"{name}{part}", number.as_signed() if values[0] < 0 else number)

    def _factors(
        self,
        name: str,
        scale: tuple[list[list[Formula]], Value],
        integer: tuple[list[list[Formula]], Value],
    ) -> tuple[list[Value], Value]:
        """Register a product's sign, its exponent and its factors' sizes; and if it is finite."""
        significand, exponent, negative, finite = (self._number(name, *scale, n) for n in range(4))
        whole = self._number(f"{name}_whole", *integer, 0)
        if whole.shape().signed:
            negative, whole = negative ^ whole[-1], Mux(whole[-1], -whole, whole)[: len(whole)]
        parts = {"negative": negative, "exponent": exponent, "size": significand, "whole": whole}
        registers: list[Value] = [self._p.reg(f"{name}_{part}", x) for part, x in parts.items()]
        return registers, self._p.reg(f"{name}_finite", finite)

    def _look_up(self, entries: list[list[Lookup | None]]) -> Value:
        """Return the level from the codebooks, in the stage after the newest.

        Columns lie one after another, the longest first, so each starts at a multiple of its size.
        """
        sizes: dict[tuple[Table, int], int] = {}
        for entry in (entry for each in entries for entry in each if entry is not None):
            key = entry.table, entry.column
            sizes[key] = max(sizes.get(key, 0), 1 << len(entry.index))
        if not sizes:
            return Const(0, 0)
        starts, words = {}, list[int]()
        for (table, column), size in sorted(sizes.items(), key=lambda item: -item[1]):
            starts[table, column] = len(words)
            words += np.searchsorted(levels(table), table.rows[:size, column]).tolist()

        def each_entry(value: Callable[[Lookup], Any], otherwise: Any) -> list[list[Any]]:
            return [[otherwise if e is None else value(e) for e in each] for each in entries]

        row = self._bits(each_entry(lambda entry: entry.index.bits, ()))
        used = self._choices.number(each_entry(lambda entry: (1 << len(entry.index)) - 1, 0))
        start = self._choices.number(each_entry(lambda e: starts[e.table, e.column], 0))
        rom: Any = Memory(
            shape=max(1, max(words).bit_length()), depth=max(2, len(words)), init=words
        )
        self._m.submodules.codebooks = rom
        port = rom.read_port()
        address = self._p.reg("entry", start | row & used, ceil_log2(rom.depth))
        self._m.d.comb += port.addr.eq(address)
        level: Value = port.data
        only_when(self._m, self._p.valid, level)
        return level

    def _q(self, lanes: list[list[LaneFormula]], level: Value, inputs: Value) -> Value:
        """Return its sign, and above that its size."""
        width = 1 + max(1, *(_largest(each.ranges.q) for each in self._config.formats)).bit_length()

        def build(kind: tuple[Number, int, int]) -> Value:
            function, level_bits, code_bits = kind
            values = tabulate(function, code_bits)
            code = Cat(Cat(level, Const(0, level_bits))[:level_bits], inputs)
            return from_table((2 * abs(values) + (values < 0)).tolist(), code, width)

        kinds = [[(q.function, q.level_bits, q.code_bits) for q in each] for each in lanes]
        return self._choices.pick(kinds, build)


def _scale(parts: Sequence[Number], k: int) -> list[Number]:
    significand, exponent, *others = parts
    return [significand, exponent + k if k else exponent, *others]
