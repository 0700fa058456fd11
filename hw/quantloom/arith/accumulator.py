"""The exact accumulator."""

from collections.abc import Sequence
from functools import reduce
from operator import or_

from amaranth import Cat, Module, Signal, Value, signed, unsigned
from amaranth.lib import data, stream
from amaranth.lib.wiring import In, Out
from amaranth.utils import ceil_log2

from quantloom.arith.align import Aligner
from quantloom.arith.term import EVENTS, SumShape, Term, TermShape
from quantloom.arith.tree import Summand, add_in_halves, add_summands, fold
from quantloom.lib.enables import only_when
from quantloom.lib.logic import valid_only, wire
from quantloom.lib.pipeline import Pipeline
from quantloom.lib.unit import Component


class Accumulator(Component):
    """Adds one term of each of `shapes` every cycle, with no rounding.

    Drive `terms`, `i.valid` and `i.payload.last`. A sum starts after reset or after the last one's
    end. `o` is valid for one cycle, `latency` cycles after its last beat, and keeps its payload
    until the next sum. Unless given, `sum_shape` holds `MAX_PRODUCTS` terms. `in_halves` adds
    every high half a cycle after its low one, which halves the longest carry chain.

    A term's bit of `needed` may be low once it and all those under way are the same zero.
    """

    i: stream.Interface
    needed: Signal
    o: stream.Interface

    def __init__(
        self,
        shapes: Sequence[TermShape],
        sum_shape: SumShape | None = None,
        in_halves: bool = False,
    ) -> None:
        self._in_halves = in_halves
        self.shapes = tuple(shapes)
        self.sum_shape = sum_shape or SumShape.holding(shapes)
        self._needs_scaling = not all(shape.prescaled for shape in shapes)
        self.latency = (
            self._needs_scaling + len(Aligner.STAGES) + ceil_log2(len(shapes)) + 1 + in_halves
        )
        fields = {f"term{index}": shape.layout for index, shape in enumerate(shapes)}
        super().__init__(
            {
                "i": In(valid_only(data.StructLayout({**fields, "last": 1}))),
                "needed": In(len(shapes), init=(1 << len(shapes)) - 1),
                "o": Out(valid_only(self.sum_shape.layout)),
            }
        )
        self.terms: list[Term] = [self.i.payload[name] for name in fields]

    def elaborate(self, platform: object) -> Module:
        m = Module()
        p = Pipeline(m, self.i.valid)
        last = self.i.payload.last

        terms = list(zip(self.shapes, self.terms, strict=True))
        if self._needs_scaling:
            p.stage("scaled")
            terms = [
                (shape, p.reg(f"term{index}", shape.prescale(term)))
                for index, (shape, term) in enumerate(terms)
            ]

        summands, lane_events = [], []
        for index, (shape, term) in enumerate(terms):
            m.submodules[f"aligner{index}"] = aligner = Aligner(shape.prescaled_shape)
            m.d.comb += [aligner.term.eq(term), aligner.valid.eq(p.valid)]
            m.d.comb += aligner.needed.eq(self.needed[index])
            padding = aligner.negative.replicate(shape.span.start - self.sum_shape.low)
            summands.append(Summand(Cat(padding, aligner.value).as_signed(), aligner.negative))
            lane_events.append(Value.cast(aligner.events))
        for name in Aligner.STAGES:
            p.stage(name)
        last = p.reg("last", p.carry(last))

        tree = Pipeline(m, p.valid)
        events = Signal(EVENTS.size)
        m.d.comb += events.eq(reduce(or_, lane_events))
        result = self.o.payload
        shape = result.value.shape()
        if self._in_halves:
            late, needed = Pipeline(m, p.valid), list(self.needed)
            beat, high_beat = add_in_halves(tree, late, summands, needed, shape.width // 2)
        else:
            beat = add_summands(tree, summands)
        valid = tree.valid
        tree.stage("total")
        ends, seen = tree.carry(last), tree.carry(events)

        if not self._in_halves:
            m.d.comb += result.value.eq(fold(m, "value", shape, beat.added_to, valid, ends))
        all_seen = fold(m, "events", events.shape(), lambda old: old | seen, valid, ends)
        if self._in_halves:
            low, carry = _fold_low_half(m, beat, valid, ends)
            add_high = Summand(high_beat, tree.reg("carry", carry)).added_to
            valid = tree.valid
            tree.stage("carried")
            ends = tree.carry(last)
            high = fold(m, "high", signed(shape.width - len(low)), add_high, valid, ends)
            low, all_seen = tree.reg("low", low), tree.reg("events", all_seen)
            only_when(m, ends, low, all_seen)
            m.d.comb += result.value.eq(Cat(low, high))
        m.d.comb += result.events.eq(all_seen)
        m.d.sync += self.o.valid.eq(valid & ends)
        return m


def _fold_low_half(m: Module, beat: Summand, valid: Value, last: Value) -> tuple[Value, Value]:
    """Return the total of the low halves, and this beat's carry out of it."""
    carry, bits = Signal(name="low_carry"), len(beat.value)

    def add(partial: Value) -> Value:
        updated = wire(m, "low", beat.added_to(partial))
        m.d.comb += carry.eq(updated[bits])
        return updated

    return fold(m, "low", unsigned(bits), add, valid, last), carry
