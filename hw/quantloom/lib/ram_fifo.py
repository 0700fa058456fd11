"""A FIFO in block RAM that is fast enough to feed logic."""

from typing import Any

from amaranth import Module, Shape, Signal
from amaranth.hdl import ShapeLike
from amaranth.lib import memory, stream
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from quantloom.lib.enables import only_when
from quantloom.lib.unit import Component

NO_COLLISION_LOGIC: dict[str, Any] = {"no_rw_check": 1}
"""For a RAM that never uses a word read while it is written. It saves a LUT for each bit."""


class RamFifo(Component):
    """Holds `depth` entries in its RAM, which `level` counts, and must not be overfilled.

    A block RAM takes most of a cycle to answer, so `o` comes from a register behind it.
    """

    LATENCY = 3
    """Cycles from `i.valid` to `o.valid`."""

    i: stream.Interface
    o: stream.Interface
    level: Signal

    def __init__(self, shape: ShapeLike, depth: int) -> None:
        self._width, self._depth = Shape.cast(shape).width, depth
        super().__init__(
            {
                "i": In(stream.Signature(shape, always_ready=True)),
                "o": Out(stream.Signature(shape)),
                "level": Out(exact_log2(depth) + 1),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        ram: Any = memory.Memory(
            shape=self._width, depth=self._depth, init=[], attrs=NO_COLLISION_LOGIC
        )
        m.submodules.ram = ram
        write, read = ram.write_port(), ram.read_port()
        written, taken = Signal(len(self.level)), Signal(len(self.level))
        fetched, oldest = Signal(), Signal(self._width, reset_less=True)
        moves = self.o.ready | ~self.o.valid
        m.d.comb += [
            write.en.eq(self.i.valid),
            write.addr.eq(written),
            write.data.eq(self.i.payload),
            read.en.eq(moves | ~fetched),
            read.addr.eq(taken),
            self.o.payload.eq(oldest),
            self.level.eq(written - taken),
        ]
        with m.If(self.i.valid):
            m.d.sync += written.eq(written + 1)
        with m.If(read.en):
            m.d.sync += fetched.eq(written != taken)
            with m.If(written != taken):
                m.d.sync += taken.eq(taken + 1)
        with m.If(moves):
            m.d.sync += [self.o.valid.eq(fetched), oldest.eq(read.data)]
        only_when(m, written != taken, read.data)
        only_when(m, fetched, oldest)
        return m
