"""Makes one number of an operation's results: their last, their largest or their exact sum."""

from typing import Any

from amaranth import Cat, Module, Mux, Signal, Value, signed
from amaranth.lib import data, stream
from amaranth.lib.wiring import In, Out
from amaranth.utils import ceil_log2

from quantloom.arith.floats import FP32
from quantloom.lib.enables import lingering, only_when
from quantloom.lib.logic import gated, valid_only
from quantloom.lib.pipeline import Pipeline
from quantloom.lib.unit import Component
from quantloom.vector.arithmetic import SIGNIFICAND_BITS
from quantloom.vector.operation import COUNT_BITS, Reduction

ELEMENT = data.StructLayout({"value": FP32.bits, "last": 1})
INDEX_BITS = 20
"""Of an ARGMAX, and so of a token."""
INDEX = data.StructLayout({"value": INDEX_BITS})

_SUM_LOW, _SUM_HIGH = -34, 4
"""A sum cuts its terms below 2^_SUM_LOW, and they must be under 2^_SUM_HIGH."""
_TERM_BITS = _SUM_HIGH - _SUM_LOW
_TERM_STAGES = 3


class Reducer(Component):
    """`done` marks the cycle from which `value` holds the result, after the last of `i`.

    `start` sets `value` to `first`, and `reduction`, `is_signed` and `vector` must be steady from
    then on. `index` has a part for each vector. `overflow` marks a term too large for a sum.
    """

    reduction: Any
    is_signed: Signal
    vector: Signal
    first_index: stream.Interface
    start: Signal
    first: Signal
    i: stream.Interface
    value: Signal
    index: Signal
    done: Signal
    overflow: Signal

    def __init__(self, vectors: int) -> None:
        self._vectors = vectors
        super().__init__(
            {
                "reduction": In(Reduction),
                "is_signed": In(1),
                "vector": In(ceil_log2(vectors)),
                "first_index": In(valid_only(INDEX)),
                "start": In(1),
                "first": In(FP32.bits),
                "i": In(valid_only(ELEMENT)),
                "value": Out(FP32.bits),
                "index": Out(INDEX_BITS * vectors),
                "done": Out(1),
                "overflow": Out(1),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        wants = {each: Signal(name=each.name.lower(), reset_less=True) for each in Reduction}
        m.d.sync += [flag.eq(self.reduction == each) for each, flag in wants.items()]
        only_when(m, self.start, *wants.values())
        sums = wants[Reduction.ACCUMULATE] | wants[Reduction.SUM]
        total, summed, accumulated = self._sum(m, self.i.valid & sums, wants[Reduction.SUM])

        # Every change of `best` comes by way of `candidate`, so its own loop is one comparison.
        element = self.i.payload
        candidate = Signal(FP32.bits, reset_less=True)
        offered, forced, ends = Signal(), Signal(), Signal()
        unsigned = Cat(element.value[:-1], element.value[-1] & ~wants[Reduction.ABSMAX])
        takes = self.i.valid & ~sums
        m.d.sync += [
            candidate.eq(Mux(self.start, self.first, Mux(summed, total, unsigned))),
            offered.eq(takes),
            forced.eq(self.start | summed | (takes & wants[Reduction.LAST])),
            ends.eq(summed | accumulated | (takes & element.last)),
            self.done.eq(ends),
        ]
        only_when(m, self.start | summed | takes, candidate)

        best = Signal(FP32.bits, reset_less=True)
        negative = candidate[-1]
        further_out = Cat(negative, candidate[:-1]) > Cat(0, best[:-1])
        improves = offered & Mux(negative == best[-1], further_out ^ negative, ~negative)
        with m.If(forced | improves):
            m.d.sync += best.eq(candidate)

        counts, leads = Signal(), Signal()
        seen = Signal(INDEX_BITS)
        m.d.sync += [counts.eq(offered & wants[Reduction.ARGMAX]), leads.eq(improves)]
        with m.If(counts | self.first_index.valid):
            m.d.sync += seen.eq(Mux(counts, seen + 1, self.first_index.payload.value))
        for vector in range(self._vectors):
            with m.If(counts & leads & (self.vector == vector)):
                m.d.sync += self.index.word_select(vector, INDEX_BITS).eq(seen)
        m.d.comb += self.value.eq(best)
        return m

    def _sum(self, m: Module, valid: Value, finishes: Value) -> tuple[Value, Value, Value]:
        """Return the rounded sum and its strobe, and the strobe that ends an ACCUMULATE."""
        # The zeros that follow the last term count too.
        p = Pipeline(m, valid, lingering(m, "summing", valid, _TERM_STAGES), clocks_bubbles=True)
        element = self.i.payload
        sign, exponent, fraction = FP32.split(element.value)

        p.stage("measured")
        distance = p.reg("distance", FP32.bias + _SUM_HIGH - 1 - exponent, signed(9))
        term: Value = p.reg("term", Cat(fraction, 1).shift_left(_TERM_BITS - SIGNIFICAND_BITS))
        last, negative = p.reg("last", element.last), p.reg("negative", sign & self.is_signed)
        m.d.sync += self.overflow.eq(p.valid & distance[-1])

        counts, subtracts = p.valid & ~distance[6:].any(), p.valid & negative
        p.stage("coarse")
        term = p.reg("term", gated(counts, term >> distance[3:6].shift_left(3)))
        negative = p.reg("negative", subtracts)
        fine = p.reg("distance", gated(counts, distance[:3]))

        # A negative term is inverted here, and gets its 1 as the carry. Without a term it is zero.
        p.stage("fine")
        inverted = Cat(term >> fine, 0) ^ negative.replicate(_TERM_BITS + 1)
        term = p.reg("term", inverted.as_signed())
        arrived = p.valid & p.reg("last", p.carry(last))
        assert p.latency == _TERM_STAGES

        total = Signal(_TERM_BITS + COUNT_BITS + 1)
        carry, is_negative = Signal(reset_less=True), Signal(reset_less=True)
        # At the end the sign is shifted out, and a negative total inverted and given its 1 too.
        inverting, completing, shifting, rounding = Signal(), Signal(), Signal(), Signal()
        # A sum is wanted once for many terms, so it is normalized a bit a cycle.
        top = FP32.bias + _SUM_HIGH + COUNT_BITS - 1
        exponent = Signal(FP32.exponent_bits, reset_less=True)
        is_lowest = Signal(reset_less=True)
        normal = total[-1] | is_lowest
        inverts = inverting & total[-1]
        with m.If(rounding):
            m.d.sync += total.eq(0)
        with m.Elif(p.valid | completing):
            m.d.sync += total.eq((Cat(carry, total) + Cat(1, term).as_signed())[1:])
        with m.Elif(inverting | (shifting & ~normal)):
            m.d.sync += total.eq((total << 1) ^ inverts.replicate(len(total)))
        with m.If(inverting):
            m.d.sync += [exponent.eq(top), is_negative.eq(total[-1]), is_lowest.eq(0)]
        with m.Elif(shifting & ~normal):
            m.d.sync += [exponent.eq(exponent - 1), is_lowest.eq(exponent == FP32.bias + _SUM_LOW)]

        fraction, below = total[-SIGNIFICAND_BITS:-1], total[:-SIGNIFICAND_BITS]
        rounded, up = Signal(FP32.bits, reset_less=True), Signal(reset_less=True)
        summed, magnitude = Signal(), (Cat(fraction, exponent) + up)[: FP32.bits - 1]
        m.d.sync += [
            carry.eq(negative | inverts),
            inverting.eq(arrived & finishes),
            completing.eq(inverting),
            shifting.eq(completing | (shifting & ~normal)),
            rounding.eq(shifting & normal),
            up.eq(below[-1] & (fraction[0] | below[:-1].any())),
            rounded.eq(gated(total[-1], Cat(magnitude, is_negative))),
            summed.eq(rounding),
        ]
        only_when(m, rounding, rounded)
        return rounded, summed, arrived & ~finishes
