"""The engine: the core behind AXI, with registers and an interrupt."""

from collections.abc import Iterator, Mapping
from functools import reduce
from operator import or_

from amaranth import Cat, Module, ResetInserter, Signal, Value
from amaranth.lib import wiring

from quantloom.bus import axi
from quantloom.bus.config import EngineConfig
from quantloom.bus.reader import Reader
from quantloom.bus.register_file import RegisterFile, peripheral_ports
from quantloom.bus.software import Software
from quantloom.bus.writer import Writer
from quantloom.core.core import CorePipeline, core_constants
from quantloom.engine.queue import JobQueue
from quantloom.engine.registers import register_map
from quantloom.lib.decoupler import Decoupler
from quantloom.lib.logic import gated
from quantloom.lib.unit import Saving, Unit

_STOP_CAUSES = ("read_error", "write_error", "aborted")


class Engine(Unit):
    """Runs one job at a time from memory to memory, while a second may wait in the queue."""

    name = "engine"

    s_axil: axi.Bus
    m_axi: axi.Bus
    irq: Signal

    def __init__(self, config: EngineConfig | None = None) -> None:
        self.config = config = config or EngineConfig()
        self.registers = register_map(config)
        super().__init__(peripheral_ports(config.master))

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.registers = registers = RegisterFile(self.registers)
        m.submodules.queue = queue = JobQueue(self.config, registers)
        m.submodules.reader = reader = Reader(self.config.master, self.config.core)
        m.submodules.writer = writer = Writer(self.config.master, self.config.core)
        core = CorePipeline(self.config.core)
        halt = Signal()
        m.submodules.core = ResetInserter(halt)(core)

        wiring.connect(m, wiring.flipped(self.s_axil), registers.bus)
        axi.join(m, self.m_axi, reader.bus, writer.bus)
        wiring.connect(m, core.y, writer.i)
        # The reader's RAM and the core lie far apart, so no handshake may span the two.
        words = Decoupler(len(reader.o.payload))
        m.submodules.words = ResetInserter(halt)(words)
        wiring.connect(m, reader.o, words.i)
        # The core takes a job's inputs and then its weights, so one stream can serve as both.
        for port in (core.x, core.w):
            m.d.comb += [port.valid.eq(words.o.valid), port.payload.eq(words.o.payload)]
        m.d.comb += [
            words.o.ready.eq(core.x.ready | core.w.ready),
            reader.halt.eq(halt),
            writer.halt.eq(halt),
            core.plan.payload.eq(queue.plan),
            reader.start.payload.eq(queue.read),
            writer.start.payload.eq(queue.write),
        ]
        for start in (core.plan, reader.start, writer.start):
            m.d.comb += start.valid.eq(queue.launch)

        running = self._supervise(m, registers, queue, reader, writer, halt)

        taken = core.y.valid & core.y.ready
        flags = reduce(or_, list(core.y.payload.flags))
        m.d.sync += [
            registers["FLAGS"].eq(gated(taken, flags)),
            self.irq.eq((registers.pending["EVENTS"] & registers["IRQ_ENABLE"]).any()),
        ]
        on_writes = ~core.working & (core.blocked | writer.finishing)
        on_reads = ~core.working & ~on_writes & reader.busy & ~words.o.valid
        cycles = {"WORKING": ~on_reads & ~on_writes, "READ_WAIT": on_reads, "WRITE_WAIT": on_writes}
        for name, condition in cycles.items():
            registers.count(m, name, running & condition, registers["COMMAND"].clear_counters)
        return m

    def _supervise(
        self,
        m: Module,
        registers: RegisterFile,
        queue: JobQueue,
        reader: Reader,
        writer: Writer,
        halt: Signal,
    ) -> Value:
        """Start and end jobs, and raise their events. Return whether one is running."""
        events, command = registers["EVENTS"], registers["COMMAND"]
        quiet = ~reader.busy & ~writer.busy
        causes = Signal(len(_STOP_CAUSES))
        arising = Cat(reader.error, writer.error, command.abort)
        m.d.sync += causes.eq(causes | arising)
        must_stop = causes.any()

        with m.FSM() as fsm:
            with m.State("idle"):
                with m.If(must_stop):
                    m.d.sync += halt.eq(1)
                    m.next = "stopping"
                with m.Else():
                    m.d.comb += queue.advance.eq(1)
                    with m.If(queue.launch):
                        m.next = "running"
            with m.State("running"):
                with m.If(must_stop):
                    m.d.sync += halt.eq(1)
                    m.next = "stopping"
                with m.Elif(quiet):
                    m.d.comb += events.done.eq(1)
                    m.next = "idle"
            with m.State("stopping"):
                with m.If(quiet):
                    m.d.comb += Cat(events[name] for name in _STOP_CAUSES).eq(causes)
                    m.d.sync += [causes.eq(arising), halt.eq(0)]
                    m.next = "idle"

        idle = fsm.ongoing("idle")
        m.d.comb += [
            events.bad_format.eq(queue.refused.format),
            events.bad_shape.eq(queue.refused.sizes),
            events.misaligned.eq(queue.refused.alignment),
            events.queue_overflow.eq(queue.overflow),
            registers["STATUS"].busy.eq(~idle | queue.full | must_stop),
            registers["STATUS"].queue_full.eq(queue.full),
            # A job that has nothing to wait for leaves the queue in a few cycles. A second start
            # waits for that, instead of finding the queue full.
            registers.hold.eq(idle & queue.full),
        ]
        return fsm.ongoing("running")

    def waker(self) -> Value:
        return Value.cast(self.s_axil.awready)

    def fingerprint(self) -> str | None:
        return self.config.core.fingerprint and repr(self.config)

    def constants(self) -> Mapping[str, int]:
        offsets = {f"REG_{name}": register.offset for name, register in self.registers.items()}
        return {**core_constants(self.config.core), "ADDR_BITS": self.config.addr_bits, **offsets}

    def savings(self) -> Iterator[Saving]:
        return self.config.core.savings()

    def port_notes(self) -> Mapping[str, str]:
        return {
            "s_axil_*": "AXI4-Lite slave, for the registers.",
            "m_axi_*": "AXI4 master, for weights, inputs and results.",
            "irq": "High while an event is set in both EVENTS and IRQ_ENABLE.",
        }

    def extra_files(self, prefix: str) -> Mapping[str, str]:
        parts, config = ("jobs.c", "numbers.c"), self.config
        return Software(self.name, parts, self.registers, config.core, config.addr_bits).files(
            prefix
        )
