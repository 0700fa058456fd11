"""Moves a term to its place in the accumulator's fixed point.

A shifter as wide as the window would be most of a lane's area. Instead the term is rotated in a
ring of a few chunks, every chunk of the window is wired to its place in that ring, and the chunks
that the term does not reach are overwritten with its sign by their registers' set and reset pins.
"""

from collections.abc import Callable
from itertools import groupby
from operator import ge, lt

from amaranth import Cat, Const, Module, Mux, Signal, Value
from amaranth.hdl import signed
from amaranth.lib.wiring import In, Out
from amaranth.utils import ceil_log2

from quantloom.arith.term import CHUNK, EVENTS, FINE_BITS, Term, TermShape
from quantloom.lib.asic import is_asic
from quantloom.lib.logic import Struct, gated, pack, resize, satisfies, wire
from quantloom.lib.pipeline import Pipeline
from quantloom.lib.unit import Component


class Aligner(Component):
    """After its `STAGES`, `value + negative` is a prescaled `term` in steps of 2^span.start.

    `valid` and `needed` are as a `Pipeline` takes them.
    """

    STAGES = ("rotated", "aligned")

    valid: Signal
    needed: Signal
    term: Term
    value: Signal
    negative: Signal
    events: Struct

    def __init__(self, shape: TermShape) -> None:
        self._shape = shape
        self._chunks = -(-shape.scaled_bits // CHUNK)
        super().__init__(
            {
                "valid": In(1),
                "needed": In(1),
                "term": In(shape.layout),
                "value": Out(signed(len(shape.span) + 1)),
                "negative": Out(1),
                "events": Out(EVENTS),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        shape, term = self._shape, self.term
        p = Pipeline(m, self.valid, self.needed)
        p.stage("rotated")
        # Cells do it all in one stage, so there the term waits while it is still narrow.
        for_asic = is_asic(platform)
        if for_asic:
            term = p.reg("term", term)

        def rotated(name: str, value: Value) -> Value:
            return value if for_asic else p.reg(name, value)

        coarse = term.exponent.shift_right(FINE_BITS)
        ring = resize(term.magnitude, CHUNK << ceil_log2(self._chunks))
        ring = _rotate(m, ring, coarse, term.negative)
        negative = rotated("negative", term.negative)
        nan, infinite = rotated("nan", term.nan), rotated("infinite", term.infinite)
        top = shape.high + shape.bits - 1
        above = rotated("above", self._strays(term, coarse, top, ge, shape.window.stop))
        below = rotated("below", self._strays(term, coarse, shape.low, lt, shape.window.start))
        pieces = []
        places = (power + shape.bias for power in shape.span)
        for number, (chunk, group) in enumerate(groupby(places, lambda place: place // CHUNK)):
            offsets = [place % len(ring) for place in group]
            bits = ring[offsets[0] : offsets[-1] + 1]
            missed = wire(m, f"missed{number}", self._misses(coarse, chunk))
            cleared = rotated(f"chunk{number}", Mux(missed, 0, bits))
            pieces.append((cleared, rotated(f"fill{number}", gated(term.negative, missed))))

        p.stage("aligned")
        filled = [
            p.reg(f"chunk{number}", Mux(fill, (1 << len(cleared)) - 1, cleared))
            for number, (cleared, fill) in enumerate(pieces)
        ]
        huge = infinite | above.any()
        events = pack(
            EVENTS,
            positive_infinity=nan | (huge & ~negative),
            negative_infinity=nan | (huge & negative),
            inexact=below.any() & ~nan & ~infinite,
        )
        m.d.comb += [
            self.negative.eq(p.reg("negative", negative)),
            self.value.eq(Cat(*filled, self.negative)),
            self.events.eq(p.reg("events", events)),
        ]
        return m

    def _misses(self, coarse: Value, chunk: int) -> Value:
        """Whether the term has no bit in that chunk of the window."""
        return satisfies(coarse, lambda first: not first <= chunk < first + self._chunks)

    def _strays(
        self,
        term: Term,
        coarse: Value,
        furthest: int,
        beyond: Callable[[int, int], bool],
        edge: int,
    ) -> Value:
        """One bit for each piece of the magnitude: it is not zero, and lies beyond `edge`."""
        if not beyond(furthest, edge):
            return Const(0, 1)
        magnitude = term.magnitude

        def strays(offset: int, bits: list[int]) -> Value:
            outside = satisfies(coarse, lambda first: beyond(first + offset, 0))
            piece: Value = magnitude[bits[0] : bits[-1] + 1]
            return piece.any() & outside

        # Cut where the edge can fall, so that each piece is wholly on one side of it.
        origin = edge + self._shape.bias
        pieces = groupby(range(len(magnitude)), lambda bit: (bit - origin) // CHUNK)
        return Cat(strays(offset, list(bits)) for offset, bits in pieces)


def _rotate(m: Module, ring: Value, chunks: Value, invert: Value) -> Value:
    """Rotate left by a number of chunks, and invert on request."""
    levels = ceil_log2(len(ring) // CHUNK)
    for level, select in enumerate(resize(chunks, max(levels, 1))):
        ring = Mux(select, ring.rotate_left(CHUNK << level), ring)
        # The inversion takes the spare input of the first level's LUTs.
        ring = wire(m, f"ring{level}", ring if level else ring ^ invert.replicate(len(ring)))
    return ring
