"""The step table: every select and offset of the datapath, for every step of every format."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import reduce
from itertools import groupby
from operator import or_
from typing import Generic, TypeVar

from amaranth import Cat, Const, Elaboratable, Module, Mux, Signal, Value

from quantloom.decode.memories import rom
from quantloom.decode.step_sequencer import StepSequencer
from quantloom.decode.steps import Step
from quantloom.lib.enables import only_when

SourceT = TypeVar("SourceT", bound=Hashable)


@dataclass
class _Column:
    """A control bit. `on` and `off` are sets of rows, as integers; elsewhere it may be anything."""

    on: int = 0
    off: int = 0
    taps: dict[int, Signal] = field(default_factory=dict)
    """Its copies, by the rank of the pipeline that they belong to."""


class StepTable(Elaboratable):
    """Hands out control bits while the datapath is built, and then becomes their ROMs.

    Bits that never disagree share a column. One that is constant within each format is read by
    `slot` alone, and needs no delay, since the format changes only while the pipeline is empty.
    """

    def __init__(
        self, steps: Sequence[Step], sequencer: StepSequencer, valids: Sequence[Value]
    ) -> None:
        """By the end, `valids` must say for each rank whether it holds a step."""
        self._valids = valids
        self._sequencer, self._slot, self._step = sequencer, sequencer.slot, sequencer.step
        by_format = groupby(steps, lambda step: step.format)
        self._format_rows = [sum(1 << step.row for step in each) for _, each in by_format]
        self._static: list[_Column] = []
        self._dynamic: list[_Column] = []
        self._gates: list[tuple[Signal, Value, int]] = []
        self._given: dict[tuple[int, int, int], Value] = {}

    def select(self, on: int, off: int, rank: int) -> Value:
        """A bit that is 1 in the rows `on` and 0 in the rows `off`, `rank` cycles after issue."""
        if (on, off, rank) not in self._given:
            self._given[on, off, rank] = self._gated_bit(on, off, rank)
        return self._given[on, off, rank]

    def number(self, values: Mapping[Step, int], width: int, rank: int) -> Value:
        """A constant for each of some steps."""
        rows = sum(1 << step.row for step in values)
        ones = [
            sum((value >> bit & 1) << step.row for step, value in values.items())
            for bit in range(width)
        ]
        return Cat(self._bit(on, rows & ~on, rank) for on in ones)

    def _gated_bit(self, on: int, off: int, rank: int) -> Value:
        """Most selects matter in a few formats. Gated by those, many can share one column."""
        formats = self._whole_formats(on)
        if not off & formats or not off & ~formats or _fits(self._dynamic, on, off):
            return self._bit(on, off, rank)
        gated = Signal(name=f"gated{len(self._gates)}_rank{rank}", reset_less=True)
        gate = self._bit(formats, off & ~formats, rank)
        self._gates.append((gated, gate & self._bit(on, off & formats, rank - 1), rank))
        return gated

    def _bit(self, on: int, off: int, rank: int) -> Value:
        if not on or not off:
            return Const(bool(on), 1)
        whole_on, whole_off = self._whole_formats(on), self._whole_formats(off)
        if whole_on & whole_off:
            return _share(self._dynamic, "select", on, off, rank)
        return _share(self._static, "mode", whole_on, whole_off, 0)

    def _whole_formats(self, rows: int) -> int:
        return sum(each for each in self._format_rows if each & rows)

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.d.sync += [gated.eq(value) for gated, value, _ in self._gates]
        for gated, _, rank in self._gates:
            only_when(m, self._valids[rank - 1], gated)
        if self._static:
            words = [_word(self._static, rows) for rows in self._format_rows]
            [modes] = rom(m, "modes", words, len(self._static), [self._slot], in_logic=True)
            only_when(m, self._sequencer.starting, modes)
            m.d.comb += [column.taps[0].eq(modes[n]) for n, column in enumerate(self._static)]
        if self._dynamic:
            rows = range(len(self._format_rows) << len(self._step))
            words = [_word(self._dynamic, 1 << row) for row in rows]
            [word] = rom(m, "steps", words, len(self._dynamic), [Cat(self._step, self._slot)])
            only_when(m, self._valids[0], word)
            for rank in range(2, max(max(column.taps) for column in self._dynamic) + 1):
                earlier, word = word, Signal(len(word), name=f"rank{rank}", reset_less=True)
                m.d.sync += word.eq(earlier)
                only_when(m, self._valids[rank - 1], word)
                for n, column in enumerate(self._dynamic):
                    if rank in column.taps:
                        m.d.comb += column.taps[rank].eq(word[n])
        return m


def _fits(columns: Sequence[_Column], on: int, off: int) -> list[tuple[int, int, int]]:
    """Where a bit or its inverse fits: the rows that it would settle, the column, the inversion."""
    return [
        ((ones & ~column.on | zeros & ~column.off).bit_count(), n, inverted)
        for n, column in enumerate(columns)
        for inverted, (ones, zeros) in enumerate([(on, off), (off, on)])
        if not ones & column.off and not zeros & column.on
    ]


def _share(columns: list[_Column], kind: str, on: int, off: int, rank: int) -> Value:
    """Put a bit in the column that it changes the least, or in a new one."""
    ways = _fits(columns, on, off)
    _, n, inverted = min(ways, default=(0, len(columns), 0))
    if not ways:
        columns.append(_Column())
    column = columns[n]
    column.on |= off if inverted else on
    column.off |= on if inverted else off
    if rank not in column.taps:
        column.taps[rank] = Signal(name=f"{kind}{n}_rank{rank}" if rank else f"{kind}{n}")
    return ~column.taps[rank] if inverted else column.taps[rank]


def _word(columns: Sequence[_Column], rows: int) -> int:
    return sum(bool(column.on & rows) << n for n, column in enumerate(columns))


class Switch(Generic[SourceT]):
    """A word of which each bit is an AND-OR of its distinct sources, chosen by the step."""

    def __init__(self) -> None:
        self._rows: list[dict[SourceT | None, int]] = []

    def connect(self, step: Step, sources: Sequence[SourceT | None]) -> None:
        """Say what the low bits are during `step`: None is zero, and higher bits are unused."""
        self._rows += [{} for _ in range(len(self._rows), len(sources))]
        for rows, source in zip(self._rows, sources, strict=False):
            rows[source] = rows.get(source, 0) | 1 << step.row

    @property
    def terms(self) -> int:
        """The number of AND gates."""
        return sum(source is not None for rows in self._rows for source in rows)

    def build(self, table: StepTable, rank: int, wire: Callable[[SourceT], Value]) -> Value:
        """The logic, for sources at that rank of the pipeline."""
        # Gathered by select, so that a simulator skips a whole word that is not selected.
        words: dict[tuple[int, int], dict[int, Value]] = {}
        for place, rows in enumerate(self._rows):
            used = sum(rows.values())
            for source, on in rows.items():
                if source is not None:
                    words.setdefault((on, used & ~on), {})[place] = wire(source)
        width = len(self._rows)
        terms = [
            Mux(table.select(*rows, rank), _spread(bits, width), 0) for rows, bits in words.items()
        ]
        return reduce(or_, terms) if terms else Const(0, width)


def _spread(bits: Mapping[int, Value], width: int) -> Value:
    """A word with these bits at their places, and zeros between them."""
    parts, end = [], 0
    for place, bit in bits.items():
        parts += [Const(0, place - end), bit] if place > end else [bit]
        end = place + 1
    return Cat(*parts, Const(0, width - end)) if end < width else Cat(parts)
