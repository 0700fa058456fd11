"""FP32 products and sums of finite numbers, to nearest even.

What lies below the normal range before rounding is zero, and every zero is +0. An overflow is
only reported: it ends the whole job, so no logic is spent on infinities and NaN.
"""

from amaranth import Cat, Const, Mux, Value, signed

from quantloom.arith.floats import FP32
from quantloom.lib.asic import is_asic
from quantloom.lib.dsp import dsp_of
from quantloom.lib.logic import gated
from quantloom.lib.pipeline import Pipeline

SIGNIFICAND_BITS = 1 + FP32.fraction_bits
_GUARD_BITS = 3
_EXPONENT = signed(FP32.exponent_bits + 2)
_Twins = tuple[Value, Value]
"""One number in two registers, so that no two DSPs share one."""


def is_special(word: Value) -> Value:
    """Whether that is an infinity or NaN."""
    return FP32.split(word)[1].all()


def flushed(word: Value) -> Value:
    """The word, or +0 in place of a subnormal number."""
    return gated(FP32.split(word)[1].any(), word)


def multiply(p: Pipeline, x: Value, y: Value, platform: object) -> tuple[Value, Value]:
    """`x * y` of the newest stage, and whether it overflows, unless it comes out as special."""
    (x_negative, x_exponent, x_fraction), (y_negative, y_exponent, y_fraction) = map(
        FP32.split, (x, y)
    )
    dsp = dsp_of(platform)
    low_bits = SIGNIFICAND_BITS - dsp.narrow  # what a hard multiplier leaves of a significand
    partial_products = _two_products if dsp.wide >= SIGNIFICAND_BITS else _four_products

    p.stage("partial")
    x_again, y_again = (FP32.split(n if is_asic(platform) else p.twin(n))[2] for n in (x, y))
    middle, ends = partial_products(p, (x_fraction, x_again), (y_fraction, y_again), low_bits)
    exponents = p.reg("exponents", x_exponent + y_exponent)
    nonzero = p.reg("nonzero", x_exponent.any() & y_exponent.any())
    negative = p.reg("negative", x_negative ^ y_negative)

    p.stage("middle")
    middle = p.reg("middle", middle)
    ends = p.reg("ends", ends)
    exponent = p.reg("exponent", exponents - FP32.bias, _EXPONENT)

    p.stage("product")
    product = p.reg("value", Cat(ends[:low_bits], ends[low_bits:] + middle)[: len(ends)])
    is_normal = [p.reg(f"normal{n}", p.carry(nonzero) & (exponent + n > 0)) for n in range(2)]

    p.stage("normal")
    ordinary = Mux(product[-1], is_normal[1], is_normal[0])
    normal = Mux(product[-1], product[:-1], product[:-2].shift_left(1))
    return _round(
        p, "product", ordinary, p.carry(negative), p.carry(exponent) + product[-1], normal
    )


def _two_products(p: Pipeline, xs: _Twins, ys: _Twins, low_bits: int) -> tuple[Value, Value]:
    """Of two fractions, `middle` and `ends`: the significands' product is `ends` plus `middle`
    shifted by `low_bits`."""
    (x, x_again), (y, _) = xs, ys
    high = p.product("high", Cat(x_again, 1), Cat(y[low_bits:], 1))
    low = p.product("low", Cat(x, 1), y[:low_bits])
    return low[low_bits:], Cat(low[:low_bits], high)


def _four_products(p: Pipeline, xs: _Twins, ys: _Twins, low_bits: int) -> tuple[Value, Value]:
    """The same for square multipliers. The smallest product is of adders, which saves a DSP."""
    (x, x_again), (y, y_again) = xs, ys
    x_low, y_low = x[:low_bits], y[:low_bits]
    x_high, y_high = Cat(x[low_bits:], 1), Cat(y[low_bits:], 1)
    high = p.product("high", Cat(x_again[low_bits:], 1), Cat(y_again[low_bits:], 1))
    left, right = p.product("left", x_high, y_low), p.product("right", x_low, y_high)
    rows = [gated(bit, x_low) for bit in y_low]
    first, *others = (
        p.reg(f"low{n}", rows[n] + rows[n + 1].shift_left(1)).shift_left(n)
        for n in range(0, low_bits, 2)
    )
    return left + right, Cat(sum(others, first)[: 2 * low_bits], high)


