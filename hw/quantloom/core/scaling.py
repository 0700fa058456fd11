"""Turns a group's integer dot product into a term, by its scales."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from amaranth import Cat, Const, Module, Signal, Value, signed
from amaranth.lib.wiring import In, Out

from quantloom.arith.floats import FP16
from quantloom.arith.term import FINE_BITS, Term, TermShape
from quantloom.core.terms import INPUT_SCALE, LARGEST_INPUT_SUM, Part, TermSpec, absmax
from quantloom.formats import BlockFormat
from quantloom.lib.asic import is_asic
from quantloom.lib.dsp import Dsp, dsp_of
from quantloom.lib.logic import Struct, gated
from quantloom.lib.pipeline import Pipeline
from quantloom.lib.unit import Component

_LUT_PRODUCT_BITS = 2
"""A factor this narrow is cheaper as an adder than as a DSP."""
_ROWS_A_STAGE = 13
"""Of a product in an ASIC: five full adders deep."""


@dataclass(frozen=True)
class Bounds:
    """The largest magnitudes in `scale * integer * dot`, and the terms that result."""

    significand: int
    integer: int
    dot: int
    shape: TermShape

    @classmethod
    def of(cls, terms: Sequence[tuple[BlockFormat, TermSpec]], bias: int) -> "Bounds":
        """Bounds of all these, as terms with that bias."""
        dx = INPUT_SCALE.value_shape
        factors = {
            (
                term.scale.significand.bounds()[-1],
                absmax(term.integer.bounds()),
                sum(f.bounds()[-1] * largest_part(format.ranges.q, part) for part, f in term.parts),
            )
            for format, term in terms
        }
        largest = max(map(math.prod, factors)) * ((1 << dx.bits) - 1)
        exponents = [t.scale.exponent.bounds()[end] + t.k for _, t in terms for end in (0, -1)]
        low, high = min(exponents) + dx.low, max(exponents) + dx.high
        significand, integer, dot = map(max, zip(*factors, strict=True))
        shape = TermShape(max(1, largest.bit_length()), low, high, bias, prescaled=True)
        return cls(significand, integer, dot, shape)


def largest_part(q: range, part: Part) -> int:
    """Return the largest magnitude of a slot's sum, for weights in that range."""
    return LARGEST_INPUT_SUM * (absmax(q) if part.kind == "dot" else 1)


