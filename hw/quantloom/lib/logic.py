# amaranth: UnusedElaboratable=no
"""Small pieces that the datapaths share."""

from collections.abc import Callable, Iterable, Sequence
from functools import reduce
from operator import or_
from typing import TYPE_CHECKING, Any

from amaranth import Cat, Const, Module, Mux, Shape, Signal, Value
from amaranth.hdl import ValueLike
from amaranth.lib import data, stream
from amaranth.lib.wiring import In, Out
from amaranth.utils import ceil_log2

from quantloom.lib.pipeline import Pipeline
from quantloom.lib.unit import Component

if TYPE_CHECKING:
    Struct = data.View[Any]
else:
    Struct = data.View


def resize(value: ValueLike, width: int) -> Value:
    """The low `width` bits of `value`, extended by its own signedness."""
    bits = Value.cast(value)
    if width <= len(bits):
        return bits[:width]
    fill = bits[-1] if bits.shape().signed else Const(0, 1)
    return Cat(bits, fill.replicate(width - len(bits)))


def pack(layout: data.StructLayout, **fields: ValueLike) -> Struct:
    """A struct made of expressions, one for each field. Those that `layout` lacks are dropped."""
    parts = [
        resize(fields[name], Shape.cast(shape).width) for name, shape in layout.members.items()
    ]
    return data.View(layout, Cat(parts))


def wire(m: Module, name: str, value: Value) -> Signal:
    """Name an expression. Unnamed, it would be written out again for each of its uses."""
    signal = Signal(value.shape(), name=name)
    m.d.comb += signal.eq(value)
    return signal


def gated(enable: ValueLike, value: ValueLike) -> Value:
    """`value`, or zero. Straight before a register, this becomes its reset pin and takes no LUT."""
    return Mux(enable, value, 0)


def one_of(choices: Iterable[tuple[ValueLike, ValueLike]]) -> Value:
    """The value whose select is high, of (select, value) pairs with at most one such; else zero."""
    return reduce(or_, (gated(select, value) for select, value in choices))


def satisfies(value: Value, predicate: Callable[[int], bool]) -> Value:
    """Whether `predicate` holds for a narrow value: a truth table, so never a carry chain."""
    codes = range(1 << len(value))
    table = sum(predicate(Const(code, value.shape()).value) << code for code in codes)
    return (Const(table, len(codes)) >> value.as_unsigned())[0]


def valid_only(layout: data.Layout) -> stream.Signature:
    """The signature of a stream that cannot be stalled."""
    return stream.Signature(layout, always_ready=True)


def select(index: Value, options: Sequence[Value]) -> Value:
    """`options[index]`, as a tree of multiplexers."""
    for level in range(ceil_log2(len(options))):
        pairs = [options[start : start + 2] for start in range(0, len(options), 2)]
        options = [Mux(index[level], pair[-1], pair[0]) for pair in pairs]
    return options[0]


class Staged(Component):
    """A pipeline that is built when it is made, so that its stages give its latency.

    Subclasses add their logic to `m` and their stages to `p`, between the valid-only `i` and `o`.
    """

    i: stream.Interface
    o: stream.Interface

    def __init__(self, takes: data.Layout, gives: data.Layout) -> None:
        super().__init__({"i": In(valid_only(takes)), "o": Out(valid_only(gives))})
        self.m = Module()
        self.p = Pipeline(self.m, self.i.valid)

    @property
    def latency(self) -> int:
        """Cycles from `i` to `o`."""
        return self.p.latency

    def elaborate(self, platform: object) -> Module:
        return self.m
