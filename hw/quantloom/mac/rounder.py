"""Rounds an exact sum to FP32, to nearest even."""

from amaranth import Cat, Const, Module, Mux, Signal, Value
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

from ..pipeline import Pipeline
from .floats import FP32
from .logic import Struct, gated, valid_only
from .term import RESULT, SumShape

_KEPT_BITS = 1 + FP32.fraction_bits + 1
"""The leading one, the fraction and the guard bit."""
_SLOW_SHIFT = 16
"""From this distance on, deciding on a shift takes a stage of its own."""


class Rounder(wiring.Component):
    """Takes a sum of `shape` every cycle, and gives its FP32 bits and flags `latency` later.

    The sum is normalized in two's complement, so only the bits that are kept are ever negated. The
    window keeps every finite sum among FP32's normal numbers.
    """

    i: stream.Interface
    o: stream.Interface

    def __init__(self, shape: SumShape) -> None:
        self._shape = shape
        levels = (shape.high - shape.low).bit_length()
        self._distances = [1 << level for level in reversed(range(levels))]
        self.latency = levels + sum(distance >= _SLOW_SHIFT for distance in self._distances) + 2
        super().__init__({"i": In(valid_only(shape.layout)), "o": Out(valid_only(RESULT))})

    def elaborate(self, platform: object) -> Module:
        m = Module()
        p = Pipeline(m, self.i.valid)
        negative = Signal()
        events: Struct = self.i.payload.events
        m.d.comb += negative.eq(self.i.payload.value[-1])

        word, sticky, shift = self._normalize(p, self.i.payload.value[:-1], negative)

        p.stage("decided")
        sign, seen = p.carry(negative), p.carry(events)
        guard, fraction, leading = word[0], word[1:-1], word[-1]
        special = seen.positive_infinity | seen.negative_infinity
        nan = seen.positive_infinity & seen.negative_infinity
        ordinary = leading & ~special
        # Inverting a negative sum left its magnitude one short. If no bit was dropped, that one
        # arrives at the guard bit.
        up = Mux(sign, guard | (~sticky & fraction[0]), guard & (sticky | fraction[0]))
        top = FP32.bias + self._shape.high - 1
        exponent = Mux(special, FP32.top_exponent + 1, gated(leading, top - shift))
        increment = p.reg("increment", ordinary & up)
        truncated = Cat(
            p.reg("fraction", gated(ordinary, fraction[:-1])),
            p.reg("quiet", nan | (ordinary & fraction[-1])),
            p.reg("exponent", exponent[: FP32.exponent_bits]),
        )
        result_sign = p.reg("sign", Mux(special, ~seen.positive_infinity, sign))
        flags = p.reg("flags", Cat(seen.inexact, special & ~nan, nan))

        p.stage("rounded")
        value = p.reg("value", Cat((truncated + increment)[:-1], result_sign))
        m.d.comb += [
            self.o.valid.eq(p.valid),
            self.o.payload.value.eq(value),
            self.o.payload.flags.eq(p.reg("flags", flags)),
        ]
        return m

    def _normalize(self, p: Pipeline, word: Value, negative: Value) -> tuple[Value, Value, Value]:
        """Shift out the copies of the sign.

        Returns the top bits, inverted if negative; whether any lower bit is set; and the shift.
        """
        word = word.shift_left(max(0, _KEPT_BITS - len(word)))
        sticky: Value = Const(0, 1)
        shift: Value = Const(0, 0)
        for distance in self._distances:
            # Later shifts move less than this one does, so lower bits matter only as `sticky`.
            width = min(len(word), _KEPT_BITS + distance - 1)
            dropped = word[: len(word) - width].any()
            p.stage(f"{'test' if distance >= _SLOW_SHIFT else 'shift'}{distance}")
            empty = word[-distance:] == p.carry(negative).replicate(distance)
            if distance >= _SLOW_SHIFT:
                empty, dropped = p.reg("empty", empty), p.reg("dropped", dropped)
                word, sticky = p.reg("word", word), p.reg("sticky", sticky)
                shift = p.reg("shift", shift)
                p.stage(f"shift{distance}")
            moved = Mux(empty, word[:-distance].shift_left(distance)[-width:], word[-width:])
            if distance == 1:
                moved ^= p.carry(negative).replicate(width)
            word = p.reg("word", moved)
            sticky = p.reg("sticky", sticky | (dropped & ~empty))
            shift = p.reg("shift", Cat(empty, shift))
        return word, sticky, shift
