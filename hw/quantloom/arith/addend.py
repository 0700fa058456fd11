# amaranth: UnusedElaboratable=no
"""Adds any FP32 number to an exact sum, so that rounding the total once is correct.

A fixed point as wide as FP32's range is not needed. An addend far above the sum is the result
itself, and so is any addend to a sum of zero. Of one far below the sum, only its sign counts.
"""

from dataclasses import replace
from typing import NamedTuple

from amaranth import Cat, Module, Value

from quantloom.arith.align import Aligner
from quantloom.arith.floats import FP32, OperandShape
from quantloom.arith.term import EVENTS, SumShape
from quantloom.arith.tree import Summand
from quantloom.lib.logic import Struct, pack, resize
from quantloom.lib.pipeline import Pipeline

_OPERAND = OperandShape([FP32])
_REACH = 1 + FP32.fraction_bits + 1
"""How far beyond either end of a sum the addend's bits can change the rounded result."""
_CARRY_BITS = 64
"""The part of the total that one stage adds."""


class Total(NamedTuple):
    """Registers of the newest stage."""

    shape: SumShape
    exact: Struct
    is_addend: Value
    """Unless `exact` has an infinity, the result is the addend, and `exact.value` means nothing."""


def add_addend(m: Module, p: Pipeline, shape: SumShape, sums: Struct) -> Total:
    """Add `sums.addend` to `sums.real`, of `shape`. `p` must be able to carry `sums`."""
    window = range(shape.low - _REACH, shape.high + _REACH)
    term_shape = replace(_OPERAND.value_shape, window=window)
    total_shape = SumShape(window.start - 1, window.stop + 1)

    p.stage("addend_unpacked")
    addend = p.reg("operand", _OPERAND.unpack(p.carry(sums).addend))

    p.stage("addend_scaled")
    finite = term_shape.term(addend.negative, addend.significand, addend.exponent)
    m.submodules.addend = aligner = Aligner(term_shape.prescaled_shape)
    m.d.comb += aligner.term.eq(p.reg("term", term_shape.prescale(finite)))
    m.d.comb += [aligner.valid.eq(p.valid), aligner.needed.eq(1)]
    for name in Aligner.STAGES:
        p.stage(f"addend_{name}")
    products_zero = p.reg("zero", p.carry(sums).real.value == 0)

    p.stage("addend_placed")
    real, addend, strays = p.carry(sums).real, p.carry(addend), aligner.events
    too_large = strays.positive_infinity | strays.negative_infinity
    is_addend = p.reg("is_addend", too_large | (strays.inexact & products_zero))
    special = pack(
        EVENTS,
        positive_infinity=addend.nan | (addend.special & ~addend.negative),
        negative_infinity=addend.nan | (addend.special & addend.negative),
        inexact=0,
    )
    events = p.reg("events", Value.cast(real.events) | Value.cast(special))
    width = total_shape.high - total_shape.low + 1
    # Half a step stands for all that was cut, which is as good for rounding.
    sticky = strays.inexact ^ aligner.negative
    left = p.reg("addend", resize(Cat(sticky, aligner.value).as_signed(), width))
    right = p.reg("sum", resize(real.value.shift_left(shape.low - total_shape.low), width))
    carry: Value = p.reg("carry", aligner.negative)

    parts: list[Value] = []
    for start in range(0, width, _CARRY_BITS):
        p.stage(f"addend_added{len(parts)}")
        a, b = (p.carry(side)[start : start + _CARRY_BITS] for side in (left, right))
        part = p.reg("part", Summand(a, carry).added_to(b))
        parts = [*(p.reg(f"done{n}", done) for n, done in enumerate(parts)), part[:-1]]
        carry = part[-1]
    exact = pack(total_shape.layout, value=Cat(parts), events=p.reg("events", p.carry(events)))
    return Total(total_shape, exact, p.reg("is_addend", p.carry(is_addend)))
