"""Gathers pieces of a word or less into bursts, and writes none outside one area of memory."""

from typing import Any

from amaranth import Cat, Const, Module, Mux, ResetInserter, Signal
from amaranth.lib import data, enum, memory, stream
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from quantloom.bus import axi
from quantloom.lib.enables import only_when
from quantloom.lib.logic import gated, valid_only
from quantloom.lib.ram_fifo import RamFifo
from quantloom.lib.unit import Component

OFFSET_BITS = 32
STRIDE_BITS = 16
_ENTRIES = 512
_LONGEST_BURST = 16
"""One rank of LUT RAM."""
_OPEN_WRITE_BITS = 6
"""The top bit of the count of unanswered writes holds the next one back."""


class Entry(enum.Enum, shape=2):
    """What an entry of the writer's queue is."""

    PIECE = 0
    LAST_PIECE = 1
    OFFSET = 2
    """Where in the area the next piece goes. Each later one follows the one before."""
    STRIDE = 3
    """After an offset: the bytes from each piece to the next instead."""


ENTRY = data.StructLayout({"data": OFFSET_BITS, "size": 2, "kind": Entry})
"""A piece has 2^size bytes, repeated to fill `data`, and lies at a multiple of its size."""


class AreaWriter(Component):
    """Writes to the `size` bytes from `base` on, which counts words.

    A burst starts only once all of it is here and is known to lie inside, so `halt` leaves none
    unfinished, and one that raises `outside` writes nothing. `has_room` says that `spare` entries
    more will fit. `busy` is high from the cycle after an entry until its write is answered.
    `waiting` marks the cycles in which only memory holds that up.
    """

    base: Signal
    size: Signal
    halt: Signal
    i: stream.Interface
    has_room: Signal
    bus: axi.Bus
    busy: Signal
    waiting: Signal
    error: Signal
    outside: Signal

    def __init__(self, master: axi.Master, spare: int) -> None:
        self._master, self._spare = master, spare
        super().__init__(
            {
                "base": In(master.word_address_bits),
                "size": In(OFFSET_BITS),
                "halt": In(1),
                "i": In(valid_only(ENTRY)),
                "bus": Out(axi.write_signature(master.addr_bits, 8 * master.bus_bytes)),
                **{name: Out(1) for name in ("has_room", "busy", "waiting", "error", "outside")},
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        bus, lanes = self.bus, self._master.bus_bytes
        beats = min(self._master.burst, _LONGEST_BURST)
        lane_bits, beat_bits = exact_log2(lanes), exact_log2(beats)
        queue = RamFifo(ENTRY, _ENTRIES)
        m.submodules.queue = ResetInserter(self.halt)(queue)
        m.d.comb += [queue.i.valid.eq(self.i.valid), queue.i.payload.eq(self.i.payload)]
        burst: Any = memory.Memory(shape=8 * lanes, depth=beats, init=[])
        m.submodules.burst = burst
        write, read = burst.write_port(granularity=8), burst.read_port(domain="comb")

        entry = queue.o.payload
        offset, first = (Signal(OFFSET_BITS, name=n, reset_less=True) for n in ("offset", "first"))
        stride = Signal(STRIDE_BITS, reset_less=True)
        is_strided, is_placed, is_open = Signal(reset_less=True), Signal(), Signal()
        # The low bits of the whole address, by which bursts end.
        place = Signal(beat_bits + lane_bits, reset_less=True)
        final = Signal.like(place, name="final")
        beat = Signal(beat_bits, reset_less=True)
        within = Cat(entry.size.any(), entry.size[1])
        step = Mux(is_strided, stride, Cat(entry.size == 0, entry.size))
        is_piece = ~entry.kind.as_value()[1]
        takes = queue.o.valid & queue.o.ready

        last_byte = Signal(OFFSET_BITS, reset_less=True)
        checking, refused = Signal(), Signal()
        m.d.sync += [last_byte.eq(offset | within), checking.eq(takes & is_piece)]
        with m.If(checking & ((last_byte >= self.size) | ~is_placed)):
            m.d.sync += refused.eq(1)
        m.d.comb += [
            write.addr.eq(place[lane_bits:]),
            write.data.eq(entry.data.replicate(lanes // 4)),
            write.en.eq(
                gated(
                    takes & is_piece,
                    Cat((place[:lane_bits] | within) == (within | lane) for lane in range(lanes)),
                )
            ),
            read.addr.eq(beat),
        ]

        open_writes = Signal(_OPEN_WRITE_BITS)
        sent, is_first_beat = Signal(), Signal(reset_less=True)
        address = Signal.like(self.base, name="address", reset_less=True)
        word = Signal.like(bus.wdata, name="word", reset_less=True)
        m.d.sync += [sent.eq(0), bus.awvalid.eq(bus.awvalid & ~bus.awready)]
        m.d.sync += bus.wvalid.eq(bus.wvalid & ~bus.wready)
        with m.FSM() as fsm:
            with m.State("gather"):
                m.d.comb += queue.o.ready.eq(1)
                with m.If(~is_open):
                    m.d.sync += first.eq(Cat(offset[:2] & ~within, offset[2:]))
                    m.d.sync += beat.eq(place[lane_bits:])
                m.d.sync += final.eq(place | within)
                with m.If(queue.o.valid & is_piece):
                    m.d.sync += [offset.eq(offset + step), place.eq(place + step), is_open.eq(1)]
                    with m.If(
                        (entry.kind == Entry.LAST_PIECE) | is_strided | (place | within).all()
                    ):
                        m.next = "check"
                with m.Elif(queue.o.valid & (entry.kind == Entry.OFFSET)):
                    whole = entry.data + self.base[:beat_bits].shift_left(lane_bits)
                    m.d.sync += [offset.eq(entry.data), place.eq(whole)]
                    m.d.sync += [is_strided.eq(0), is_placed.eq(1)]
                with m.Elif(queue.o.valid):
                    m.d.sync += [stride.eq(entry.data), is_strided.eq(1)]
            with m.State("check"):
                with m.If(~bus.awvalid & ~bus.wvalid & ~open_writes[-1]):
                    m.next = "announce"
            with m.State("announce"):
                m.d.sync += [
                    address.eq(self.base + first[lane_bits:]),
                    bus.awlen.eq((final[lane_bits:] - beat)[:beat_bits]),
                    is_first_beat.eq(1),
                    is_open.eq(0),
                ]
                m.next = "gather"
                with m.If(~refused & ~self.halt):
                    m.d.sync += [bus.awvalid.eq(1), sent.eq(1)]
                    m.next = "send"
            with m.State("send"):
                is_last_beat = beat == final[lane_bits:]
                every = Const((1 << lanes) - 1, lanes)
                from_first = every << gated(is_first_beat, first[:lane_bits])
                strobes = from_first[:lanes] & every >> gated(is_last_beat, ~final[:lane_bits])
                # Other lanes may never have been written, and must not show as unknown.
                shown = (gated(on, read.data.word_select(n, 8)) for n, on in enumerate(strobes))
                with m.If(bus.wready | ~bus.wvalid):
                    m.d.sync += [
                        word.eq(Cat(shown)),
                        bus.wstrb.eq(strobes),
                        bus.wlast.eq(is_last_beat),
                        bus.wvalid.eq(1),
                        beat.eq(beat + 1),
                        is_first_beat.eq(0),
                    ]
                    with m.If(is_last_beat):
                        m.next = "gather"
        only_when(m, takes, first, final, last_byte)
        only_when(m, takes | fsm.ongoing("send"), beat)
        with m.If(self.halt):
            m.d.sync += Cat(is_open, is_placed, checking, refused).eq(0)

        with m.If(sent != bus.bvalid):
            m.d.sync += open_writes.eq(open_writes + Mux(sent, 1, -1))
        queued = Signal(RamFifo.LATENCY)
        is_held = (bus.awvalid & ~bus.awready) | (bus.wvalid & ~bus.wready)
        m.d.sync += [
            queued.eq(Cat(self.i.valid, queued)),
            self.has_room.eq(queue.level < _ENTRIES - self._spare),
            self.busy.eq(
                Cat(self.i.valid, queued, queue.o.valid, ~fsm.ongoing("gather"), open_writes).any()
            ),
            self.waiting.eq(is_held | (open_writes.any() & ~bus.bvalid & ~bus.wvalid)),
            self.error.eq(bus.bvalid & axi.failed(bus.bresp)),
        ]
        m.d.comb += [
            *self._master.burst_attributes(bus, "aw"),
            bus.awaddr.eq(address.shift_left(lane_bits)),
            bus.wdata.eq(word),
            bus.bready.eq(1),
            self.outside.eq(refused),
        ]
        return m
