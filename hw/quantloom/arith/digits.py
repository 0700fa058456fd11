"""Dot products of small integers without DSPs."""

from collections import defaultdict
from collections.abc import Callable, Sequence

from amaranth import Cat, Const, Module, Mux, Value

from quantloom.arith.tree import Summand, add_in_chains, add_summands, adder_tree
from quantloom.lib.logic import gated, resize, satisfies
from quantloom.lib.pipeline import Pipeline

_DIGIT_BITS = 2
_LANES_A_STAGE = 8
"""In an ASIC. With the choice of each row, they take as long as a scaler's product."""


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
        p = Pipeline(m, 1)
        all_inputs = p.delay(adder_tree(p, inputs, "offset"), latency - 1, "offset_waiting")
        offsets = dict.fromkeys(lower, all_inputs.shift_left(1))

    parts = []
    for place, digits in columns.items():
        p, name = Pipeline(m, 1), f"digit{place // _DIGIT_BITS}"
        p.stage(name)
        rows = [
            _times_digit(digit, _less(zeros[place]), ranges[place], x).delayed(p, str(lane))
            for lane, (digit, x) in enumerate(zip(digits, inputs, strict=True))
        ]
        add = add_in_chains if len(rows).bit_count() == 1 else add_summands
        total = add(p, rows, f"{name}_sum")
        while p.latency < latency - 1:
            p.stage(f"{name}_waiting{p.latency}")
            total = total.delayed(p)
        p.stage(f"{name}_restored")
        parts.append(p.reg("sum", total.added_to(offsets.get(place, Const(0)))).shift_left(place))
    return parts


def dot_in_cells(
    p: Pipeline, factors: Sequence[tuple[Value, Value]], q_range: range, zero: int, name: str
) -> Value:
    """Return `sum(q * x)` for an ASIC, where a register is half as large as a full adder.

    One stage adds several lanes' rows for each of Booth's digits, which synthesis makes a
    carry-save tree with one carry chain. The next adds those sums.
    """
    columns: dict[int, list[Summand]] = defaultdict(list)
    for q, x in factors:
        if is_digit(q_range):
            columns[0].append(_times_digit(q, _less(zero), q_range, x))
            continue
        bits = Cat(0, resize(q, len(q) + 1))
        for place in range(0, len(q), _DIGIT_BITS):
            columns[place].append(_times_digit(bits[place : place + 3], _booth, range(-2, 3), x))

    p.stage(f"{name}_digits")
    parts, excess = [], 0
    for place, rows in columns.items():
        # With its sign inverted a row is unsigned, and needs no adders for copies of the sign.
        values = [Cat(row.value[:-1], ~row.value[-1]) for row in rows]
        excess += sum(1 << (place + len(value) - 1) for value in values)
        # Apart, since in one tree with the rows they would make it deeper.
        carries = [row.carry for row in rows if row.carry is not None]
        for first in range(0, len(values), _LANES_A_STAGE):
            some = _total(values[first : first + _LANES_A_STAGE])
            parts.append(p.reg(f"sum{place}_{first}", some).shift_left(place))
        parts.append(p.reg(f"carries{place}", _total(carries)).shift_left(place))
    p.stage(f"{name}_lanes")
    largest = len(factors) * max(-q_range[0], q_range[-1]) << (len(factors[0][1]) - 1)
    return p.reg("sum", _total(parts) - excess, range(-largest, largest + 1))


def _total(values: Sequence[Value]) -> Value:
    half = len(values) // 2
    return _total(values[:half]) + _total(values[half:]) if half else values[0]


def _less(zero: int) -> Callable[[int], int]:
    return lambda code: code - zero


def _booth(code: int) -> int:
    """The digit of two bits, with the bit below them."""
    return (code & 1) + (code >> 1 & 1) - 2 * (code >> 2)


def _times_digit(code: Value, digit: Callable[[int], int], digits: range, x: Value) -> Summand:
    """Return `digit(code) * x`, for digits from -2 to 2."""
    odd = satisfies(code, lambda value: digit(value) % 2 == 1)
    two = satisfies(code, lambda value: abs(digit(value)) == 2)
    negative = satisfies(code, lambda value: digit(value) < 0)
    magnitude = Mux(odd, x, gated(two, x.shift_left(1)) if {-2, 2} & set(digits) else 0)
    bits = len(magnitude)
    return Summand((magnitude ^ negative.replicate(bits))[:bits].as_signed(), negative)
