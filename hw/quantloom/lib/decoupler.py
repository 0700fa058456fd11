"""Parts a stream's two ends, so that they may lie far apart on a chip."""

from amaranth import Module, Mux, Shape, Signal
from amaranth.hdl import ShapeLike
from amaranth.lib import stream
from amaranth.lib.wiring import In, Out

from quantloom.lib.enables import only_when
from quantloom.lib.unit import Component


class Decoupler(Component):
    """Holds two beats in turn, and passes one a cycle. `o.ready` reaches three flip-flops."""

    i: stream.Interface
    o: stream.Interface

    def __init__(self, shape: ShapeLike) -> None:
        self._width = Shape.cast(shape).width
        super().__init__({"i": In(stream.Signature(shape)), "o": Out(stream.Signature(shape))})

    def elaborate(self, platform: object) -> Module:
        m = Module()
        places = [Signal(self._width, name=f"place{n}", reset_less=True) for n in range(2)]
        to_write, to_read, is_full = Signal(), Signal(), Signal()
        comes, goes = self.i.valid & ~is_full, self.o.valid & self.o.ready
        for number, place in enumerate(places):
            with m.If(~is_full & (to_write == number)):
                m.d.sync += place.eq(self.i.payload)
        only_when(m, self.i.valid, *places)
        m.d.sync += [
            to_write.eq(to_write ^ comes),
            to_read.eq(to_read ^ goes),
            self.o.valid.eq(comes | is_full | (self.o.valid & ~goes)),
            is_full.eq(self.o.valid & ~goes & (comes | is_full)),
        ]
        m.d.comb += [self.i.ready.eq(~is_full), self.o.payload.eq(Mux(to_read, *places[::-1]))]
        return m
