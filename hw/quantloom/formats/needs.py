"""Which bytes of a block each weight is made from."""

from functools import cache

from quantloom.formats.description import BlockFormat
from quantloom.formats.expressions import Number


@cache
def needed_bytes(format: BlockFormat) -> tuple[tuple[int, ...], ...]:
    """For each weight of a block, the offsets of its bytes, ascending."""
    needs = []
    for group in format.groups:
        shared = _bytes_of(group.sc, group.m, *group.d.parts, *group.dmin.parts)
        needs += [tuple(sorted(shared | _bytes_of(q))) for q in group.q]
    return tuple(needs)


def _bytes_of(*numbers: Number) -> set[int]:
    return {place // 8 for number in numbers for bit in number.sources() for place in bit}
