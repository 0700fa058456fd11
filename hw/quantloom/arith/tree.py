"""Pipelined addition: across lanes with a tree, and across cycles with a running sum."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from amaranth import Cat, Const, Module, Mux, Shape, Signal, Value
from amaranth.utils import exact_log2

from quantloom.lib.logic import resize, wire
from quantloom.lib.pipeline import Pipeline

_ADDERS_A_CHAIN = 4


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


def add_in_halves(
    p: Pipeline, late: Pipeline, summands: Sequence[Summand], needed: Sequence[Value], bits: int
) -> tuple[Summand, Value]:
    """Add the low `bits` of signed summands in `p`, and the rest a cycle later, in `late`.

    `needed` has each summand's condition, as a pipeline takes it.
    """
    lows = [Summand(resize(each.value, bits), each.carry) for each in summands]
    late.stage("high0")
    highs: list[Value] = []
    for n, summand in enumerate(summands):
        with late.needed_if(needed[n]):
            highs.append(late.reg(str(n), summand.value.shift_right(bits)))
    while len(lows) > 1:
        p.stage(f"low{late.latency}")
        late.stage(f"high{late.latency}")
        firsts = range(0, len(lows), 2)
        needed, sums = [Cat(needed[n : n + 2]).any() for n in firsts], []
        for n, condition in zip(firsts, needed, strict=True):
            with p.needed_if(condition):
                sums.append(_add_pair(lows[n : n + 2]).delayed(p, str(n)))
        lows = [Summand(each.value[:bits], each.carry) for each in sums]
        pairs = [
            [Summand(highs[n], low.value[bits:]), *map(Summand, highs[n + 1 : n + 2])]
            for n, low in zip(firsts, sums, strict=True)
        ]
        highs = []
        for n, pair in enumerate(pairs):
            with late.needed_if(needed[n]):
                highs.append(late.reg(str(n), _add_pair(pair).value))
    return lows[0], highs[0]


def _add_pair(pair: Sequence[Summand]) -> Summand:
    if len(pair) == 1:
        return pair[0]
    first, second = sorted(pair, key=lambda summand: summand.carry is None)
    return Summand(first.added_to(second.value), second.carry)


def add_in_chains(p: Pipeline, summands: Sequence[Summand], name: str) -> Summand:
    """Do as `add_summands` does, for a power of two of signed values of one width, with carries.

    An FPGA spends cells on starting each carry chain, so several adders share one. The cell between
    two gets a carry on both inputs: it gives the lower sum's top bit, and the upper one its carry.
    That needs unsigned numbers, so each has its sign inverted until the end.
    """
    values: list[Value] = [Cat(each.value[:-1], ~each.value[-1]) for each in summands]
    carries = [Const(0, 1) if each.carry is None else each.carry for each in summands]
    for level in range(1, exact_log2(len(values)) + 1):
        p.stage(f"{name}{level}")
        count, size, sums = len(values) // 2, len(values[0]) + 1, []
        for first in range(0, count, _ADDERS_A_CHAIN):
            own = range(first, min(first + _ADDERS_A_CHAIN, count))
            a, b = (Cat(Cat(carries[n], values[2 * n + side]) for n in own) for side in (0, 1))
            chain = p.reg(str(first), (a + b)[1:])
            sums += [chain.word_select(n, size) for n in range(len(own))]
        values = sums
        carries = [p.reg(f"carry{n}", carry) for n, carry in enumerate(carries[count:])]
    return Summand(Cat(values[0][:-1], ~values[0][-1]).as_signed(), carries[0])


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
