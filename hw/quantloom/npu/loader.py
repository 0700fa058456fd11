"""Reads 32-bit words from memory, for the vector unit and the sequencer."""

from amaranth import Cat, Module, Mux, ResetInserter, Signal
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from quantloom.bus import axi
from quantloom.bus.strided_reader import StridedReader
from quantloom.lib.decoupler import Decoupler
from quantloom.lib.enables import only_when
from quantloom.lib.logic import select
from quantloom.lib.unit import Component
from quantloom.npu.instructions import SKIP_BITS
from quantloom.npu.program_sequencer import WORD
from quantloom.vector.operation import COUNT_BITS


class Loader(Component):
    """Reads `count` words from an `address` that is a multiple of four, one load at a time.

    It gives the first, drops `skip`, and so on. The task must be steady from the cycle before
    `start.valid` rises. The other ports are its reader's.
    """

    start: stream.Interface
    halt: Signal
    bus: axi.Bus
    o: stream.Interface
    busy: Signal
    error: Signal

    def __init__(self, master: axi.Master) -> None:
        self._master = master
        task = data.StructLayout(
            {"address": master.addr_bits, "count": COUNT_BITS, "skip": SKIP_BITS}
        )
        super().__init__(
            {
                "start": In(stream.Signature(task)),
                "halt": In(1),
                "bus": Out(axi.read_signature(master.addr_bits, 8 * master.bus_bytes)),
                "o": Out(stream.Signature(WORD)),
                "busy": Out(1),
                "error": Out(1),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        task, slots = self.start.payload, self._master.bus_bytes // 4
        slot_bits = exact_log2(slots)
        m.submodules.reader = reader = StridedReader(self._master, COUNT_BITS + 1 - slot_bits)
        wiring.connect(m, reader.bus, wiring.flipped(self.bus))

        first_slot = task.address[2 : 2 + slot_bits]
        slot = Signal(slot_bits, reset_less=True)
        left = Signal(COUNT_BITS + 1, reset_less=True)  # negative on the last word
        skip = Signal(SKIP_BITS, reset_less=True)
        to_drop = Signal(SKIP_BITS + 1, reset_less=True)  # negative on a word to give
        active = Signal()
        words = Decoupler(WORD)
        m.submodules.words = ResetInserter(self.halt)(words)
        wiring.connect(m, words.o, wiring.flipped(self.o))
        numbers = [reader.o.payload.word_select(n, 32) for n in range(slots)]
        moves = words.i.ready
        m.d.comb += [
            reader.start.payload.address.eq(task.address[2 + slot_bits :]),
            reader.start.payload.words.eq((task.count + (first_slot + slots - 1))[slot_bits:]),
            reader.start.valid.eq(self.start.valid & ~active),
            self.start.ready.eq(reader.start.ready & ~active),
            reader.o.ready.eq(moves & (slot.all() | left[-1])),
            reader.halt.eq(self.halt),
            words.i.valid.eq(reader.o.valid & to_drop[-1]),
            words.i.payload.eq(Cat(select(slot, numbers), left[-1])),
            self.busy.eq(reader.busy),
            self.error.eq(reader.error),
        ]
        with m.If(~active):
            m.d.sync += [slot.eq(first_slot), left.eq(task.count - 2)]
            m.d.sync += [skip.eq(task.skip), to_drop.eq(-1)]
            m.d.sync += active.eq(self.start.valid & self.start.ready)
        with m.Elif(moves & reader.o.valid):
            m.d.sync += [slot.eq(slot + 1), left.eq(left - 1), active.eq(~left[-1])]
            m.d.sync += to_drop.eq(Mux(to_drop[-1], skip, to_drop) - 1)
        only_when(m, self.start.valid | active, slot, left, skip, to_drop)
        with m.If(self.halt):
            m.d.sync += active.eq(0)
        return m
