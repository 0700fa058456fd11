"""Lets two readers share one master's read channels."""

from amaranth import Cat, Module, Mux, Signal
from amaranth.lib import fifo
from amaranth.lib.wiring import In, Out

from quantloom.bus import axi
from quantloom.lib.enables import only_when
from quantloom.lib.unit import Component


class ReadArbiter(Component):
    """Serves `urgent` first. Neither reader may stall its data.

    All bursts have one ID, so they are answered in order, and any memory will do. `waiting` marks
    the cycles in which a burst is wanted or open and no word comes.
    """

    urgent: axi.Bus
    bulk: axi.Bus
    bus: axi.Bus
    waiting: Signal

    def __init__(self, master: axi.Master) -> None:
        self._master = master
        reads = axi.read_signature(master.addr_bits, 8 * master.bus_bytes)
        super().__init__(
            {"urgent": In(reads), "bulk": In(reads), "bus": Out(reads), "waiting": Out(1)}
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        bus, readers = self.bus, (self.bulk, self.urgent)
        open_bursts = max(32, 2 * self._master.read_ahead // self._master.burst)
        m.submodules.owners = owners = fifo.SyncFIFO(width=1, depth=open_bursts)

        # A reader holds its request until it is told, a cycle after the bus has taken it.
        chosen, taken = Signal(reset_less=True), Signal()
        m.d.sync += taken.eq(bus.arvalid & bus.arready)
        with m.If(bus.arvalid):
            m.d.sync += bus.arvalid.eq(~bus.arready)
        with m.Elif(~taken):
            wanted = Cat(reader.arvalid for reader in readers).any()
            m.d.sync += [chosen.eq(self.urgent.arvalid), bus.arvalid.eq(wanted & owners.w_rdy)]
        m.d.comb += [
            *self._master.burst_attributes(bus, "ar"),
            bus.araddr.eq(Mux(chosen, self.urgent.araddr, self.bulk.araddr)),
            bus.arlen.eq(Mux(chosen, self.urgent.arlen, self.bulk.arlen)),
            bus.rready.eq(1),
            owners.w_en.eq(bus.arvalid & bus.arready),
            owners.w_data.eq(chosen),
            owners.r_en.eq(bus.rvalid & bus.rlast),
        ]

        answer = {name: getattr(bus, name) for name in ("rdata", "rresp", "rlast")}
        held = {
            name: Signal.like(port, name=name, reset_less=True) for name, port in answer.items()
        }
        m.d.sync += [held[name].eq(port) for name, port in answer.items()]
        only_when(m, bus.rvalid, *held.values())
        m.d.sync += self.waiting.eq((bus.arvalid | owners.r_rdy) & ~bus.rvalid)
        for number, reader in enumerate(readers):
            m.d.sync += reader.rvalid.eq(bus.rvalid & (owners.r_data == number))
            m.d.comb += reader.arready.eq(taken & (chosen == number))
            m.d.comb += [getattr(reader, name).eq(copy) for name, copy in held.items()]
        return m
