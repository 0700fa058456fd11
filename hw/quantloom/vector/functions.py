"""2^x, 1/x and 1/sqrt(x), as chords through a table that fills one block RAM."""

from collections.abc import Callable
from typing import Any

from amaranth import Cat, Module, Mux, Value, signed
from amaranth.lib import memory

from quantloom.arith.floats import FP32
from quantloom.lib.enables import only_when
from quantloom.lib.logic import gated
from quantloom.lib.pipeline import Pipeline
from quantloom.vector.operation import Function

_INDEX_BITS, _OFFSET_BITS, _WHOLE_BITS = 7, 13, 7
_VALUE_BITS, _SLOPE_BITS = 21, 15
_PLACE_BITS = _INDEX_BITS + _OFFSET_BITS

_CURVES: tuple[Callable[[float], float], ...] = (
    lambda t: 2**t,
    lambda t: 2 / (2 - t),
    lambda t: 2 / (4 - 2 * t) ** 0.5,
    lambda t: 2 / (2 - t) ** 0.5,
)
"""Each rises within 1 to 2 for t from 0 to 1. The last two serve even and odd exponent fields."""


def _table() -> list[int]:
    chords = []
    for curve in _CURVES:
        knots = [
            round((curve(n / (1 << _INDEX_BITS)) - 1) * (1 << _VALUE_BITS))
            for n in range((1 << _INDEX_BITS) + 1)
        ]
        chords += [knots[n] | knots[n + 1] - knots[n] << _VALUE_BITS for n in range(len(knots) - 1)]
    return chords


def evaluate(m: Module, p: Pipeline, function: Any, x: Value) -> Value:
    """That function of the newest stage's `x`, in further stages. `function` must be steady.

    2^x stops just under 2^128. 1/sqrt(x) ignores the sign, and a zero counts as 2^-127.
    """
    is_power, is_root = function == Function.EXP2, function == Function.RSQRT
    _, exponent, fraction = FP32.split(x)
    top = FP32.bias + _WHOLE_BITS - 1

    p.stage("measured")
    distance = p.reg("distance", top - exponent, signed(FP32.exponent_bits + 1))
    fixed: Value = p.reg("fixed", Cat(fraction, 1).shift_left(_WHOLE_BITS + _PLACE_BITS - 24))
    x = p.reg("x", x)

    p.stage("coarse_fixed")
    fixed = p.reg("fixed", gated(~distance[5:].any(), fixed >> distance[3:5].shift_left(3)))

    # A falling curve is a rising one of the inverted fraction, as is 2^x of a negative x.
    p.stage("fixed")
    negative, exponent, fraction = FP32.split(p.carry(x))
    fixed = fixed >> p.carry(distance)[:3] | p.carry(distance)[-1].replicate(len(fixed))
    fixed = Cat(fixed, 0) ^ negative.replicate(len(fixed) + 1)
    place = p.reg("place", Mux(is_power, fixed[:_PLACE_BITS], ~fraction[-_PLACE_BITS:]))
    whole = p.reg("whole", fixed[_PLACE_BITS:].as_signed())
    curve = p.reg("curve", Mux(is_root, Cat(exponent[0], 1), ~is_power))
    taken_off = p.reg("taken_off", Mux(is_root, (exponent + 1)[1:], exponent))
    negative = p.reg("negative", negative & (function == Function.RECIPROCAL))

    table: Any = memory.Memory(
        shape=_VALUE_BITS + _SLOPE_BITS, depth=4 << _INDEX_BITS, init=_table()
    )
    m.submodules.chords = table
    port = table.read_port()
    m.d.comb += port.addr.eq(Cat(place[_OFFSET_BITS:], curve))
    only_when(m, p.valid, port.data)
    p.stage("looked_up")
    falling = Mux(is_root, (3 * FP32.bias - 1) // 2, 2 * FP32.bias - 1) - taken_off
    exponent = p.reg("exponent", Mux(is_power, whole + FP32.bias, falling))

    p.stage("chord")
    base, slope = p.reg("base", port.data[:_VALUE_BITS]), p.reg("slope", port.data[_VALUE_BITS:])
    offset = p.reg("offset", p.carry(place)[:_OFFSET_BITS])

    p.stage("rise")
    rise = p.product("value", slope, offset)
    ordinary = p.reg("ordinary", p.carry(exponent) > 0)

    p.stage("function")
    value = (p.carry(base) + rise[_OFFSET_BITS:])[:_VALUE_BITS]
    fields = value.shift_left(FP32.fraction_bits - _VALUE_BITS), p.carry(exponent)[:8]
    return p.reg("value", gated(ordinary, Cat(*fields, p.carry(negative))))
