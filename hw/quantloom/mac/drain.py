"""Cells take turns at the rounders."""

from collections.abc import Sequence

from amaranth import Module, Mux, Signal, Value
from amaranth.utils import ceil_log2

from ..pipeline import Pipeline
from .logic import select

_INDEX_BITS_A_STAGE = 2


def take_turns(
    m: Module, start: Value, options: Sequence[Sequence[Value]]
) -> tuple[Pipeline, list[Value], Value]:
    """From `start` on, read one of each rounder's `options` a cycle.

    Returns the pipeline, each rounder's choice in its newest stage, and whether it is the last.
    """
    turns = len(options[0])
    if turns == 1:
        return Pipeline(m, start), [each[0] for each in options], start

    turn = Signal(range(turns))
    busy, last = Signal(name="turn_busy"), Signal(name="turn_last")
    active = start | busy
    m.d.comb += last.eq(turn == turns - 1)
    m.d.sync += busy.eq(active & ~last)
    with m.If(active):
        m.d.sync += turn.eq(Mux(last, 0, turn + 1))

    p = Pipeline(m, active)
    width = 1 << _INDEX_BITS_A_STAGE
    for low in range(0, ceil_log2(turns), _INDEX_BITS_A_STAGE):
        p.stage(f"turn{low // _INDEX_BITS_A_STAGE}")
        index = p.carry(turn)[low:]
        options = [
            [
                p.reg(f"sum{rounder}_{first}", select(index, each[first : first + width]))
                for first in range(0, len(each), width)
            ]
            for rounder, each in enumerate(options)
        ]
    return p, [each[0] for each in options], p.reg("last", p.carry(last))
