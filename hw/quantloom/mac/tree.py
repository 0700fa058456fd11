"""Pipelined addition: across lanes with a tree, and across cycles with a running sum."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from amaranth import Cat, Const, Module, Mux, Shape, Signal, Value

from ..pipeline import Pipeline
from .logic import resize


class Summand(NamedTuple):
    """The number `value + carry`.

    Negating is inverting and adding one. Each adder has a free carry input, so the one waits here
    until an adder takes it.
    """

    value: Value
    carry: Value | None = None


def add_with_carry(a: Value, b: Value, carry: Value | None) -> Value:
    """`a + b + carry`, as one carry chain."""
    if carry is None:
        return a + b
    shape = (a + b).shape()
    total = Cat(Const(1, 1), resize(a, shape.width)) + Cat(carry, resize(b, shape.width))
    bits = total[1 : shape.width + 1]
    return bits.as_signed() if shape.signed else bits


def add_summands(p: Pipeline, summands: Sequence[Summand], name: str = "sum") -> Summand:
    """Add values of the newest stage in pairs, opening one stage for each level."""
    level = 0
    while len(summands) > 1:
        level += 1
        p.stage(f"{name}{level}")
        pairs = [summands[start : start + 2] for start in range(0, len(summands), 2)]
        summands = [_add_pair(p, index, pair) for index, pair in enumerate(pairs)]
    return summands[0]


def _add_pair(p: Pipeline, index: int, pair: Sequence[Summand]) -> Summand:
    carries = [summand.carry for summand in pair if summand.carry is not None]
    value = pair[0].value
    if len(pair) > 1:
        value = add_with_carry(value, pair[1].value, carries.pop() if carries else None)
    carry = p.reg(f"carry{index}", carries[0]) if carries else None
    return Summand(p.reg(f"value{index}", value), carry)


def adder_tree(p: Pipeline, values: Sequence[Value], name: str = "sum") -> Value:
    """Add values of the newest stage, in ceil(log2(len(values))) further stages."""
    return add_summands(p, [Summand(value) for value in values], name).value


def fold(
    m: Module, name: str, shape: Shape, update: Callable[[Value], Value], valid: Value, last: Value
) -> Signal:
    """Apply `update` to a register on each valid beat, starting from zero.

    The total shows one cycle after the `last` beat, and stays until the next total.
    """
    partial = Signal(shape, name=f"partial_{name}")
    total = Signal(shape, name=f"total_{name}", reset_less=True)
    updated = update(partial)
    # Clearing after a sum uses the registers' reset pins; clearing before one would take LUTs.
    m.d.sync += partial.eq(Mux(valid & last, 0, Mux(valid, updated, partial)))
    with m.If(valid & last):
        m.d.sync += total.eq(updated)
    return total
