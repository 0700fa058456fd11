"""An SPI master for an SD card, which a CPU can keep busy: one access moves a whole word."""

from amaranth import Cat, Module, Mux, Signal
from amaranth.lib.wiring import In, Out

from quantloom.lib.logic import gated, select
from quantloom.lib.unit import Unit

_CRC16 = 0x1021


class CardReader(Unit):
    """A Wishbone slave of three words. An access that moves bits is answered when they have moved.

    0: a write sets the half period less one in bits 0 to 7 and the select in bit 8, and clears the
    CRC-16 of the bits received, which a read gives. 1: a write sends a byte, and a read gives the
    byte that came meanwhile. 2: a read receives four bytes, the first lowest.
    """

    name = "card_reader"

    strobe: Signal
    we: Signal
    address: Signal
    written: Signal
    answer: Signal
    ack: Signal
    sck: Signal
    mosi: Signal
    miso: Signal
    cs_n: Signal

    def __init__(self) -> None:
        bus = {"strobe": In(1), "we": In(1), "address": In(2), "written": In(9)}
        card = {"sck": Out(1), "mosi": Out(1, init=1), "miso": In(1), "cs_n": Out(1, init=1)}
        super().__init__({**bus, "answer": Out(32), "ack": Out(1), **card})

    def elaborate(self, platform: object) -> Module:
        m = Module()
        half_period, waited, unsent = Signal(8), Signal(8), Signal(7)
        received, crc, bits = Signal(32), Signal(16), Signal(range(33))
        in_order = Cat(received.word_select(n, 8) for n in reversed(range(4)))
        m.d.comb += self.answer.eq(select(self.address, [crc, received[:8], in_order]))
        m.d.sync += [
            self.ack.eq(0),
            waited.eq(gated(bits.any() & (waited != half_period), waited + 1)),
        ]

        with m.If(bits.any() & (waited == half_period)):
            m.d.sync += self.sck.eq(~self.sck)
            # The card changes its bit after the falling edge, so this is the latest safe moment.
            with m.If(self.sck):
                m.d.sync += [
                    received.eq(Cat(self.miso, received)),
                    crc.eq(crc << 1 ^ gated(crc[-1] ^ self.miso, _CRC16)),
                    Cat(unsent, self.mosi).eq(Cat(1, unsent)),
                    bits.eq(bits - 1),
                    self.ack.eq(bits == 1),
                ]
        with m.Elif(~bits.any() & self.strobe & ~self.ack):
            with m.If(self.address[1] | (self.address[0] & self.we)):
                m.d.sync += Cat(unsent, self.mosi).eq(Mux(self.we, self.written[:8], 0xFF))
                m.d.sync += bits.eq(Mux(self.we, 8, 32))
            with m.Else():
                m.d.sync += self.ack.eq(1)
                with m.If(self.we):
                    m.d.sync += [
                        half_period.eq(self.written),
                        self.cs_n.eq(~self.written[8]),
                        crc.eq(0),
                    ]
        return m

    def fingerprint(self) -> str | None:
        return self.name
