"""Turns FP32 results into what is stored: FP32, F16, BF16, a byte, or Q8_0 blocks."""

from typing import Any

from amaranth import Cat, Const, Module, Mux, Signal, Value
from amaranth.lib import data, memory, stream
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from quantloom.arith.floats import BF16, FP16, FP32, FloatType
from quantloom.core.config import INPUT_BLOCK
from quantloom.lib.enables import only_when
from quantloom.lib.logic import gated, valid_only
from quantloom.lib.pipeline import Pipeline
from quantloom.lib.unit import Component
from quantloom.vector.operation import Store
from quantloom.vector.reducer import ELEMENT

PIECE = data.StructLayout({"data": 32, "size": 2, "last": 1})
"""2^size bytes to store, repeated to fill `data`."""

_SHORT = FloatType(FP32.exponent_bits, FP16.fraction_bits)
"""FP32's range with F16's precision."""
_LEVEL_BITS = 7
"""Of a Q8_0 level's magnitude."""


class Quantizer(Component):
    """Takes a result a cycle, and gives at most a piece a cycle. `store` must be steady.

    What lies below F16's normal range is zero, and `overflow` marks what lies above it. For Q8_0
    the results must be whole blocks.
    """

    store: Any
    i: stream.Interface
    o: stream.Interface
    overflow: Signal

    def __init__(self) -> None:
        super().__init__(
            {
                "store": In(Store),
                "i": In(valid_only(ELEMENT)),
                "o": Out(valid_only(PIECE)),
                "overflow": Out(1),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        wants = {each: Signal(name=each.name.lower(), reset_less=True) for each in Store}
        m.d.sync += [flag.eq(self.store == each) for each, flag in wants.items()]
        is_bf16, is_blocks = wants[Store.BF16], wants[Store.Q8_0]
        word, last = self.i.payload.value, self.i.payload.last
        p = Pipeline(m, self.i.valid & (wants[Store.F16] | is_bf16 | is_blocks))

        def rounds_up(kind: FloatType) -> Value:
            cut = FP32.fraction_bits - kind.fraction_bits
            return Value.cast(word[cut - 1] & (word[cut] | word[: cut - 1].any()))

        # BF16's last bit lies higher, so ones under it carry the increment there.
        p.stage("decided")
        up = p.reg("up", Mux(is_bf16, rounds_up(BF16), rounds_up(_SHORT)))
        under_bf16 = is_bf16.replicate(_SHORT.bits - BF16.bits)
        short = p.reg("short", word[-_SHORT.bits :] | under_bf16)

        p.stage("rounded")
        short = p.reg("short", Cat((short[:-1] + up)[:-1], short[-1]))
        ends = p.reg("last", p.carry(last))
        blocks, block_last, is_scale, levels, scale = self._quantize(
            m, p.valid & is_blocks, short, ends
        )

        source = Mux(is_blocks, scale, short)
        converts = Mux(is_blocks, blocks & is_scale, p.valid & wants[Store.F16])
        plain = p.valid & ~is_blocks
        negative, exponent, fraction = _SHORT.split(source)
        p = Pipeline(m, plain | blocks)
        p.stage("rebiased")
        smaller = Mux(is_blocks, FP32.bias - FP16.bias + _LEVEL_BITS, FP32.bias - FP16.bias)
        exponent = p.reg("exponent", exponent - smaller)
        fraction, negative = p.reg("fraction", fraction), p.reg("negative", negative)
        other = p.reg("other", Mux(is_blocks, levels, short[-BF16.bits :]))
        converts = p.reg("converts", converts)
        ends = p.reg("last", Mux(is_blocks, block_last, ends))

        p.stage("half")
        f16 = gated(exponent > 0, Cat(fraction, exponent[: FP16.exponent_bits], negative))
        half = p.reg("value", Mux(converts, f16, other))
        too_large = Mux(
            is_bf16, BF16.split(other)[1].all(), converts & (exponent > FP16.top_exponent)
        )
        too_large, ends = p.reg("too_large", too_large), p.reg("last", ends)

        is_word, is_byte = wants[Store.F32], wants[Store.LOW_BYTE]
        gives = p.valid | (self.i.valid & (is_word | is_byte))
        piece = Signal.like(self.o.payload, name="piece", reset_less=True)
        m.d.sync += [
            self.o.valid.eq(gives),
            piece.data.eq(
                Mux(is_word, word, Mux(is_byte, word[:8].replicate(4), half.replicate(2)))
            ),
            piece.size.eq(Cat(~is_word & ~is_byte, is_word)),
            piece.last.eq(Mux(is_word | is_byte, last, ends)),
            self.overflow.eq(p.valid & too_large),
        ]
        only_when(m, gives, piece)
        m.d.comb += self.o.payload.eq(piece)
        return m

    def _quantize(self, m: Module, valid: Value, short: Value, last: Value) -> tuple[Value, ...]:
        """Return a strobe for each two bytes of the blocks, and for those: whether they are the
        last, whether they are a scale, two levels, and the scale times 2^_LEVEL_BITS."""
        held: Any = memory.Memory(shape=_SHORT.bits, depth=INPUT_BLOCK, init=[])
        m.submodules.block = held
        write, read = held.write_port(), held.read_port(domain="comb")
        written, taken = (Signal(exact_log2(INPUT_BLOCK), name=n) for n in ("written", "taken"))
        absmax = Signal(_SHORT.bits - 1, reset_less=True)
        is_first, is_whole = Signal(init=1), Signal()
        ends_vector = Signal(reset_less=True)
        m.d.comb += [write.en.eq(valid), write.addr.eq(written), write.data.eq(short)]
        m.d.sync += is_whole.eq(valid & written.all())
        with m.If(valid):
            m.d.sync += [written.eq(written + 1), is_first.eq(written.all())]
            with m.If(written.all()):
                m.d.sync += ends_vector.eq(last)
            with m.If(is_first | (short[:-1] > absmax)):
                m.d.sync += absmax.eq(short[:-1])

        # A block leaves at full speed, so each place is read before the next block can reach it.
        leaving = is_whole | taken.any()
        m.d.comb += read.addr.eq(taken)
        with m.If(leaving):
            m.d.sync += taken.eq(taken + 1)
        # 128 / 127 is 1 + 2^-7, near enough that no level passes 127.
        scale = Signal.like(absmax, name="scale")
        with m.If(is_whole):
            m.d.sync += scale.eq(absmax + Cat(absmax[_LEVEL_BITS : FP16.fraction_bits], 1))

        p = Pipeline(m, leaving)
        p.stage("leaving")
        element = p.reg("element", read.data)
        tags = p.reg("tags", Cat(is_whole, taken[0], taken.all() & ends_vector))

        p.stage("apart")
        negative, exponent, fraction = _SHORT.split(element)
        apart = p.reg("exponents", (scale[FP16.fraction_bits :] - exponent)[: FP32.exponent_bits])
        significand = p.reg("significand", Cat(fraction, exponent.any()))
        negative, whole_scale = p.reg("negative", negative), p.reg("scale", scale)

        p.stage("aligned")
        dividend = significand.shift_left(_LEVEL_BITS + 1) >> apart[:4]
        remainder: Value = p.reg("remainder", gated(~apart[4:].any(), dividend))

        halves: Value = Cat()
        for place in reversed(range(_LEVEL_BITS + 1)):
            p.stage(f"divided{place}")
            divisor = Cat(p.carry(whole_scale)[: FP16.fraction_bits], 1)
            difference = remainder[place:] - divisor
            kept = Mux(difference[-1], remainder[place:], difference)[: len(divisor)]
            remainder = p.reg("remainder", Cat(remainder[:place], kept))
            halves = p.reg("halves", Cat(~difference[-1], halves))

        p.stage("level")
        sign = p.carry(negative)
        level = p.reg("value", ((Cat(halves[1:], 0) ^ sign.replicate(8)) + (halves[0] ^ sign))[:8])
        starts, pairs, ends = p.reg("tags", p.carry(tags))
        before = Signal.like(level, name="level_before")
        m.d.sync += before.eq(level)
        only_when(m, p.valid, before)
        positive = Cat(p.reg("scale", p.carry(whole_scale)), Const(0, 1))
        return p.valid & (starts | pairs), ends, starts, Cat(before, level), positive
