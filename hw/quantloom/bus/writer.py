"""Writes a job's results to memory."""

from amaranth import Cat, Module, Mux, Signal
from amaranth.lib import data, stream
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from quantloom.bus import axi
from quantloom.core.config import CoreConfig
from quantloom.core.core import result_stream
from quantloom.core.planner import job_layout
from quantloom.lib.enables import only_when
from quantloom.lib.logic import valid_only
from quantloom.lib.pipeline import delayed
from quantloom.lib.unit import Component

RESULT_BYTES = 4
_OPEN_WRITE_BITS = 6
"""The top bit of the count of unanswered writes holds the next one back."""


def write_layout(master: axi.Master, core: CoreConfig) -> data.StructLayout:
    """Return where a job's results go. Addresses count words."""
    address = master.word_address_bits
    vectors = job_layout(core)["vectors"].width
    return data.StructLayout({"results": address, "stride": address, "vectors": vectors})


class Writer(Component):
    """Gathers a bus word of each vector's results, and writes it as a burst of one.

    Results are a small part of the traffic, so longer bursts would not pay for their buffer.
    While `halt` no write starts. `busy` stays high until the last write is
    answered, and `finishing` marks the part of that after the last result.
    """

    start: stream.Interface
    halt: Signal
    i: stream.Interface
    bus: axi.Bus
    busy: Signal
    finishing: Signal
    error: Signal

    def __init__(self, master: axi.Master, core: CoreConfig) -> None:
        self._master, self._core = master, core
        super().__init__(
            {
                "start": In(valid_only(write_layout(master, core))),
                "halt": In(1),
                "i": In(result_stream(core)),
                "bus": Out(axi.write_signature(master.addr_bits, 8 * core.bus_bytes)),
                "busy": Out(1),
                "finishing": Out(1),
                "error": Out(1),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        bus, core, row = self.bus, self._core, self.i.payload
        slots = core.bus_bytes // RESULT_BYTES
        task = Signal.like(self.start.payload, reset_less=True)
        words = [
            Signal(8 * core.bus_bytes, name=f"word{v}", reset_less=True)
            for v in range(core.vectors)
        ]
        filled = Signal(slots, reset_less=True)  # ones from the bottom
        ended = Signal(reset_less=True)
        vector = Signal(range(core.vectors), reset_less=True)
        address = Signal.like(task.results, name="address") if core.vectors > 1 else task.results
        open_writes = Signal(_OPEN_WRITE_BITS)
        send, taken = Signal(), Signal()

        with m.If(~self.busy):
            m.d.sync += ended.eq(0)
        with m.FSM() as fsm:
            with m.State("idle"):
                m.d.sync += [task.eq(self.start.payload), Cat(filled, *words).eq(0)]
                with m.If(self.start.valid):
                    m.next = "gather"
            with m.State("gather"):
                m.d.comb += self.i.ready.eq(~open_writes[-1])
                m.d.sync += vector.eq(0)
                if core.vectors > 1:
                    m.d.sync += address.eq(task.results)
                # Every empty slot takes the row, which keeps handshakes out of their wide enables.
                for slot in range(slots):
                    with m.If(self.i.valid & ~filled[slot]):
                        for number, word in enumerate(words):
                            m.d.sync += word.word_select(slot, 32).eq(row.value[number])
                next_filled = Cat(1, filled)[:slots]
                with m.If(self.halt):
                    m.next = "idle"
                with m.Elif(self.i.valid & self.i.ready):
                    m.d.sync += [filled.eq(next_filled), ended.eq(row.last)]
                    with m.If(row.last | next_filled[-1]):
                        m.d.comb += send.eq(1)
                        m.next = "write"
            with m.State("write"):
                with m.If(taken):
                    another = (vector + 1 < task.vectors) & ~self.halt if core.vectors > 1 else 0
                    with m.If(another):
                        m.d.comb += send.eq(1)
                        m.d.sync += [vector.eq(vector + 1), address.eq(address + task.stride)]
                    with m.Else():
                        m.d.sync += [task.results.eq(task.results + 1), filled.eq(0)]
                        with m.If(ended):
                            m.next = "idle"
                        with m.Else():
                            m.next = "gather"

        only_when(m, self.start.valid | ~fsm.ongoing("idle"), task, filled, *words)
        if core.vectors > 1:
            only_when(m, self.i.valid | taken, vector, address)

        # Addresses and words lie far apart on a chip, so a handshake reaches them a cycle later.
        open_channels = Cat(bus.awvalid & ~bus.awready, bus.wvalid & ~bus.wready)
        m.d.sync += taken.eq((bus.awvalid | bus.wvalid) & ~open_channels.any())
        # Counted a cycle late, which keeps `send` out of the counter's carry chain.
        sent = delayed(m, "sent", send, 1)
        with m.If(sent != bus.bvalid):
            m.d.sync += open_writes.eq(open_writes + Mux(sent, 1, -1))
        m.d.sync += [
            bus.awvalid.eq(send | open_channels[0]),
            bus.wvalid.eq(send | open_channels[1]),
            self.error.eq(bus.bvalid & axi.failed(bus.bresp)),
            self.busy.eq(self.start.valid | ~fsm.ongoing("idle") | open_writes.any()),
        ]
        m.d.comb += [
            *self._master.burst_attributes(bus, "aw"),
            bus.awaddr.eq(address.shift_left(exact_log2(core.bus_bytes))),
            bus.wdata.eq(Cat(words).word_select(vector, len(bus.wdata))),
            bus.wstrb.eq(Cat(slot.replicate(RESULT_BYTES) for slot in filled)),
            bus.wlast.eq(1),
            bus.bready.eq(1),
            self.finishing.eq(ended),
        ]
        return m
