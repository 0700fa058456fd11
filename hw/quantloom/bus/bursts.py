"""Reads runs of words in bursts, ahead of their use."""

from amaranth import Module, Mux, ResetInserter, Signal, Value
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Member, Out
from amaranth.utils import exact_log2

from quantloom.bus import axi
from quantloom.lib.enables import only_when
from quantloom.lib.ram_fifo import RamFifo
from quantloom.lib.unit import Component


class BurstReader(Component):
    """What all readers share. Each has its own states "idle" and "next run", which choose runs.

    It asks only for what its FIFO can hold, so it never stalls the bus. While `halt` it starts no
    burst and drops every word. `busy` stays high while a burst is open or still to come.
    """

    halt: Signal
    bus: axi.Bus
    o: stream.Interface
    busy: Signal
    error: Signal

    def __init__(self, master: axi.Master, start: Member) -> None:
        self._master = master
        super().__init__(
            {
                "start": start,
                "halt": In(1),
                "bus": Out(axi.read_signature(master.addr_bits, 8 * master.bus_bytes)),
                "o": Out(stream.Signature(8 * master.bus_bytes)),
                "busy": Out(1),
                "error": Out(1),
            }
        )

    def _run(self, count_bits: int) -> tuple[Signal, Signal]:
        """Return the run's next word and the words left, to be set before the state "measure"."""
        self._address = Signal(self._master.word_address_bits, name="address", reset_less=True)
        self._left = Signal(count_bits, name="left", reset_less=True)
        self._length = Signal(range(self._master.burst + 1), name="length", reset_less=True)
        self._has_room = Signal(name="has_room")
        return self._address, self._left

    def _request(self, m: Module, is_last_run: Value) -> None:
        """Add the states that ask for the run's bursts."""
        address, left, length = self._address, self._left, self._length
        burst = self._master.burst
        to_boundary = Signal.like(length, name="to_boundary")
        much_left = Signal(reset_less=True)
        none_left = Signal(reset_less=True)
        with m.State("measure"):
            m.d.sync += [
                to_boundary.eq(burst - address[: exact_log2(burst)]),
                much_left.eq(left[exact_log2(burst) :].any()),
                none_left.eq(left == 0),
            ]
            m.next = "decide"
        with m.State("decide"):
            few = left[: exact_log2(burst)]
            m.d.sync += length.eq(Mux(much_left | (few > to_boundary), to_boundary, few))
            with m.If(self.halt | (none_left & is_last_run)):
                m.next = "idle"
            with m.Elif(none_left):
                m.next = "next run"
            with m.Elif(self._has_room):
                m.next = "request"
        with m.State("request"):
            m.d.comb += self.bus.arvalid.eq(1)
            with m.If(self.bus.arready):
                m.d.sync += [address.eq(address + length), left.eq(left - length)]
                m.next = "measure"

    def _receive(self, m: Module, has_task: Value) -> None:
        """Add the FIFO, and all else that lies outside the states."""
        bus, burst, read_ahead = self.bus, self._master.burst, self._master.read_ahead
        words = RamFifo(len(self.o.payload), read_ahead)
        m.submodules.words = ResetInserter(self.halt)(words)
        m.d.comb += [words.i.valid.eq(bus.rvalid), words.i.payload.eq(bus.rdata)]
        wiring.connect(m, words.o, wiring.flipped(self.o))

        requested, closed = bus.arvalid & bus.arready, bus.rvalid & bus.rlast
        ahead, open_bursts = Signal(range(read_ahead + 1)), Signal(range(read_ahead + 1))
        used = Signal()
        with m.If(requested != closed):
            m.d.sync += open_bursts.eq(open_bursts + Mux(requested, 1, -1))
        m.d.sync += [
            used.eq(self.o.valid & self.o.ready & ~self.halt),
            ahead.eq(Mux(self.halt, 0, ahead + Mux(requested, self._length, 0) - used)),
            self._has_room.eq(ahead <= read_ahead - burst),
            self.error.eq(bus.rvalid & axi.failed(bus.rresp)),
            self.busy.eq(has_task | open_bursts.any()),
        ]
        only_when(m, self.halt | requested | used, ahead)
        m.d.comb += [
            *self._master.burst_attributes(bus, "ar"),
            bus.araddr.eq(self._address.shift_left(exact_log2(self._master.bus_bytes))),
            bus.arlen.eq((self._length - 1)[: exact_log2(burst)]),
            bus.rready.eq(1),
        ]
