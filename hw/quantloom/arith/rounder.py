"""Rounds an exact sum to FP32, to nearest even.

The sum is normalized in two's complement, so only the bits that are kept are ever negated. The
window keeps every finite sum among FP32's normal numbers.
"""

from amaranth import Cat, Const, Mux, Value

from quantloom.arith.floats import FP32
from quantloom.arith.term import RESULT, SumShape
from quantloom.lib.logic import Staged, Struct, gated, pack
from quantloom.lib.pipeline import Pipeline

_KEPT_BITS = 1 + FP32.fraction_bits + 1
"""The leading one, the fraction and the guard bit."""
_SLOW_SHIFT = 16
"""From this distance on, deciding on a shift takes a stage of its own."""


class Rounder(Staged):
    """Takes a sum of `shape` every cycle, and gives its FP32 bits and flags `latency` later."""

    def __init__(self, shape: SumShape) -> None:
        super().__init__(shape.layout, RESULT)
        result = round_sum(self.p, shape, self.i.payload)
        self.m.d.comb += [self.o.valid.eq(self.p.valid), self.o.payload.eq(result)]


def round_sum(p: Pipeline, shape: SumShape, exact: Struct, name: str = "") -> Struct:
    """Round a sum that `p` can carry, in new stages whose names start with `name`."""
    word, sticky, shift = _normalize(p, shape, exact, name)

    p.stage(f"{name}decided")
    negative, seen = p.carry(exact).value[-1], p.carry(exact).events
    guard, fraction, leading = word[0], word[1:-1], word[-1]
    special = seen.positive_infinity | seen.negative_infinity
    nan = seen.positive_infinity & seen.negative_infinity
    ordinary = leading & ~special
    # Inverting a negative sum left its magnitude one short. If no bit was dropped, that one
    # arrives at the guard bit.
    up = Mux(negative, guard | (~sticky & fraction[0]), guard & (sticky | fraction[0]))
    top = FP32.bias + shape.high - 1
    exponent = Mux(special, FP32.top_exponent + 1, gated(leading, top - shift))
    increment = p.reg("increment", ordinary & up)
    truncated = Cat(
        p.reg("fraction", gated(ordinary, fraction[:-1])),
        p.reg("quiet", nan | (ordinary & fraction[-1])),
        p.reg("exponent", exponent[: FP32.exponent_bits]),
    )
    sign = p.reg("sign", Mux(special, ~seen.positive_infinity, negative))
    flags = p.reg("flags", Cat(seen.inexact, special & ~nan, nan))

    p.stage(f"{name}rounded")
    return p.reg("result", pack(RESULT, value=Cat((truncated + increment)[:-1], sign), flags=flags))


def _normalize(p: Pipeline, shape: SumShape, exact: Struct, name: str) -> tuple[Value, ...]:
    """Shift out the copies of the sign.

    Returns the top bits, inverted if negative; whether any lower bit is set; and the shift.
    """
    bits = shape.high - shape.low
    word = exact.value[:-1].shift_left(max(0, _KEPT_BITS - bits))
    sticky: Value = Const(0, 1)
    shifts: list[Value] = []
    for level in reversed(range(bits.bit_length())):
        distance = 1 << level
        # Later shifts move less than this one does, so lower bits matter only as `sticky`.
        width = min(len(word), _KEPT_BITS + distance - 1)
        dropped = word[: len(word) - width].any()
        p.stage(f"{name}{'test' if distance >= _SLOW_SHIFT else 'shift'}{distance}")
        negative = p.carry(exact).value[-1]
        empty = word[-distance:] == negative.replicate(distance)
        if distance >= _SLOW_SHIFT:
            empty, dropped = p.reg("empty", empty), p.reg("dropped", dropped)
            word, sticky = p.reg("word", word), p.reg("sticky", sticky)
            p.stage(f"{name}shift{distance}")
        moved = Mux(empty, word[:-distance].shift_left(distance)[-width:], word[-width:])
        word = p.reg("word", moved if level else moved ^ negative.replicate(width))
        sticky = p.reg("sticky", sticky | (dropped & ~empty))
        shifts = [p.reg("shift", Cat(empty, *map(p.carry, shifts)))]
    return word, sticky, shifts[0]
