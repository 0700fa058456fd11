"""From a unit's AXI4 master to a LiteDRAM native port of any width."""

from collections.abc import Iterator, Mapping

from amaranth import Cat, Module, Mux, Signal, Value
from amaranth.lib import data, fifo, stream, wiring
from amaranth.lib.wiring import In, Member, Out
from amaranth.utils import exact_log2

from quantloom.bus import axi
from quantloom.bus.registers import WINDOW_BITS
from quantloom.engine import Engine
from quantloom.lib.logic import gated, select, valid_only
from quantloom.lib.ram_fifo import RamFifo
from quantloom.lib.unit import Component, Saving, Unit
from quantloom.npu import Npu

_WORDS_ASKED = 64
"""Of the port, before they are taken. The controller cannot be told to wait with an answer."""
_QUEUED = 16
_WRITE_PATIENCE = 12
"""Cycles for which reads wait for one more write, since turning the DRAM around costs more."""
_DECODE_ERROR = 0b11


def _port_members(port_bytes: int, size: int) -> dict[str, Member]:
    command = data.StructLayout({"we": 1, "addr": exact_log2(size // port_bytes)})
    return {
        "cmd": Out(stream.Signature(command)),
        "wdata": Out(
            stream.Signature(data.StructLayout({"data": 8 * port_bytes, "we": port_bytes}))
        ),
        "rdata": In(valid_only(data.StructLayout({"data": 8 * port_bytes}))),
    }


class DramPort(Component):
    """Serves `size` bytes from `base`, a multiple of that power of two. All else is a DECERR.

    It takes incrementing bursts of whole words with one ID, which is all that the units ask for.
    A write is answered once the controller has its data, so every later read of any port sees it.
    """

    bus: axi.Bus
    cmd: stream.Interface
    wdata: stream.Interface
    rdata: stream.Interface

    def __init__(self, master: axi.Master, port_bytes: int, base: int, size: int) -> None:
        self._bus_bytes, self._port_bytes = master.bus_bytes, port_bytes
        self._base, self._size_bits = base, exact_log2(size)
        # A wide port holds several lanes of the bus, and a narrow one takes a word in pieces.
        self._lanes = max(1, port_bytes // master.bus_bytes)
        self._pieces = max(1, master.bus_bytes // port_bytes)
        super().__init__({"bus": In(master.signature), **_port_members(port_bytes, size)})

    def elaborate(self, platform: object) -> Module:
        m = Module()
        bus, lanes, pieces = self.bus, self._lanes, self._pieces
        lane_bits, word_bits = exact_log2(lanes), exact_log2(self._bus_bytes)
        read = data.StructLayout({"lane": lane_bits, "length": len(bus.arlen), "outside": 1})
        written = data.StructLayout({"word": self.wdata.payload.shape(), "last": 1, "outside": 1})
        m.submodules.reads = reads = fifo.SyncFIFO(width=read.size, depth=_QUEUED)
        m.submodules.writes = writes = fifo.SyncFIFO(width=written.size, depth=_QUEUED)
        m.submodules.answers = answers = fifo.SyncFIFO(width=1, depth=_QUEUED)

        address = Signal.like(self.cmd.payload.addr, name="address", reset_less=True)
        left = Signal(len(bus.arlen) + exact_log2(pieces), reset_less=True)
        word = Signal(8 * self._bus_bytes * lanes, reset_less=True)
        strobes = Signal(self._bus_bytes * lanes, reset_less=True)
        lane, piece = Signal(lane_bits, reset_less=True), Signal(exact_log2(pieces))
        outside, ends_burst = Signal(reset_less=True), Signal(reset_less=True)
        asked, unanswered = Signal(range(_WORDS_ASKED + 1)), Signal(range(_QUEUED + 1))
        patience = Signal(range(_WRITE_PATIENCE + 1))
        commands = self.cmd.valid & self.cmd.ready

        def is_outside(at: Value) -> Value:
            return at[self._size_bits :] != self._base >> self._size_bits

        def lane_of(at: Value) -> Value:
            return at[word_bits : word_bits + lane_bits]

        m.d.comb += self.cmd.payload.addr.eq(address)
        with m.If(commands):
            m.d.sync += address.eq(address + 1)
        with m.FSM():
            with m.State("idle"):
                first = Mux(bus.awvalid, bus.awaddr, bus.araddr)
                span = Cat(Value.cast(1).replicate(len(piece)), bus.arlen) + lane_of(bus.araddr)
                m.d.sync += [
                    address.eq(first[exact_log2(self._port_bytes) :]),
                    left.eq(span[lane_bits:]),
                    lane.eq(lane_of(bus.awaddr)),
                    outside.eq(is_outside(bus.awaddr)),
                    strobes.eq(0),
                ]
                with m.If(bus.awvalid):
                    with m.If(~unanswered[-1]):
                        m.d.comb += bus.awready.eq(1)
                        m.next = "gather"
                with m.Elif(patience.any()):
                    m.d.sync += patience.eq(patience - 1)
                with m.Elif(bus.arvalid & reads.w_rdy):
                    m.d.comb += [bus.arready.eq(1), reads.w_en.eq(1)]
                    m.next = "read"
            with m.State("read"):
                m.d.comb += self.cmd.valid.eq(~asked[-1])
                with m.If(commands):
                    m.d.sync += left.eq(left - 1)
                    with m.If(left == 0):
                        m.next = "idle"
            with m.State("gather"):
                m.d.comb += bus.wready.eq(1)
                m.d.sync += patience.eq(_WRITE_PATIENCE)
                with m.If(bus.wvalid):
                    m.d.sync += [lane.eq(lane + 1), ends_burst.eq(bus.wlast)]
                    for n in range(lanes):
                        with m.If(lane == n):
                            m.d.sync += [
                                word.word_select(n, len(bus.wdata)).eq(bus.wdata),
                                strobes.word_select(n, len(bus.wstrb)).eq(
                                    gated(~outside, bus.wstrb)
                                ),
                            ]
                    with m.If(bus.wlast | lane.all()):
                        m.next = "write"
            with m.State("write"):
                # The controller takes the data some cycles later, whether it is there or not.
                m.d.comb += [self.cmd.valid.eq(writes.w_rdy), self.cmd.payload.we.eq(1)]
                m.d.comb += writes.w_en.eq(commands)
                with m.If(commands):
                    m.d.sync += [piece.eq(piece + 1), strobes.eq(strobes >> self._port_bytes)]
                    if pieces > 1:
                        m.d.sync += word.eq(word >> 8 * self._port_bytes)
                    with m.If(piece.all() & ends_burst):
                        m.next = "idle"
                    with m.Elif(piece.all()):
                        m.next = "gather"

        oldest = written(writes.r_data)
        port_word = word[: 8 * self._port_bytes], strobes[: self._port_bytes]
        m.d.comb += [
            reads.w_data.eq(Cat(lane_of(bus.araddr), bus.arlen, is_outside(bus.araddr))),
            writes.w_data.eq(Cat(*port_word, piece.all() & ends_burst, outside)),
            self.wdata.valid.eq(writes.r_rdy),
            self.wdata.payload.eq(oldest.word),
            writes.r_en.eq(self.wdata.ready),
            answers.w_en.eq(self.wdata.valid & self.wdata.ready & oldest.last),
            answers.w_data.eq(oldest.outside),
            bus.bvalid.eq(answers.r_rdy),
            bus.bresp.eq(gated(answers.r_data, _DECODE_ERROR)),
            answers.r_en.eq(bus.bready),
        ]
        taken = self._answer_reads(m, reads, read)
        m.d.sync += [
            asked.eq(asked + (commands & ~self.cmd.payload.we) - taken),
            unanswered.eq(unanswered + bus.awready - (bus.bvalid & bus.bready)),
        ]
        return m

    def _answer_reads(self, m: Module, reads: fifo.SyncFIFO, layout: data.StructLayout) -> Value:
        """Return the strobe on which a word of the port has been used."""
        bus, burst, width = self.bus, layout(reads.r_data), len(self.bus.rdata)
        m.submodules.words = words = RamFifo(8 * self._port_bytes, _WORDS_ASKED)
        m.d.comb += [words.i.valid.eq(self.rdata.valid), words.i.payload.eq(self.rdata.payload)]
        beat = Signal.like(bus.arlen, name="beat")
        earlier = Signal(width - 8 * self._port_bytes if self._pieces > 1 else 0, reset_less=True)
        piece = Signal(exact_log2(self._pieces), name="read_piece")
        whole = Cat(earlier, words.o.payload)
        lane = (burst.lane + beat)[: len(burst.lane)]
        is_last, gives = beat == burst.length, bus.rvalid & bus.rready
        taken: Value = words.o.valid & words.o.ready
        m.d.comb += [
            bus.rvalid.eq(words.o.valid & piece.all()),
            bus.rdata.eq(select(lane, [whole.word_select(n, width) for n in range(self._lanes)])),
            bus.rlast.eq(is_last),
            bus.rresp.eq(gated(burst.outside, _DECODE_ERROR)),
            words.o.ready.eq(~piece.all() | (bus.rready & (is_last | lane.all()))),
            reads.r_en.eq(gives & is_last),
        ]
        with m.If(gives):
            m.d.sync += beat.eq(gated(~is_last, beat + 1))
        with m.If(taken):
            m.d.sync += [piece.eq(piece + 1), earlier.eq(whole[8 * self._port_bytes :])]
        return taken


class OnDram(Unit):
    """The npu or the engine, with a native port of LiteDRAM in place of its AXI4 master."""

    name = "on_dram"

    s_axil: axi.Bus
    irq: Signal

    def __init__(self, unit: Npu | Engine, port_bytes: int, base: int, size: int) -> None:
        self._unit, self._memory = unit, (port_bytes, base, size)
        registers = {"s_axil": In(axi.lite_signature(WINDOW_BITS)), "irq": Out(1)}
        super().__init__({**registers, **_port_members(port_bytes, size)})

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules[self._unit.name] = unit = self._unit
        m.submodules.port = port = DramPort(unit.config.master, *self._memory)
        wiring.connect(m, wiring.flipped(self.s_axil), unit.s_axil)
        wiring.connect(m, unit.m_axi, port.bus)
        for name in ("cmd", "wdata", "rdata"):
            wiring.connect(m, wiring.flipped(getattr(self, name)), getattr(port, name))
        m.d.comb += self.irq.eq(unit.irq)
        return m

    def fingerprint(self) -> str | None:
        inner = self._unit.fingerprint()
        return inner and f"{inner} {self._memory}"

    def savings(self) -> Iterator[Saving]:
        return self._unit.savings()

    def extra_files(self, prefix: str) -> Mapping[str, str]:
        return self._unit.extra_files(prefix)