class Scaler(Component):
    """`LATENCY` cycles after `dot`, `term` is `+-significand * 2^exponent * integer * dot * dx`.

    The other factors come `lead` cycles before `dot`, with `valid`. The term is zero unless
    `enable`, which must be steady meanwhile. `needed` is as a `Pipeline` takes it.
    """

    LATENCY = 5

    valid: Signal
    needed: Signal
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
        self._bounds, self._lead, self.shape = bounds, lead, bounds.shape
        dx = INPUT_SCALE.value_shape
        exponents = range(min(-1, bounds.shape.low - dx.low), bounds.shape.high - dx.high + 1)
        super().__init__(
            {
                "valid": In(1),
                "needed": In(1),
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
        bounds, for_asic = self._bounds, is_asic(platform)
        p = Pipeline(m, self.valid, self.needed)
        multiply = _multiply_in_cells if for_asic else partial(_multiply, dsp_of(platform))

        # All that can be is ready a stage early. A plain copy of it can then lie beside its DSP.
        while p.latency < self._lead - 3:
            p.stage(f"waiting{p.latency}")

        p.stage("unpacked")
        dx: Struct = p.reg("dx", INPUT_SCALE.unpack(p.carry(self.dx)))
        field = bounds.shape.layout.members["exponent"]
        rebias = bounds.shape.bias - INPUT_SCALE.bias
        exponent = p.reg("exponent", p.carry(self.exponent) + rebias, field)
        signed_integer = p.carry(self.integer)
        integer = p.reg("integer", _magnitude(signed_integer))
        negative = p.reg("negative", p.carry(self.negative) ^ signed_integer[-1])

        p.stage("summed")
        exponent = p.reg("exponent", exponent + dx.exponent, field)
        negative = p.reg("negative", negative ^ dx.negative)
        nan = p.reg("nan", ~p.carry(self.finite) | dx.special)
        unshifted = p.reg("dx", dx.significand)

        # The fine shift takes the spare width of a DSP's input, and a third of the product's LUTs.
        # In an ASIC that width would be rows of adders, so there the product is shifted.
        # The factors are paired so that three of the four fit one DSP input each.
        p.stage("shifted")
        shifted = p.reg("dx", unshifted if for_asic else unshifted << exponent[:FINE_BITS])
        weight_parts = multiply(p, "weight", p.carry(self.significand), p.carry(integer))

        p.stage("magnitudes")
        weight_bits = max(1, (bounds.significand * bounds.integer).bit_length())
        weight = p.reg("weight", _add_parts(weight_parts), weight_bits)
        dot = p.reg("dot", _magnitude(self.dot))
        negative = p.reg("negative", p.carry(negative) ^ self.dot[-1])

        p.stage("input_parts")
        input_parts = multiply(p, "input", p.carry(shifted), dot)

        p.stage("input")
        input_bits = (bounds.dot * ((1 << len(unshifted)) - 1)).bit_length()
        input_bits += len(shifted) - len(unshifted)
        scaled_input = p.reg("input", _add_parts(input_parts), input_bits)

        p.stage("product_parts")
        parts = multiply(p, "product", p.carry(weight), scaled_input)

        # Only for clock gating: a float's term overtakes these stages, and must meet a zero.
        p.valid |= ~self.enable
        p.stage("product")
        sign, power, is_nan = map(p.carry, (negative, exponent, nan))
        if for_asic:
            product = _add_parts(parts)[: bounds.shape.bits] << power[:FINE_BITS]
            term = bounds.shape.term(sign, product, power, is_nan)
            m.d.comb += self.term.eq(p.reg("term", gated(self.enable, term)))
        else:
            # The DSPs' registers get plain copies, and their sum is made on the way out.
            product = _add_parts([(at, p.reg(f"part{at}", part)) for at, part in parts])
            sign, power = p.reg("negative", sign), p.reg("exponent", power)
            term = bounds.shape.term(sign, product, power, p.reg("nan", is_nan))
            m.d.comb += self.term.eq(gated(self.enable, term))
        return m


def _magnitude(number: Value) -> Value:
    """One carry chain, where `abs` would add a multiplexer. The lowest value never occurs."""
    negative = number[-1]
    return ((number[:-1] ^ negative.replicate(len(number) - 1)) + negative)[:-1]


def _multiply(dsp: Dsp, p: Pipeline, name: str, a: Value, b: Value) -> list[tuple[int, Value]]:
    """Register the partial products of unsigned numbers, each with its place."""
    parts: list[tuple[int, Value]] = []
    taken: set[tuple[int, int]] = set()

    def for_dsp(factor: Value, bits: slice) -> Value:
        """The second DSP that takes the same bits gets a register of its own."""
        is_taken = (id(factor), bits.start) in taken
        taken.add((id(factor), bits.start))
        return (p.twin(factor) if is_taken else factor)[bits]

    for of_a, of_b in dsp.pieces(len(a), len(b)):
        narrow, wide = sorted((a[of_a], b[of_b]), key=len)
        if len(narrow) > _LUT_PRODUCT_BITS:
            product = p.product(f"{name}{len(parts)}", for_dsp(a, of_a), for_dsp(b, of_b))
        else:
            rows = [(bit, gated(narrow[bit], wide)) for bit in range(len(narrow))]
            product = p.reg(f"{name}{len(parts)}", _add_parts(rows))
        parts.append((of_a.start + of_b.start, product))
    return parts


def _multiply_in_cells(p: Pipeline, name: str, a: Value, b: Value) -> list[tuple[int, Value]]:
    """The same for an ASIC, where only the narrower factor's bits make a product slow."""
    narrow, wide = sorted((a, b), key=len)
    if not len(narrow):
        return []
    rows = math.ceil(len(narrow) / math.ceil(len(narrow) / _ROWS_A_STAGE))
    starts = range(0, len(narrow), rows)
    return [(at, p.reg(f"{name}{at}", narrow[at : at + rows] * wide)) for at in starts]


def _add_parts(parts: list[tuple[int, Value]]) -> Value:
    if not parts:
        return Const(0, 1)
    (_, total), *others = sorted(parts, key=lambda part: part[0])
    for place, part in others:
        total = Cat(total[:place], total[place:] + part)
    return total
