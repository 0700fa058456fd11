"""A register map behind an AXI4-Lite port."""

from collections.abc import Mapping
from typing import Any

from amaranth import Cat, Module, Signal, Value
from amaranth.lib import data
from amaranth.lib.wiring import In, Member, Out

from quantloom.bus import axi
from quantloom.bus.registers import WINDOW_BITS, WORD_BITS, Access, Register
from quantloom.lib.asic import keep_clock, ungated
from quantloom.lib.counters import rest_high_bits
from quantloom.lib.enables import only_when
from quantloom.lib.logic import gated, one_of
from quantloom.lib.unit import Component


def peripheral_ports(master: axi.Master) -> dict[str, Member]:
    """Return the ports of a unit that has registers, that master and an interrupt."""
    registers = In(axi.lite_signature(WINDOW_BITS))
    return {"s_axil": registers, "m_axi": Out(master.signature), "irq": Out(1)}


class RegisterFile(Component):
    """Has a member for each register that is not constant, which `self[name]` gives.

    The hardware reads a READ_WRITE register, and sees a WRITE one for the cycle of the write. It
    drives a READ one, and the bits to set in a CLEAR one, whose content is `pending[name]`. No
    write is taken while `hold`. Other addresses read as zero and ignore writes.
    """

    bus: axi.Bus
    hold: Signal

    def __init__(self, registers: Mapping[str, Register]) -> None:
        self._registers = registers
        members = {"bus": In(axi.lite_signature(WINDOW_BITS)), "hold": In(1)}
        for name, register in registers.items():
            fields = data.StructLayout({field.name: field.bits for field in register.fields})
            shape = fields if register.fields else register.bits
            if register.access in (Access.READ, Access.CLEAR):
                members[name] = In(shape)
            elif register.access != Access.CONSTANT:
                members[name] = Out(shape)
        super().__init__(members)
        self.pending = {
            name: Signal(register.width, name=f"{name.lower()}_pending")
            for name, register in registers.items()
            if register.access == Access.CLEAR
        }

    def __getitem__(self, name: str) -> Any:
        return getattr(self, name)

    def count(self, m: Module, name: str, condition: Value, clear: Value) -> None:
        """Drive a READ register with the number of cycles in which `condition` held."""
        counts = Signal(name=f"counts_{name.lower()}")
        total = Signal(WORD_BITS, name=name.lower())
        m.d.sync += counts.eq(condition)
        with m.If(clear):
            m.d.sync += total.eq(0)
        with m.Elif(counts):
            m.d.sync += total.eq(total + 1)
        rest_high_bits(m, total, clear)
        m.d.comb += self[name].eq(total)

    def elaborate(self, platform: object) -> Module:
        m = Module()
        # The bus is served while a gated clock stands, and `awready` restarts that for a write.
        self._write(m, ungated(platform))
        self._read(m, ungated(platform))
        keep_clock(platform, self["STATUS"].busy)
        return m

    def _write(self, m: Module, domain: str) -> None:
        bus = self.bus
        # The master holds address and data until `ready`, so they can be decoded a cycle early.
        accept = bus.awvalid & bus.wvalid & ~bus.awready & ~bus.bvalid & ~self.hold
        word = Signal(WORD_BITS, reset_less=True)
        m.d.comb += bus.wready.eq(bus.awready)
        m.d[domain] += [
            bus.awready.eq(accept),
            bus.bvalid.eq(bus.awready | (bus.bvalid & ~bus.bready)),
            word.eq(bus.wdata),
        ]
        only_when(m, accept, word)
        is_writing = accept | bus.awready
        for name, register in self._registers.items():
            if register.access in (Access.CONSTANT, Access.READ):
                continue
            member = Value.cast(self[name])
            strobes = Signal(-(-register.width // 8), name=f"{name.lower()}_strobes")
            m.d[domain] += strobes.eq(gated(accept & _selects(bus.awaddr, register), bus.wstrb))
            only_when(m, is_writing, strobes)
            ones = word & Cat(strobe.replicate(8) for strobe in strobes)
            if register.access == Access.WRITE:
                m.d.comb += member.eq(ones)
            elif register.access == Access.CLEAR:
                m.d.sync += self.pending[name].eq((self.pending[name] & ~ones) | member)
            else:
                for byte, strobe in enumerate(strobes):
                    with m.If(strobe):
                        m.d.sync += member[8 * byte : 8 * byte + 8].eq(word.word_select(byte, 8))

    def _read(self, m: Module, domain: str) -> None:
        bus = self.bus
        choices = []
        for name, register in self._registers.items():
            if register.access != Access.WRITE:
                selected = Signal(name=f"{name.lower()}_selected", reset_less=True)
                m.d[domain] += selected.eq(_selects(bus.araddr, register))
                choices.append((selected, self._content(register)))
        only_when(m, bus.arvalid, *(selected for selected, _ in choices))
        answer = Signal(WORD_BITS, reset_less=True)
        m.d.comb += bus.rdata.eq(answer)
        m.d[domain] += [
            bus.arready.eq(bus.arvalid & ~bus.arready & ~bus.rvalid),
            bus.rvalid.eq(bus.arready | (bus.rvalid & ~bus.rready)),
        ]
        with m.If(bus.arready):
            m.d[domain] += answer.eq(one_of(choices))

    def _content(self, register: Register) -> Value | int:
        if register.access == Access.CONSTANT:
            return register.value
        if register.access == Access.CLEAR:
            return self.pending[register.name]
        return Value.cast(self[register.name])


def _selects(address: Value, register: Register) -> Value:
    return address[2:] == register.offset // 4
