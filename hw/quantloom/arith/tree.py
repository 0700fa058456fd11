"""Pipelined addition: across lanes with a tree, and across cycles with a running sum."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from amaranth import Cat, Const, Module, Mux, Shape, Signal, Value

from quantloom.lib.logic import resize, wire
from quantloom.lib.pipeline import Pipeline


class Summand(NamedTuple):
    """The number `value + carry`.

    Negating is inverting and adding one. Each adder has a free carry input, so the one waits here
    until an adder takes it.
    """

    value: Value
    carry: Value | None = None

    def added_to(self, other: Value) -> Value:
        """`other + value + carry`, as one carry chain."""
        if self.carry is None:
            return other + self.value
        shape = (other + self.value).shape()
        a, b = resize(other, shape.width), resize(self.value, shape.width)
        bits = (Cat(Const(1, 1), a) + Cat(self.carry, b))[1 : shape.width + 1]
        return bits.as_signed() if shape.signed else bits

    def delayed(self, p: Pipeline, suffix: str = "") -> "Summand":
        """A copy in the newest stage's registers."""
        carry = None if self.carry is None else p.reg(f"carry{suffix}", self.carry)
        return Summand(p.reg(f"value{suffix}", self.value), carry)


def add_summands(p: Pipeline, summands: Sequence[Summand], name: str = "sum") -> Summand:
    """Add values of the newest stage in pairs, opening one stage for each level."""
    level = 0
    while len(summands) > 1:
        level += 1
        p.stage(f"{name}{level}")
        pairs = [summands[start : start + 2] for start in range(0, len(summands), 2)]
        summands = [_add_pair(pair).delayed(p, str(index)) for index, pair in enumerate(pairs)]
    return summands[0]


def _add_pair(pair: Sequence[Summand]) -> Summand:
    if len(pair) == 1:
        return pair[0]
    first, second = sorted(pair, key=lambda summand: summand.carry is None)
    return Summand(first.added_to(second.value), second.carry)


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
    updated = wire(m, f"updated_{name}", update(partial))
    # Clearing after a sum uses the registers' reset pins; clearing before one would take LUTs.
    m.d.sync += partial.eq(Mux(valid & last, 0, Mux(valid, updated, partial)))
    with m.If(valid & last):
        m.d.sync += total.eq(updated)
    return total
