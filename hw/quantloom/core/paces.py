"""How many weights of each format a step takes, and how they become the step's two terms.

A group's integer dot product is cheap, and scaling it is not. So a core has at most two scalers,
however wide its steps are, and groups that share their scales are added up first.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Literal, NamedTuple

from quantloom.arith.floats import FP16, OperandShape
from quantloom.arith.term import WINDOW_HIGH, WINDOW_LOW
from quantloom.decode.steps import turns
from quantloom.formats import GROUP, BlockFormat
from quantloom.formats.description import Group
from quantloom.formats.expressions import Constant, Number
from quantloom.formats.scales import Scale

INPUT_SCALE = OperandShape([FP16])
LARGEST_INPUT_SUM = GROUP * 128

NARROW = {32: range(-4, 4), 64: range(-1, 3)}
"""The values of `q` that steps of these widths take, beyond the core's full lanes."""

_ONE: Number = Constant(1)
_MOST_WEIGHED = 63
"""A larger integer scale for each group would cost more in adders than a narrower step does."""


class Part(NamedTuple):
    """One slot's `dot` of weights and inputs, or its sum of `inputs` alone."""

    kind: Literal["dot", "inputs"]
    slot: int


@dataclass(frozen=True)
class TermSpec:
    """`scale * 2^k * integer * sum(factor * part)`, times the scale of the first part's inputs."""

    scale: Scale
    k: int
    integer: Number
    parts: tuple[tuple[Part, Number], ...]


def terms_of(format: BlockFormat, groups: Sequence[Group]) -> list[TermSpec] | None:
    """Return at most two terms that are worth exactly those of the groups, if there are such."""
    slots = range(len(groups))

    def term(kind: Literal["dot", "inputs"], own: range) -> TermSpec | None:
        chosen = [groups[slot] for slot in own]
        scales = [group.d if kind == "dot" else -group.dmin for group in chosen]
        integers = [group.sc if kind == "dot" else group.m for group in chosen]
        integer, factors = integers[0], [_ONE] * len(own)
        if len(own) > 1 and (len(set(scales)) > 1 or not _stays_in_window(format)):
            return None
        if len(set(integers)) > 1:
            bounds = [each.bounds() for each in integers]
            if not format.has_minimum or any(b[0] < 0 or b[-1] > _MOST_WEIGHED for b in bounds):
                return None
            integer, factors = _ONE, integers
        parts = tuple(zip((Part(kind, slot) for slot in own), factors, strict=True))
        return TermSpec(scales[0], format.k if kind == "dot" else 0, integer, parts)

    # Only two neighbouring groups share their inputs' scale.
    ways = [[term("dot", slots[:2]), term("dot", slots[2:])]] if len(slots) > 2 else []
    if format.has_minimum:
        ways = [] if ways else [[term("dot", slots), term("inputs", slots)]]
    elif not ways:
        ways = [[term("dot", slots)], [term("dot", slots[n : n + 1]) for n in slots]]
    return next(([each for each in way if each] for way in ways if all(way)), None)


def reach(values: range) -> int:
    """Return the largest magnitude."""
    return max(-values[0], values[-1])


@cache
def _stays_in_window(format: BlockFormat) -> bool:
    """The window cuts each group's term alone, so only terms that it never cuts may be added."""
    r, dx = format.ranges, INPUT_SCALE.value_shape
    kinds = [(r.d_significand[-1] * reach(r.sc_q), r.d_exponent, format.k)]
    kinds += [(r.dmin_significand[-1] * reach(r.m), r.dmin_exponent, 0)] * format.has_minimum
    inputs = 2 * LARGEST_INPUT_SUM * ((1 << dx.bits) - 1)
    return all(
        exponents[0] + k + dx.low >= WINDOW_LOW
        and (weight * inputs).bit_length() + exponents[-1] + k + dx.high <= WINDOW_HIGH
        for weight, exponents, k in kinds
    )


@cache
def takes_width(format: BlockFormat, width: int, lanes: int) -> bool:
    """Say whether a core with so many full lanes can take `width` weights of the format a step."""
    q, count, groups = format.ranges.q, width // GROUP, format.groups
    if format.weights % width or (width > lanes and not {q[0], q[-1]} <= set(NARROW[width])):
        return False
    return all(terms_of(format, groups[n : n + count]) for n in range(0, len(groups), count))


@cache
def width_of(format: BlockFormat, lanes: int, narrow_lanes: int, bus_bytes: int) -> int:
    """Return the weights of a step: `lanes`, or more if the bus brings more and they are narrow."""

    def steps(width: int) -> int:
        return len(turns(format, width, lanes))

    width = lanes if lanes == GROUP or takes_width(format, lanes, lanes) else GROUP
    for wider in NARROW:
        outrun = steps(width) * bus_bytes > format.bytes
        if width < wider <= narrow_lanes and outrun and takes_width(format, wider, lanes):
            width = min(width, wider, key=steps)
    return width
