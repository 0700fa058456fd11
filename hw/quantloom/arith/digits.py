"""Dot products of small integers that take adders and no multiplier."""

from collections.abc import Sequence

from amaranth import Cat, Module, Mux, Value

from quantloom.arith.tree import Summand, add_summands, adder_tree
from quantloom.lib.logic import gated, resize
from quantloom.lib.pipeline import Pipeline

_DIGIT_BITS = 2


def is_digit(q: range) -> bool:
    """Say whether every `q` is within +-2, which a lane reaches by selecting and negating."""
    return q[0] >= -2 and q[-1] <= 2


def dot_by_digits(
    m: Module, factors: Sequence[tuple[Value, Value]], q_range: range, latency: int
) -> list[Value]:
    """Return values that add up to `sum(q * x)` after `latency`, at least two more than a tree's.

    Each `q` is cut into digits of two bits. Taking 2 from all but the top one leaves -2 to 1, so
    that a bit of `digit * x` is one LUT. That 2 comes back once for all the lanes, as `2 * sum(x)`.
    """
    weights, inputs = zip(*factors, strict=True)
    *lower, top = [0] if is_digit(q_range) else range(0, len(weights[0]), _DIGIT_BITS)
    columns = {
        place: [Cat(q[place], ~q[place + 1]).as_signed() for q in weights] for place in lower
    }
    columns[top] = [q[top:].as_signed() for q in weights]

    offsets = {}
    if lower:
        p = Pipeline(m, 0)
        total = p.delay(adder_tree(p, inputs, "offset"), latency - 1, "offset_waiting")
        offsets = dict.fromkeys(lower, total.shift_left(1))

    parts = []
    for place, digits in columns.items():
        p, name = Pipeline(m, 0), f"digit{place // _DIGIT_BITS}"
        p.stage(name)
        rows = [_select(p, lane, digit, inputs[lane]) for lane, digit in enumerate(digits)]
        total = p.delay(add_summands(p, rows, f"{name}_sum").value, latency - 1, f"{name}_waiting")
        p.stage(f"{name}_restored")
        parts.append(
            p.reg("sum", total + offsets[place] if place in offsets else total).shift_left(place)
        )
    return parts


def _select(p: Pipeline, lane: int, q: Value, x: Value) -> Summand:
    """Register `q * x` for a `q` from -2 to 2."""
    odd, two, negative = resize(q, 3)
    magnitude = Mux(odd, x, gated(two, x.shift_left(1)))
    inverted = (magnitude ^ negative.replicate(len(magnitude)))[: len(magnitude)].as_signed()
    if lane == 0:  # The tree has one adder fewer than lanes, so one carry has no other way in.
        return Summand(p.reg("lane0", inverted + negative))
    return Summand(p.reg(f"lane{lane}", inverted), p.reg(f"carry{lane}", negative))
