"""Floating-point operands, and the terms that their products make."""

from collections.abc import Sequence
from dataclasses import dataclass

from amaranth import Cat, Mux, Shape, Value
from amaranth.hdl import ValueLike
from amaranth.lib import data

from quantloom.arith.term import FINE_BITS, Term, TermShape
from quantloom.lib.logic import Struct, one_of, pack


@dataclass(frozen=True)
class FloatType:
    """A sign, an exponent and a fraction, as in IEEE 754."""

    exponent_bits: int
    fraction_bits: int
    has_infinity: bool = True
    """If not, the top exponent holds numbers too, and only all ones is NaN."""

    @property
    def bits(self) -> int:
        """The width of a word."""
        return 1 + self.exponent_bits + self.fraction_bits

    @property
    def bias(self) -> int:
        """The exponent field of 1.0."""
        return (1 << self.exponent_bits - 1) - 1

    @property
    def top_exponent(self) -> int:
        """The exponent field of the largest finite number."""
        return (1 << self.exponent_bits) - 1 - self.has_infinity

    def split(self, word: Value) -> tuple[Value, Value, Value]:
        """The sign, exponent and fraction in the low bits of `word`."""
        sign = self.bits - 1
        return word[sign], word[self.fraction_bits : sign], word[: self.fraction_bits]


FP32 = FloatType(8, 23)
FP16 = FloatType(5, 10)
BF16 = FloatType(8, 7)
E4M3 = FloatType(4, 3, has_infinity=False)
E5M2 = FloatType(5, 2)


class OperandShape:
    """One form for operands of any of `types`: +-significand * 2^(exponent - bias).

    A product takes four steps, each meant for one pipeline stage::

        a = p.reg("a", shape.unpack(word, selects))     # b likewise
        pair = p.reg("pair", shape.pair(a, b))
        x, y = shape.factors(pair)                      # register these
        term = shape.term(p.carry(pair), x * y)         # of `shape.product_shape`
    """

    def __init__(self, types: Sequence[FloatType]) -> None:
        self.types = tuple(types)
        self.significand_bits = 1 + max(kind.fraction_bits for kind in types)
        self._common_bias = max(kind.bias for kind in types)
        self.bias = self._common_bias + self.significand_bits - 1
        highest = max(kind.top_exponent + self._common_bias - kind.bias for kind in types)
        self.layout = data.StructLayout(
            {
                "negative": 1,
                "significand": self.significand_bits,
                "exponent": Shape.cast(range(highest + 1)),
                "zero": 1,
                "special": 1,
                "nan": 1,
            }
        )
        """`special` marks both infinity and NaN."""
        self.value_shape = TermShape(
            self.significand_bits, 1 - self.bias, highest - self.bias, self.bias
        )
        """The shape of one operand as a term."""
        self.product_shape = TermShape(
            2 * self.significand_bits,
            2 * self.value_shape.low,
            2 * self.value_shape.high,
            2 * self.bias,
            prescaled=True,
        )
        self.pair_layout = data.StructLayout(
            {
                "negative": 1,
                "exponent": self.product_shape.layout.members["exponent"],
                "nan": 1,
                "infinite": 1,
                "a": self.significand_bits,
                "b": self.significand_bits,
            }
        )

    def unpack(self, word: Value, selects: Sequence[ValueLike] = (1,)) -> Struct:
        """The operand in `word`, given one select for each type; zero if none is high."""
        fields = [self._fields(kind, word) for kind in self.types]
        chosen = {
            name: one_of(zip(selects, (each[name] for each in fields), strict=True))
            for name in fields[0]
        }
        return pack(self.layout, **chosen)

    def _fields(self, kind: FloatType, word: Value) -> dict[str, Value]:
        negative, exponent, fraction = kind.split(word)
        normal = exponent.any()
        special = exponent.all() if kind.has_infinity else Cat(fraction, exponent).all()
        padding = self.significand_bits - 1 - kind.fraction_bits
        # Subnormals share the exponent of the smallest normal numbers. A wider bias only puts
        # inverted copies of the top bit under it, so it needs no adder.
        widening = (~exponent[-1]).replicate(self._common_bias.bit_length() + 1 - len(exponent))
        return {
            "negative": negative,
            "significand": Cat(fraction, normal).shift_left(padding),
            "exponent": Cat(exponent[0] | ~normal, exponent[1:-1], widening, exponent[-1]),
            "zero": ~normal & ~fraction.any(),
            "special": special,
            "nan": special & fraction.any(),
        }

    def value(self, operand: Struct) -> Term:
        """The operand itself, as a term of `value_shape`."""
        return self.value_shape.term(
            operand.negative, operand.significand, operand.exponent, operand.nan, operand.special
        )

    def pair(self, a: Struct, b: Struct, nan: ValueLike = 0) -> Struct:
        """All of a product but the multiplication. `nan` makes it NaN regardless."""
        return pack(
            self.pair_layout,
            negative=a.negative ^ b.negative,
            exponent=a.exponent + b.exponent,
            nan=a.nan | b.nan | (a.special & b.zero) | (b.special & a.zero) | nan,
            infinite=a.special | b.special,
            a=a.significand,
            b=b.significand,
        )

    def factors(self, pair: Struct) -> tuple[Value, Value]:
        """The unsigned numbers to multiply, up to four bits wider than a significand.

        Hard multipliers have bits to spare, and shifting the factors takes fewer LUTs than shifting
        their product, so the product's fine shift is made here.
        """
        top = FINE_BITS - 1
        return (
            pair.a << pair.exponent[:top],
            Mux(pair.exponent[top], pair.b.shift_left(1 << top), pair.b),
        )

    def term(self, pair: Struct, product: Value) -> Term:
        """The term of `product_shape`, given the product of the pair's `factors`."""
        return self.product_shape.term(
            pair.negative, product, pair.exponent, pair.nan, pair.infinite
        )
