"""Cells take turns at the rounders."""

from collections.abc import Sequence
from functools import reduce
from operator import or_

from amaranth import Cat, Module, Signal, Value

from quantloom.lib.logic import gated
from quantloom.lib.pipeline import Pipeline

_LUT_INPUTS = 4


def take_turns(
    m: Module, start: Value, queues: Sequence[Sequence[Value]]
) -> tuple[Pipeline, list[Value], Value]:
    """From `start` on, read the next value of each of `queues` every cycle.

    Returns the pipeline, each queue's value in its newest stage, and whether that is its last.
    """
    turns = len(queues[0])
    if turns == 1:
        return Pipeline(m, start), [queue[0] for queue in queues], start

    later_turns = Signal(turns - 1)
    turn = Cat(start, later_turns)
    m.d.sync += later_turns.eq(turn)
    busy = Signal(name="turns_busy")
    m.d.sync += busy.eq((start | busy) & ~turn[-1])
    p = Pipeline(m, start | busy)

    p.stage("turn")
    last = p.reg("last", turn[-1])
    parts = [
        _join(p, f"sum{rounder}", list(map(gated, turn, queue)), _LUT_INPUTS // 2)
        for rounder, queue in enumerate(queues)
    ]
    while len(parts[0]) > 1:
        p.stage(f"joined{p.latency}")
        last = p.reg("last", last)
        parts = [
            _join(p, f"sum{rounder}", values, _LUT_INPUTS) for rounder, values in enumerate(parts)
        ]
    return p, [values[0] for values in parts], last


def _join(p: Pipeline, name: str, values: Sequence[Value], count: int) -> list[Value]:
    """OR each `count` of the values, of which all but one are zero."""
    return [
        p.reg(f"{name}_{first}", reduce(or_, values[first : first + count]))
        for first in range(0, len(values), count)
    ]
