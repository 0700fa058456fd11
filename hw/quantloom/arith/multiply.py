"""FP32 multiplication, for the output stage's scales."""

from amaranth import Cat, Const, Mux, Value

from quantloom.arith.floats import FP32, OperandShape
from quantloom.lib.logic import gated
from quantloom.lib.pipeline import Pipeline

ONE = Const(FP32.bias << FP32.fraction_bits, FP32.bits)

_OPERAND = OperandShape([FP32])
_HALF = _OPERAND.significand_bits // 2


def multiply(p: Pipeline, name: str, x: Value, y: Value) -> Value:
    """`x * y` of the newest stage, to nearest even. What lies below FP32's normal range is zero."""
    p.stage(f"{name}_operand")
    a, b = (p.reg(side, _OPERAND.unpack(_flushed(word))) for side, word in (("a", x), ("b", y)))

    # Four products of halves, each of which fits a hard multiplier.
    p.stage(f"{name}_partial")
    pair = p.reg("pair", _OPERAND.pair(a, b))
    (low, left), (right, high) = (
        [
            p.product(f"product{i}{j}", a.significand.word_select(i, _HALF), half)
            for j, half in enumerate((b.significand[:_HALF], b.significand[_HALF:]))
        ]
        for i in range(2)
    )

    p.stage(f"{name}_middle")
    middle, ends = p.reg("middle", left + right), p.reg("ends", Cat(low, high))

    p.stage(f"{name}_product")
    product = p.reg("value", (ends + middle.shift_left(_HALF))[: len(ends)])

    p.stage(f"{name}_normal")
    normal = Mux(product[-1], product[:-1], product[:-2].shift_left(1))
    fraction, below = normal[-FP32.fraction_bits :], normal[: -FP32.fraction_bits]
    up = p.reg("up", below[-1] & (fraction[0] | below[:-1].any()))
    fraction, nonzero = p.reg("fraction", fraction), p.reg("nonzero", product[-2:].any())
    exponent = p.reg("exponent", p.carry(pair).exponent - FP32.bias + product[-1])

    p.stage(f"{name}_range")
    nan = p.carry(pair).nan
    special = p.carry(pair).infinite | (exponent > FP32.top_exponent)
    ordinary = nonzero & (exponent > 0) & ~special
    up = p.reg("up", up & ordinary)
    truncated = p.reg(
        "truncated",
        Cat(
            gated(ordinary, fraction) | nan.shift_left(FP32.fraction_bits - 1),
            Mux(special, FP32.top_exponent + 1, gated(ordinary, exponent[: FP32.exponent_bits])),
        ),
    )
    negative = p.reg("negative", p.carry(pair).negative & ~nan)

    p.stage(f"{name}_rounded")
    magnitude: Value = truncated + up
    return p.reg("value", Cat(magnitude[:-1], negative), FP32.bits)


def _flushed(word: Value) -> Value:
    negative, exponent, fraction = FP32.split(word)
    return Cat(gated(exponent.any(), fraction), exponent, negative)
