"""Turns a group's integer dot product into a term, by its scales."""

from collections.abc import Sequence
from dataclasses import dataclass

from amaranth import Cat, Const, Module, Signal, Value, signed
from amaranth.lib.wiring import In, Out

from quantloom.arith.floats import FP16, OperandShape
from quantloom.arith.term import CHUNK, FINE_BITS, Term, TermShape
from quantloom.formats import GROUP, BlockFormat
from quantloom.lib.logic import Struct, gated
from quantloom.lib.pipeline import Pipeline
from quantloom.lib.unit import Component

INPUT_SCALE = OperandShape([FP16])

_DSP_BITS = 18
_LUT_PRODUCT_BITS = 2
"""A factor this narrow is cheaper as an adder than as a DSP."""
_LARGEST_INPUT_SUM = GROUP * 128


@dataclass(frozen=True)
class Bounds:
    """The largest magnitudes in `scale * integer * dot`, and the terms that result."""

    significand: int
    integer: int
    dot: int
    shape: TermShape

    @classmethod
    def of_weights(cls, formats: Sequence[BlockFormat], bias: int) -> "Bounds":
        """Bounds of `2^k * d * sc * sum(q * qx)`, as terms with that bias."""
        ranges = [each.ranges for each in formats]
        return cls(
            max(r.d_significand[-1] for r in ranges),
            max(_reach(r.sc) for r in ranges),
            max(_reach(r.q) for r in ranges) * _LARGEST_INPUT_SUM,
            _term_shape(
                max(r.d_significand[-1] * _reach(r.sc_q) for r in ranges),
                [f.ranges.d_exponent[end] + f.k for f in formats for end in (0, -1)],
                bias,
            ),
        )

    @classmethod
    def of_minimums(cls, formats: Sequence[BlockFormat], bias: int) -> "Bounds":
        """Bounds of `dmin * m * sum(qx)`, as terms with that bias."""
        ranges = [each.ranges for each in formats]
        return cls(
            max(r.dmin_significand[-1] for r in ranges),
            max(_reach(r.m) for r in ranges),
            _LARGEST_INPUT_SUM,
            _term_shape(
                max(r.dmin_significand[-1] * _reach(r.m) for r in ranges),
                [r.dmin_exponent[end] for r in ranges for end in (0, -1)],
                bias,
            ),
        )


def _reach(values: range) -> int:
    return max(-values[0], values[-1])


def _term_shape(largest_weight: int, exponents: list[int], bias: int) -> TermShape:
    dx = INPUT_SCALE.value_shape
    largest = largest_weight * _LARGEST_INPUT_SUM * ((1 << dx.bits) - 1)
    low, high = min(exponents) + dx.low, max(exponents) + dx.high
    return TermShape(max(1, largest.bit_length()), low, high, bias, prescaled=True)


class Scaler(Component):
    """`LATENCY` cycles after `dot`, `term` is `+-significand * 2^exponent * integer * dot * dx`.

    The other factors come `lead` cycles before `dot`. The term is zero unless `enable`, which must
    be steady meanwhile.
    """

    LATENCY = 5

    enable: Signal
    negative: Signal
    significand: Signal
    exponent: Signal
    integer: Signal
    dot: Signal
    dx: Signal
    finite: Signal
    term: Term

    def __init__(self, bounds: Bounds, lead: int) -> None:
        self._bounds, self._lead = bounds, lead
        dx = INPUT_SCALE.value_shape
        exponents = range(min(-1, bounds.shape.low - dx.low), bounds.shape.high - dx.high + 1)
        super().__init__(
            {
                "enable": In(1),
                "negative": In(1),
                "significand": In(max(1, bounds.significand.bit_length())),
                "exponent": In(exponents),
                "integer": In(signed(bounds.integer.bit_length() + 1)),
                "dot": In(signed(bounds.dot.bit_length() + 1)),
                "dx": In(FP16.bits),
                "finite": In(1),
                "term": Out(bounds.shape.layout),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        bounds = self._bounds
        p = Pipeline(m, 0)

        while p.latency < self._lead - 2:
            p.stage(f"waiting{p.latency}")

        p.stage("unpacked")
        dx: Struct = p.reg("dx", INPUT_SCALE.unpack(p.carry(self.dx)))
        field = bounds.shape.layout.members["exponent"]
        rebias = bounds.shape.bias - INPUT_SCALE.bias
        exponent = p.reg("exponent", p.carry(self.exponent) + rebias, field)

        p.stage("summed")
        exponent = p.reg("exponent", exponent + dx.exponent, field)
        negative = p.reg("negative", p.carry(self.negative) ^ dx.negative)
        nan = p.reg("nan", ~p.carry(self.finite) | dx.special)
        unshifted = p.reg("dx", dx.significand)

        # The fine shift takes the spare width of a DSP's input, and a third of the product's LUTs.
        p.stage("magnitudes")
        shifted = p.reg("dx", unshifted << exponent[:FINE_BITS])
        signed_integer = p.carry(self.integer)
        integer = p.reg("integer", _magnitude(signed_integer))
        dot = p.reg("dot", _magnitude(self.dot))
        negative = p.reg("negative", negative ^ signed_integer[-1] ^ self.dot[-1])

        # Paired so that three of the four factors fit one DSP input each.
        p.stage("pair_parts")
        weight_parts = _multiply(p, "weight", p.carry(self.significand), integer)
        input_parts = _multiply(p, "input", shifted, dot)

        p.stage("pairs")
        weight_bits = max(1, (bounds.significand * bounds.integer).bit_length())
        input_bits = (bounds.dot * ((1 << len(unshifted)) - 1)).bit_length() + CHUNK - 1
        weight = p.reg("weight", _add_parts(weight_parts), weight_bits)
        scaled_input = p.reg("input", _add_parts(input_parts), input_bits)

        p.stage("product_parts")
        parts = _multiply(p, "product", weight, scaled_input)

        p.stage("product")
        term = bounds.shape.term(
            p.carry(negative), _add_parts(parts), p.carry(exponent), p.carry(nan)
        )
        m.d.comb += self.term.eq(p.reg("term", gated(self.enable, term)))
        return m


def _magnitude(number: Value) -> Value:
    """One carry chain, where `abs` would add a multiplexer. The lowest value never occurs."""
    negative = number[-1]
    return ((number[:-1] ^ negative.replicate(len(number) - 1)) + negative)[:-1]


def _multiply(p: Pipeline, name: str, a: Value, b: Value) -> list[tuple[int, Value]]:
    """Register the partial products of unsigned numbers, each with its place."""
    parts: list[tuple[int, Value]] = []
    for a_start in range(0, len(a), _DSP_BITS):
        for b_start in range(0, len(b), _DSP_BITS):
            pieces = a[a_start : a_start + _DSP_BITS], b[b_start : b_start + _DSP_BITS]
            narrow, wide = sorted(pieces, key=len)
            if len(narrow) > _LUT_PRODUCT_BITS:
                product = p.product(f"{name}{len(parts)}", narrow, wide)
            else:
                rows = [(bit, gated(narrow[bit], wide)) for bit in range(len(narrow))]
                product = p.reg(f"{name}{len(parts)}", _add_parts(rows))
            parts.append((a_start + b_start, product))
    return parts


def _add_parts(parts: list[tuple[int, Value]]) -> Value:
    if not parts:
        return Const(0, 1)
    (_, total), *others = sorted(parts, key=lambda part: part[0])
    for place, part in others:
        total = Cat(total[:place], total[place:] + part)
    return total
