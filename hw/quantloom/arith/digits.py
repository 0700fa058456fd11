"""Dot products of small integers that take adders and no multiplier."""

from collections.abc import Sequence

from amaranth import Const, Module, Mux, Value

from quantloom.arith.tree import Summand, add_in_chains, add_summands, adder_tree
from quantloom.lib.logic import gated, satisfies
from quantloom.lib.pipeline import Pipeline

_DIGIT_BITS = 2


def is_digit(q: range) -> bool:
    """Say whether every `q` is within +-2, which a lane reaches by selecting and negating."""
    return q[0] >= -2 and q[-1] <= 2


def dot_by_digits(
    m: Module, factors: Sequence[tuple[Value, Value]], q_range: range, zero: int, latency: int
) -> list[Value]:
    """Return values that add up to `sum(q * x)` after `latency`, at least two more than a tree's.

    Each `q` is cut into digits of two bits. Taking 2 from all but the top one leaves -2 to 1, so
    that a bit of `digit * x` is one LUT. That 2 comes back once for all the lanes, as `2 * sum(x)`.
    A `q` that is one digit may be given as the unsigned `q + zero`.
    """
    weights, inputs = zip(*factors, strict=True)
    *lower, top = [0] if is_digit(q_range) else range(0, len(weights[0]), _DIGIT_BITS)
    columns = {place: [q[place : place + _DIGIT_BITS] for q in weights] for place in lower}
    columns[top] = list(weights) if zero else [q[top:].as_signed() for q in weights]
    zeros = {**dict.fromkeys(lower, 2), top: zero}
    ranges = {place: range(-2, 2) for place in lower}
    ranges[top] = range(q_range[0] >> top, (q_range[-1] >> top) + 1)

    offsets = {}
    if lower:
        p = Pipeline(m, 0)
        all_inputs = p.delay(adder_tree(p, inputs, "offset"), latency - 1, "offset_waiting")
        offsets = dict.fromkeys(lower, all_inputs.shift_left(1))

    parts = []
    for place, digits in columns.items():
        p, name = Pipeline(m, 0), f"digit{place // _DIGIT_BITS}"
        p.stage(name)
        rows = [
            _select(p, lane, digit, zeros[place], ranges[place], inputs[lane])
            for lane, digit in enumerate(digits)
        ]
        add = add_in_chains if len(rows).bit_count() == 1 else add_summands
        total = add(p, rows, f"{name}_sum")
        while p.latency < latency - 1:
            p.stage(f"{name}_waiting{p.latency}")
            total = total.delayed(p)
        p.stage(f"{name}_restored")
        parts.append(p.reg("sum", total.added_to(offsets.get(place, Const(0)))).shift_left(place))
    return parts


def _select(p: Pipeline, lane: int, code: Value, zero: int, q: range, x: Value) -> Summand:
    """Register `(code - zero) * x`, where that difference is in `q` and from -2 to 2."""
    odd = satisfies(code, lambda value: (value - zero) % 2 == 1)
    two = satisfies(code, lambda value: abs(value - zero) == 2)
    negative = satisfies(code, lambda value: value < zero)
    magnitude = Mux(odd, x, gated(two, x.shift_left(1)) if {-2, 2} & set(q) else 0)
    bits = len(magnitude)
    inverted = (magnitude ^ negative.replicate(bits))[:bits].as_signed()
    return Summand(p.reg(f"lane{lane}", inverted), p.reg(f"carry{lane}", negative))
