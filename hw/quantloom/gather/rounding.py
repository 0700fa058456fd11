"""The exact difference of a weight's two terms, rounded once to nearest even."""

from amaranth import Cat, Const, Module, Mux, Value
from amaranth.utils import ceil_log2

from quantloom.decode.config import signed_shape
from quantloom.formats.expressions import hull
from quantloom.gather.config import FLOATS, GatherConfig
from quantloom.gather.operands import Operands, spans
from quantloom.lib.logic import gated, wire
from quantloom.lib.pipeline import Pipeline

_FINE_LEVELS = 3
"""Of the shift to the leading one, which takes two stages."""


class Rounding:
    """Adds stages to `p` after those of `terms`. `value` is logic behind the newest."""

    def __init__(self, m: Module, p: Pipeline, config: GatherConfig, terms: Operands) -> None:
        self._m, self._p = m, p
        self._exponent_bits, self._fraction_bits = FLOATS[config.answer]
        self._bias = (1 << self._exponent_bits - 1) - 1
        scaled = [spans(format)[0] for format in config.formats]
        self._pairs = [spans(format) for format in config.formats if format.has_minimum]
        every = [*scaled, *(offset for _, offset in self._pairs)]
        self._exponents = hull(*(span.exponents for span in every))
        self._bits = max(span.bits for span in every)

        negative, size, exponent, floor = (self._subtract if self._pairs else self._pass)(terms)
        self.value = self._round(terms.finite, negative, size, exponent, floor)

    def _pass(self, terms: Operands) -> tuple[Value, Value, Value, Value]:
        p, scaled = self._p, terms.scaled
        exponent = p.reg("exponent", scaled.exponent)
        negative = p.reg("negative", scaled.negative)
        return (
            negative,
            scaled.size[: self._bits],
            exponent,
            self._floor(scaled.exponent, self._bits),
        )

    def _subtract(self, terms: Operands) -> tuple[Value, Value, Value, Value]:
        """The term with the larger exponent `leads`, and is shifted onto the other's scale."""
        p, a, b, shape = self._p, terms.scaled, terms.offset, signed_shape(self._exponents)
        reach = max(
            max(x.exponents[-1] - y.exponents[0], y.exponents[-1] - x.exponents[0])
            for x, y in self._pairs
        )
        paired_bits = max(span.bits for pair in self._pairs for span in pair)
        # From so far below, a term only decides a tie, and does that as well from here.
        most = min(reach, paired_bits + self._fraction_bits + 3)
        width = max(self._bits, paired_bits + most)

        b_leads = wire(self._m, "b_leads", terms.has_minimum & (b.exponent > a.exponent))
        apart = gated(
            terms.has_minimum, Mux(b_leads, b.exponent - a.exponent, a.exponent - b.exponent)
        )
        apart = wire(self._m, "apart", apart[: max(1, reach.bit_length())])
        shift = p.reg(
            "shift", Mux(apart > most, most, apart) if most < reach else apart, range(most + 1)
        )
        excess = p.reg(
            "excess", gated(apart > most, apart - most) if most < reach else 0, len(apart)
        )
        low = p.reg("low", Mux(terms.has_minimum & ~b_leads, b.exponent, a.exponent), shape)
        signs = p.reg("signs", Cat(a.negative, ~b.negative))
        b_leads = p.reg("b_leads", b_leads)

        p.stage("aligned")
        leading = wire(self._m, "leading", Mux(b_leads, b.size, a.size)[: self._bits])
        x = p.reg("x", leading << shift, width)
        y = p.reg("y", Mux(b_leads, a.size, b.size), paired_bits)
        signs = p.reg("signs", Mux(b_leads, signs[::-1], signs))
        exponent = p.reg("exponent", low + gated(leading.any(), excess), shape)

        p.stage("summed")
        differ = wire(self._m, "differ", signs[0] ^ signs[1])
        total = wire(
            self._m, "total", (x + (y ^ differ.replicate(width + 1)) + differ)[: width + 1]
        )
        borrows = differ & total[-1]
        size = p.reg("size", Mux(borrows, (y - x[: len(y)])[: len(y)], total))
        # As in IEEE 754, a sum of zero is negative only if both of its terms are.
        cancels = differ & (x == y)
        negative = p.reg("negative", (signs[0] ^ borrows) & ~cancels)
        return negative, size, p.reg("exponent", exponent), self._floor(exponent, width + 1)

    def _floor(self, exponent: Value, bits: int) -> Value:
        """Register a one at the place of the least normal number, where the shift must stop.

        The window grows to reach that place, or else until all of the size lies below the guard.
        """
        least, precision = 1 - self._bias, self._fraction_bits + 1
        above = min(max(0, least - (self._exponents[0] + bits - 1)), precision + 1)
        width = max(bits + above, precision + 1)
        places = [least - place for place in range(width)]
        ones = [exponent == at if at in self._exponents else 0 for at in places[:-1]]
        top = exponent <= places[-1] if self._exponents[0] <= places[-1] else 0
        return self._p.reg("floor", Cat(*ones, top))

    def _round(
        self, finite: Value, negative: Value, size: Value, exponent: Value, floor: Value
    ) -> Value:
        p, precision = self._p, self._fraction_bits + 1
        width = len(floor)
        p.stage("counted")
        _, zeros = self._leading_zeros("zeros", floor | size)
        zeros, word = p.reg("zeros", zeros), p.reg("word", size, width)

        p.stage("coarse")
        levels = list(reversed(range(len(zeros))))
        moved, sticky = self._shift(word, Const(0, 1), zeros, levels[:-_FINE_LEVELS])
        word, sticky = p.reg("word", moved), p.reg("sticky", sticky)
        biased = p.reg("biased", p.carry(exponent) + (width - 1 + self._bias) - zeros)

        p.stage("fine")
        moved, sticky = self._shift(word, sticky, p.carry(zeros), levels[-_FINE_LEVELS:])
        kept, sticky = p.reg("kept", moved[-precision - 1 :]), p.reg("sticky", sticky)
        special = (1 << self._exponent_bits) - 1
        too_large = p.reg("too_large", biased >= special)
        biased = p.reg("biased", biased, self._exponent_bits)
        negative, finite = p.reg("negative", p.carry(negative)), p.reg("finite", p.carry(finite))

        guard, fraction, is_normal = kept[0], kept[1:-1], kept[-1]
        rounded = Cat(fraction, gated(is_normal, biased)) + (guard & (sticky | fraction[0]))
        infinity = special << self._fraction_bits
        number = Cat(Mux(is_normal & too_large, infinity, rounded[:-1]), negative)
        return Mux(finite, number, infinity | 1 << self._fraction_bits - 1)

    def _shift(
        self, word: Value, sticky: Value, by: Value, levels: list[int]
    ) -> tuple[Value, Value]:
        """Bits that the shorter shifts cannot bring up to the guard matter only as `sticky`."""
        for level in levels:
            moved = Mux(by[level], word.shift_left(1 << level)[: len(word)], word)
            moved = wire(self._m, f"moved{level}", moved)
            dropped = max(0, len(moved) - (self._fraction_bits + 1 + (1 << level)))
            word, sticky = moved[dropped:], sticky | moved[:dropped].any()
        return word, sticky

    def _leading_zeros(self, name: str, word: Value) -> tuple[Value, Value]:
        """Return whether there is a one, and if so the zeros above it."""
        if len(word) == 1:
            return word, Const(0, 0)
        half = 1 << ceil_log2(len(word)) - 1
        in_high, high = self._leading_zeros(f"{name}h", word[-half:])
        in_low, low = self._leading_zeros(f"{name}l", word[:-half])
        count = Cat(Mux(in_high, high, low)[: len(high)], ~in_high)
        return wire(self._m, f"{name}_any", in_high | in_low), wire(self._m, name, count)
