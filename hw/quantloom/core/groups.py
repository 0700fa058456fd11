"""The terms of one group of 16 block weights."""

from collections.abc import Sequence
from functools import reduce
from operator import add

from amaranth import Cat, Module, Mux, Signal, Value, signed
from amaranth.lib import data
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from quantloom.arith.digits import dot_by_digits
from quantloom.arith.tree import adder_tree
from quantloom.core.buffer import SCALE_BITS
from quantloom.core.scaling import Bounds, Scaler
from quantloom.decode import DecoderConfig
from quantloom.formats import GROUP
from quantloom.lib.logic import Struct
from quantloom.lib.pipeline import Pipeline
from quantloom.lib.unit import Component

FLOAT_FACTOR_BITS = 15
"""Holds a float's significand with its share of the fine shift."""
_DOT_STAGES = 2 + exact_log2(GROUP)
"""The products, a copy of them, and their tree."""


def term_bounds(decoder: DecoderConfig, bias: int) -> list[Bounds]:
    """Return the bounds of a group's terms: the scaled weights, then any minimum."""
    kinds = [Bounds.of_weights, *([Bounds.of_minimums] if decoder.has_minimum else [])]
    return [bounds(decoder.formats, bias) for bounds in kinds]


class GroupTerms(Component):
    """`LATENCY` cycles after `weights`, `x` and `dx`, `terms` add up to their dot product.

    The terms' exponents have that `bias`, and they are zero unless `enable`. The first
    `multipliers` lanes have one, which must be all or at most half; the others only add. While
    `lend`, the first `lent` multiply `lent_factors`, and give `lent_products` three cycles later.
    """

    LATENCY = 1 + _DOT_STAGES + Scaler.LATENCY

    enable: Signal
    weights: Struct
    x: Struct
    dx: Signal
    lend: Signal
    lent_factors: Struct
    lent_products: Struct

    def __init__(self, decoder: DecoderConfig, bias: int, multipliers: int, lent: int) -> None:
        self._decoder = decoder
        self._multipliers = multipliers
        self.lent = lent
        self._scalers = [Scaler(bounds, _DOT_STAGES) for bounds in term_bounds(decoder, bias)]
        layouts = {f"term{n}": s.term.shape() for n, s in enumerate(self._scalers)}
        super().__init__(
            {
                "enable": In(1),
                "weights": In(decoder.group_layout),
                "x": In(data.ArrayLayout(signed(8), GROUP)),
                "dx": In(SCALE_BITS),
                "lend": In(1),
                "lent_factors": In(data.ArrayLayout(data.ArrayLayout(FLOAT_FACTOR_BITS, 2), lent)),
                "lent_products": Out(data.ArrayLayout(2 * FLOAT_FACTOR_BITS, lent)),
                **{name: Out(layout) for name, layout in layouts.items()},
            }
        )
        self.terms: list[Struct] = [getattr(self, name) for name in layouts]

    def elaborate(self, platform: object) -> Module:
        m = Module()
        p = Pipeline(m, 0)
        weights = self.weights

        p.stage("factors")
        factors = []
        for lane in range(self._multipliers):
            q, x = weights.q[lane], self.x[lane]
            if lane < self.lent:
                a, b = self.lent_factors[lane]
                q, x = Mux(self.lend, a, q), Mux(self.lend, b, x)
            factors.append((p.reg(f"q{lane}", q), p.reg(f"x{lane}", x)))
        scale = p.reg("scale", _scale(weights.d, weights.d.negative, weights.k, weights.sc))
        minimum = p.reg("minimum", _scale(weights.dmin, ~weights.dmin.negative, 0, weights.m))
        finite, dx = p.reg("finite", weights.finite), p.reg("dx", self.dx)

        parts = [("scale", scale, self._dot(m, p, factors))]

        p.stage("scaling")
        if self._decoder.has_minimum:
            inputs = Pipeline(m, 0)
            total = adder_tree(inputs, [self.x[lane] for lane in range(GROUP)], "inputs")
            while inputs.latency < p.latency:
                inputs.stage(f"inputs{inputs.latency + 1}")
            parts.append(("minimum", minimum, inputs.carry(total)))
        for (name, factor, dot), scaler, term in zip(parts, self._scalers, self.terms, strict=True):
            m.submodules[name] = scaler
            m.d.comb += [
                scaler.enable.eq(self.enable),
                scaler.negative.eq(factor.negative),
                scaler.significand.eq(factor.significand),
                scaler.exponent.eq(factor.exponent),
                scaler.integer.eq(factor.integer),
                scaler.dot.eq(dot),
                scaler.dx.eq(dx),
                scaler.finite.eq(finite),
                term.eq(scaler.term),
            ]
        return m

    def _dot(self, m: Module, p: Pipeline, factors: Sequence[tuple[Value, Value]]) -> Value:
        """`sum(q * x)` of all lanes, given the registered factors of those that multiply."""
        q, x = self.weights.q, self.x
        sums = []
        if factors:
            products = p.multiply(factors)
            m.d.comb += [self.lent_products[n].eq(products[n]) for n in range(self.lent)]
            bits = len(q[0]) + len(x[0])
            total = adder_tree(p, [product[:bits].as_signed() for product in products], "dot")
            if len(factors) == GROUP:
                return total
            sums.append(p.delay(total, _DOT_STAGES, "waiting"))
        while p.latency < _DOT_STAGES:
            p.stage(f"waiting{p.latency + 1}")
        others = [(q[lane], x[lane]) for lane in range(len(factors), GROUP)]
        sums += dot_by_digits(m, others, self._decoder.ranges.q, _DOT_STAGES)
        p.stage("dot")
        return p.reg("value", reduce(add, sums), self._scalers[0].dot.shape())


def _scale(d: Struct, negative: Value, k: Value | int, integer: Value) -> Struct:
    fields = {
        "negative": negative,
        "significand": d.significand,
        "exponent": d.exponent + k,
        "integer": integer,
    }
    layout = data.StructLayout({name: value.shape() for name, value in fields.items()})
    return data.View(layout, Cat(fields.values()))