def add(p: Pipeline, x: Value, y: Value, rectify: Value) -> tuple[Value, Value]:
    """`x + y` of the newest stage, neither of them subnormal, and an overflow as in `multiply`.

    If `rectify`, of any earlier stage, a negative sum becomes zero.
    """
    p.stage("compared")
    swap = p.reg("swap", x[:-1] < y[:-1])
    difference = p.reg("difference", FP32.split(x)[1] - FP32.split(y)[1])
    x, y = p.reg("x", x), p.reg("y", y)

    p.stage("ordered")
    larger = p.reg("larger", Mux(swap, y, x))
    _, exponent, fraction = FP32.split(Mux(swap, x, y))
    smaller: Value = p.reg("smaller", Cat(Const(0, _GUARD_BITS), fraction, exponent.any()))
    apart = Mux(swap, -difference, difference)[: FP32.exponent_bits]
    distance = p.reg("distance", apart[:5] | Cat(Const(0, 2), apart[5:].any().replicate(3)))
    subtracts = p.reg("subtracts", x[-1] ^ y[-1])

    for name, levels in (("coarse", (4, 3)), ("fine", (2, 1, 0))):
        p.stage(name)
        for level in levels:
            lost = smaller[: (1 << level) + 1].any()
            smaller = Mux(p.carry(distance)[level], Cat(lost, smaller[(1 << level) + 1 :]), smaller)
        if name == "fine":
            smaller ^= p.carry(subtracts).replicate(len(smaller))
        smaller = p.reg("smaller", smaller)
    present = p.reg("present", FP32.split(p.carry(larger))[1].any())

    p.stage("sum")
    negative, exponent, fraction = FP32.split(p.carry(larger))
    borrow = p.carry(subtracts)
    total = Cat(Const(0, _GUARD_BITS), fraction, present) + Cat(smaller, borrow) + borrow
    word: Value = p.reg("word", total[: len(smaller) + 1])
    exponent, negative = p.reg("exponent", exponent + 1), p.reg("negative", negative)

    shift: Value = Cat()
    for distances in ((16,), (8, 4), (2, 1)):
        p.stage(f"shifted{distances[-1]}")
        for places in distances:
            empty = ~word[-places:].any()
            word, shift = Mux(empty, word[:-places].shift_left(places), word), Cat(empty, shift)
        word, shift = p.reg("word", word), p.reg("shift", shift)

    p.stage("decided")
    ordinary = word[-1] & (p.carry(exponent) > shift) & ~(p.carry(rectify) & p.carry(negative))
    return _round(p, "sum", ordinary, p.carry(negative), p.carry(exponent) - shift, word[:-1])


def _round(
    p: Pipeline, name: str, ordinary: Value, negative: Value, exponent: Value, bits: Value
) -> tuple[Value, Value]:
    """Fill the newest stage and one more. `bits` are those after the leading one."""
    fraction, below = bits[-FP32.fraction_bits :], bits[: -FP32.fraction_bits]
    up = p.reg("up", below[-1] & (fraction[0] | below[:-1].any()))
    truncated = p.reg("truncated", Cat(fraction, exponent[: FP32.exponent_bits + 1]))
    ordinary, negative = p.reg("ordinary", ordinary), p.reg("negative", negative)

    p.stage(f"{name}_rounded")
    rounded = p.reg("value", gated(ordinary, Cat((truncated + up)[: len(truncated)], negative)))
    return Cat(rounded[:-2], rounded[-1]), rounded[-2]
