"""Small pieces of combinational logic that the datapaths share."""

from collections.abc import Callable, Iterable
from functools import reduce
from operator import or_
from typing import TYPE_CHECKING, Any

from amaranth import Cat, Const, Mux, Shape, Value
from amaranth.hdl import ValueLike
from amaranth.lib import data, stream

if TYPE_CHECKING:
    Struct = data.View[Any]
else:
    Struct = data.View


def resize(value: ValueLike, width: int) -> Value:
    """The low `width` bits of `value`, extended by its own signedness."""
    value = Value.cast(value)
    fill = value[-1] if value.shape().signed else Const(0, 1)
    parts: list[Value] = [value[:width], fill.replicate(max(0, width - len(value)))]
    return Cat(parts)


def pack(layout: data.StructLayout, **fields: ValueLike) -> Struct:
    """A struct made of expressions, one for each field."""
    parts = [
        resize(fields[name], Shape.cast(shape).width) for name, shape in layout.members.items()
    ]
    return data.View(layout, Cat(parts))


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
