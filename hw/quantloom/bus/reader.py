"""Reads a job's inputs, then its weights, from memory."""

from amaranth import Module, Mux, ResetInserter, Signal, Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from quantloom.bus import axi
from quantloom.core.config import CoreConfig
from quantloom.core.planner import job_layout, plan_layout
from quantloom.lib.logic import valid_only
from quantloom.lib.ram_fifo import RamFifo
from quantloom.lib.unit import Component

BURST = 16
"""The most words in a burst. Bursts end on multiples of it, so none crosses 4 KiB."""
WORDS_AHEAD = 256
"""The most words asked for and not yet used; about that many cycles of latency are hidden."""


def read_layout(master: axi.Master, core: CoreConfig) -> data.StructLayout:
    """Return what to read for a job. Addresses count words."""
    word_bits = exact_log2(core.bus_bytes)
    address = master.word_address_bits
    return data.StructLayout(
        {
            "inputs": address,
            "input_stride": address,
            "input_words": exact_log2(core.buffer_bytes) - word_bits + 1,
            "vectors": job_layout(core)["vectors"].width,
            "weights": address,
            "weight_words": plan_layout(core)["bytes"].width - word_bits + 1,
        }
    )


class Reader(Component):
    """Gives a job's words in the order in which the core takes them.

    It asks only for what its FIFO can hold, so it never stalls the bus. While `halt` it starts no
    burst and drops every word. `busy` stays high while a burst is open or still to come.
    """

    start: stream.Interface
    halt: Signal
    bus: axi.Bus
    o: stream.Interface
    busy: Signal
    error: Signal

    def __init__(self, master: axi.Master, core: CoreConfig) -> None:
        self._master = master
        self._one_vector = core.vectors == 1
        super().__init__(
            {
                "start": In(valid_only(read_layout(master, core))),
                "halt": In(1),
                "bus": Out(axi.read_signature(master.addr_bits, 8 * core.bus_bytes)),
                "o": Out(stream.Signature(8 * core.bus_bytes)),
                "busy": Out(1),
                "error": Out(1),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        bus = self.bus
        task = Signal.like(self.start.payload, reset_less=True)
        address = Signal.like(task.weights, name="address", reset_less=True)
        left = Signal(max(len(task.weight_words), len(task.input_words)), reset_less=True)
        length = Signal(range(BURST + 1), reset_less=True)
        to_boundary = Signal.like(length)
        on_weights = Signal(reset_less=True)
        much_left = Signal(reset_less=True)
        none_left = Signal(reset_less=True)
        m.d.sync += [
            to_boundary.eq(BURST - address[: exact_log2(BURST)]),
            much_left.eq(left[exact_log2(BURST) :].any()),
            none_left.eq(left == 0),
        ]
        requested = bus.arvalid & bus.arready
        has_room = self._buffer(m, Mux(requested, length, 0))

        with m.FSM() as fsm:
            with m.State("idle"):
                m.d.sync += [task.eq(self.start.payload), on_weights.eq(0)]
                with m.If(self.start.valid):
                    m.next = "next run"
            with m.State("next run"):
                with m.If(task.vectors != 0):
                    m.d.sync += [address.eq(task.inputs), left.eq(task.input_words)]
                    m.d.sync += task.vectors.eq(task.vectors - 1)
                    if not self._one_vector:
                        m.d.sync += task.inputs.eq(task.inputs + task.input_stride)
                with m.Else():
                    m.d.sync += [address.eq(task.weights), left.eq(task.weight_words)]
                    m.d.sync += on_weights.eq(1)
                m.next = "measure"
            with m.State("measure"):
                m.next = "decide"
            with m.State("decide"):
                few = left[: exact_log2(BURST)]
                m.d.sync += length.eq(Mux(much_left | (few > to_boundary), to_boundary, few))
                with m.If(self.halt | (none_left & on_weights)):
                    m.next = "idle"
                with m.Elif(none_left):
                    m.next = "next run"
                with m.Elif(has_room):
                    m.next = "request"
            with m.State("request"):
                m.d.comb += bus.arvalid.eq(1)
                with m.If(bus.arready):
                    m.d.sync += [address.eq(address + length), left.eq(left - length)]
                    m.next = "measure"

        open_bursts = Signal(range(WORDS_AHEAD + 1))
        closed = bus.rvalid & bus.rlast
        with m.If(requested != closed):
            m.d.sync += open_bursts.eq(open_bursts + Mux(requested, 1, -1))
        m.d.sync += [
            self.error.eq(bus.rvalid & axi.failed(bus.rresp)),
            self.busy.eq(self.start.valid | ~fsm.ongoing("idle") | open_bursts.any()),
        ]
        m.d.comb += [
            *self._master.burst_attributes(bus, "ar"),
            bus.araddr.eq(address.shift_left(exact_log2(self._master.bus_bytes))),
            bus.arlen.eq((length - 1)[: exact_log2(BURST)]),
            bus.rready.eq(1),
        ]
        return m

    def _buffer(self, m: Module, claimed: Value) -> Signal:
        """Add the FIFO, and return whether it has room for one more burst."""
        words = RamFifo(len(self.o.payload), WORDS_AHEAD)
        m.submodules.words = ResetInserter(self.halt)(words)
        m.d.comb += [words.i.valid.eq(self.bus.rvalid), words.i.payload.eq(self.bus.rdata)]
        wiring.connect(m, words.o, wiring.flipped(self.o))
        ahead = Signal(range(WORDS_AHEAD + 1))
        used, has_room = Signal(), Signal()
        m.d.sync += [
            used.eq(self.o.valid & self.o.ready & ~self.halt),
            ahead.eq(Mux(self.halt, 0, ahead + claimed - used)),
            has_room.eq(ahead <= WORDS_AHEAD - BURST),
        ]
        return has_room
