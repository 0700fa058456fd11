"""Conversion from FP32 to FP16 or INT8, to nearest even."""

from amaranth import Cat, Const, Mux, Value

from quantloom.arith.floats import FP16, FP32
from quantloom.lib.logic import gated, resize
from quantloom.lib.pipeline import Pipeline

INTEGER_BITS = 8

_KEPT_BITS = 1 + FP16.fraction_bits + 1
"""The leading one, FP16's fraction and the guard bit, which is more than INT8 needs."""
_FP16_INFINITY = FP16.top_exponent + 1 << FP16.fraction_bits
_FP16_NAN = _FP16_INFINITY | 1 << FP16.fraction_bits - 1
_INT8_LIMIT = 1 << INTEGER_BITS - 1


def narrow(p: Pipeline, x: Value, to_int8: Value) -> tuple[Value, Value]:
    """The converted bits, extended to 32, and whether they overflowed. `p` must carry the inputs.

    FP16 overflows to infinity. INT8 saturates, and NaN gives 0 there.
    """
    p.stage("narrow_exponent")
    negative, exponent, fraction = FP32.split(p.carry(x))
    # Below this exponent, the significand's kept bits reach under the result's last bit.
    smallest_normal = FP32.bias - FP16.bias + 1
    pivot = Mux(p.carry(to_int8), FP32.bias + FP16.fraction_bits, smallest_normal)
    excess = p.reg("excess", exponent - pivot)
    significand = Cat(fraction, exponent.any())
    kept = p.reg("kept", significand[-_KEPT_BITS:])
    sticky = p.reg("sticky", significand[:-_KEPT_BITS].any())
    nan = p.reg("nan", exponent.all() & fraction.any())
    negative = p.reg("negative", negative)

    p.stage("narrow_distance")
    shift = p.reg("shift", gated(excess < 0, -excess)[: _KEPT_BITS.bit_length()])
    kept = p.reg("kept", gated(excess > -_KEPT_BITS, kept))
    steps = p.reg("steps", gated(excess > 0, excess[: FP32.exponent_bits]))

    p.stage("narrow_shift")
    moved = kept.shift_left(_KEPT_BITS) >> shift
    guard, whole = moved[_KEPT_BITS], moved[_KEPT_BITS + 1 :]
    up = p.reg("up", guard & (whole[0] | moved[:_KEPT_BITS].any() | p.carry(sticky)))
    # A normal number's leading one adds the last step to its exponent field.
    truncated = p.reg("truncated", Cat(whole[:-1], steps + whole[-1]))

    p.stage("narrow_rounded")
    magnitude = p.reg("magnitude", truncated + up)

    p.stage("narrow_range")
    sign = p.carry(negative)
    too_large = Mux(
        p.carry(to_int8),
        Mux(sign, magnitude > _INT8_LIMIT, magnitude >= _INT8_LIMIT),
        magnitude >= _FP16_INFINITY,
    )
    overflow = p.reg("overflow", too_large & ~p.carry(nan))
    integer = p.reg("integer", Mux(sign, -magnitude, magnitude)[:INTEGER_BITS])

    p.stage("narrow_result")
    sign, is_nan = p.carry(negative), p.carry(nan)
    saturated = Mux(sign, Const(-_INT8_LIMIT), _INT8_LIMIT - 1)
    int8 = gated(~is_nan, Mux(overflow, saturated, integer.as_signed()))
    unsigned_half = Mux(overflow, _FP16_INFINITY, p.carry(magnitude)[: FP16.bits - 1])
    fp16 = Mux(is_nan, _FP16_NAN, Cat(unsigned_half, sign))
    value = Mux(p.carry(to_int8), resize(int8, FP32.bits), fp16)
    return p.reg("value", value), p.reg("overflow", overflow)
