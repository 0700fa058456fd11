"""The npu: the core, the vector unit and the sequencer behind AXI, with registers."""

from collections.abc import Iterator, Mapping

from amaranth import Cat, Module, Mux, ResetInserter, Signal, Value
from amaranth.lib import wiring
from amaranth.utils import exact_log2

from quantloom.bus import axi
from quantloom.bus.arbiter import ReadArbiter
from quantloom.bus.area_writer import AreaWriter
from quantloom.bus.register_file import RegisterFile, peripheral_ports
from quantloom.bus.registers import WORD_BITS
from quantloom.bus.software import Software
from quantloom.bus.strided_reader import StridedReader
from quantloom.core.core import core_constants
from quantloom.lib.counters import rest_high_bits
from quantloom.lib.decoupler import Decoupler
from quantloom.lib.enables import only_when
from quantloom.lib.logic import gated
from quantloom.lib.unit import Saving, Unit
from quantloom.npu import text_section
from quantloom.npu.config import TILE, NpuConfig
from quantloom.npu.core import NpuCore
from quantloom.npu.dispatch import Dispatch
from quantloom.npu.driver_parts import generated_lines
from quantloom.npu.jobs import MORE_BITS, NextJob, read_bits
from quantloom.npu.loader import Loader
from quantloom.npu.program_sequencer import ProgramSequencer
from quantloom.npu.registers import LIMIT_SHIFT, NEXT_TOKENS, TOKENS, register_map
from quantloom.vector.unit import PIECES_UNDER_WAY, VectorUnit


class Npu(Unit):
    """Runs a program that takes a token, or a few in one pass, through a whole model."""

    name = "npu"

    s_axil: axi.Bus
    m_axi: axi.Bus
    irq: Signal

    def __init__(self, config: NpuConfig | None = None) -> None:
        self.config = config = config or NpuConfig()
        self.registers = register_map(config)
        super().__init__(peripheral_ports(config.master))

    def elaborate(self, platform: object) -> Module:
        m = Module()
        config, master = self.config, self.config.master
        m.submodules.registers = registers = RegisterFile(self.registers)
        m.submodules.arbiter = arbiter = ReadArbiter(master)
        m.submodules.loader = loader = Loader(master)
        m.submodules.writer = writer = AreaWriter(master, PIECES_UNDER_WAY)
        m.submodules.reader = reader = StridedReader(
            master, read_bits(config), MORE_BITS, TILE // master.bus_bytes
        )
        vectors = config.core.vectors
        sequencer, vector, job = ProgramSequencer(vectors), VectorUnit(vectors), NextJob(config)
        core, words = NpuCore(config.built_core), Decoupler(8 * master.bus_bytes)
        dispatch = Dispatch(config, loader.start.payload.shape(), job.i.payload.shape())
        # Between passes all but the bus's side is in reset, so no pass leaves anything behind.
        halt = Signal(init=1)
        parts = {"sequencer": sequencer, "dispatch": dispatch, "vector_unit": vector, "job": job}
        for name, part in {**parts, "words": words, "core": core}.items():
            m.submodules[name] = ResetInserter(halt)(part)

        wiring.connect(m, wiring.flipped(self.s_axil), registers.bus)
        axi.join(m, self.m_axi, arbiter.bus, writer.bus)
        for source, sink in [
            (loader.bus, arbiter.urgent),
            (reader.bus, arbiter.bulk),
            (sequencer.order, dispatch.order),
            (dispatch.load, loader.start),
            (dispatch.job, job.i),
            (job.read, reader.start),
            (job.plan, core.plan),
            (reader.o, words.i),
            (core.y, vector.core),
        ]:
            wiring.connect(m, source, sink)
        for port in (core.x, core.w):
            m.d.comb += [port.valid.eq(words.o.valid), port.payload.eq(words.o.payload)]
        for name in ("start", "operation", "a", "b", "c", "first", "vector"):
            m.d.comb += getattr(vector, name).eq(getattr(sequencer, name))
        model, program, work = (
            Cat(registers[f"{name}_LOW"], registers[f"{name}_HIGH"])
            for name in ("MODEL", "PROGRAM", "WORK")
        )
        piece, entry = vector.stored.payload, Signal.like(writer.i.payload, reset_less=True)
        has_entry = Signal()
        of_piece = Cat(piece.data, piece.size, piece.last, 0)
        m.d.sync += [
            has_entry.eq((vector.stored.valid | dispatch.entry.valid) & ~halt),
            entry.eq(Mux(vector.stored.valid, of_piece, dispatch.entry.payload.as_value())),
        ]
        only_when(m, vector.stored.valid | dispatch.entry.valid, entry)
        m.d.comb += [
            words.o.ready.eq(core.x.ready | core.w.ready),
            *(part.halt.eq(halt) for part in (reader, loader, writer)),
            core.vector.eq(sequencer.vector),
            core.fetch.eq(sequencer.wants_results),
            core.count.eq(dispatch.count),
            vector.loaded.valid.eq(loader.o.valid),
            vector.loaded.payload.eq(loader.o.payload.value),
            sequencer.page.valid.eq(loader.o.valid),
            sequencer.page.payload.eq(loader.o.payload),
            loader.o.ready.eq(vector.loaded.ready | sequencer.page.ready),
            vector.count.eq(dispatch.count),
            vector.mode.eq(dispatch.mode),
            vector.first_index.valid.eq(dispatch.sets_index),
            vector.first_index.payload.eq(sequencer.order.payload.value),
            vector.has_room.eq(writer.has_room),
            sequencer.done.eq(vector.done),
            sequencer.reduced.eq(vector.reduced),
            sequencer.tokens.eq(Cat(registers[name] for name in TOKENS)),
            sequencer.position.eq(registers["POSITION"]),
            dispatch.order_coming.eq(sequencer.order_coming),
            dispatch.model.eq(model),
            dispatch.program.eq(program),
            dispatch.work.eq(work),
            dispatch.storing.eq(writer.busy),
            dispatch.has_room.eq(writer.has_room),
            writer.i.valid.eq(has_entry),
            writer.i.payload.eq(entry),
            writer.base.eq(work[exact_log2(master.bus_bytes) :]),
            writer.size.eq(registers["WORK_BYTES"]),
        ]

        misaligned = Signal(reset_less=True)
        m.d.sync += misaligned.eq((model | program | work)[: exact_log2(master.bus_bytes)].any())
        overdue = self._watch(m, registers, halt, arbiter.waiting | writer.waiting)
        causes = {
            "bad_input": sequencer.refused,
            "bad_program": job.refused | writer.outside | overdue,
            "read_error": reader.error | loader.error,
            "write_error": writer.error,
            "aborted": registers["COMMAND"].abort,
            "not_finite": vector.invalid,
        }
        finished = Signal()
        m.d.sync += finished.eq(sequencer.ended & ~writer.busy & ~halt)
        with m.If(finished):
            m.d.sync += Cat(registers[name] for name in NEXT_TOKENS).eq(vector.index)
        quiet = ~reader.busy & ~loader.busy & ~writer.busy
        starting = self._supervise(m, registers, halt, misaligned, causes, finished, quiet)
        with m.If(starting):
            command = registers["COMMAND"]
            m.d.sync += [sequencer.is_prompt.eq(command.prompt), sequencer.more.eq(command.more)]

        is_cached = Signal(reset_less=True)
        with m.If(core.plan.ready):
            m.d.sync += is_cached.eq(job.is_cached)
        has_job = ~core.plan.ready & ~core.blocked
        starved = has_job & ~words.o.valid & arbiter.waiting
        cycles = {
            "MATRIX": has_job & ~starved & ~is_cached,
            "ATTENTION": has_job & ~starved & is_cached,
            "READ_WAIT": starved,
            "VECTOR": ~has_job,
            "WORDS_READ": reader.bus.rvalid | loader.bus.rvalid,
        }
        for name, condition in cycles.items():
            registers.count(m, name, condition & ~halt, starting)
        return m

    def _watch(self, m: Module, registers: RegisterFile, halt: Value, excused: Value) -> Value:
        """Return whether the pass has used up its cycles. That ends every loop and deadlock."""
        ticks = Signal(LIMIT_SHIFT + 1)
        left = Signal(WORD_BITS + 1, reset_less=True)
        counts = Signal()
        m.d.sync += [counts.eq(~excused), ticks.eq(gated(~halt, ticks[:-1] + counts))]
        rest_high_bits(m, ticks, halt | ticks[-1])
        with m.If(halt | ticks[-1]):
            m.d.sync += left.eq(Mux(halt, registers["CYCLE_LIMIT"], left - 1))
        return left[-1] & ~halt

    def _supervise(
        self,
        m: Module,
        registers: RegisterFile,
        halt: Signal,
        misaligned: Value,
        arising: Mapping[str, Value],
        finished: Value,
        quiet: Value,
    ) -> Value:
        """Start and stop passes, and raise their events. Return the strobe of a start."""
        events, command = registers["EVENTS"], registers["COMMAND"]
        causes = Signal(len(arising))
        m.d.sync += [
            causes.eq(causes | Cat(arising.values())),
            self.irq.eq((registers.pending["EVENTS"] & registers["IRQ_ENABLE"]).any()),
        ]
        start, starting = command.start & ~command.abort, Signal()
        # A part's last request or fault shows up to three cycles after it was halted.
        settled = Signal(4)
        m.d.sync += settled.eq(gated(halt & quiet, Cat(1, settled)))

        with m.FSM() as fsm:
            with m.State("idle"):
                with m.If(causes.any()):
                    m.d.comb += events.start_ignored.eq(start)
                    m.next = "stopping"
                with m.Elif(start & misaligned):
                    m.d.comb += events.misaligned.eq(1)
                with m.Elif(start):
                    m.d.comb += starting.eq(1)
                    m.d.sync += halt.eq(0)
                    m.next = "running"
            with m.State("running"):
                m.d.comb += events.start_ignored.eq(start)
                with m.If(causes.any() | finished):
                    m.d.sync += halt.eq(1)
                    m.next = "stopping"
            with m.State("stopping"):
                m.d.comb += events.start_ignored.eq(start)
                with m.If(settled[-1]):
                    m.d.comb += Cat(events[name] for name in arising).eq(causes)
                    m.d.comb += events.done.eq(~causes.any())
                    m.d.sync += causes.eq(Cat(arising.values()))
                    m.next = "idle"
        m.d.comb += registers["STATUS"].busy.eq(~fsm.ongoing("idle") | causes.any())
        return starting

    def waker(self) -> Value:
        return Value.cast(self.s_axil.awready)

    def fingerprint(self) -> str | None:
        return self.config.core.fingerprint and repr(self.config)

    def constants(self) -> Mapping[str, int]:
        offsets = {f"REG_{name}": register.offset for name, register in self.registers.items()}
        core = core_constants(self.config.built_core)
        return {**core, "ADDR_BITS": self.config.addr_bits, **offsets}

    def savings(self) -> Iterator[Saving]:
        return self.config.built_core.savings()

    def port_notes(self) -> Mapping[str, str]:
        return {
            "s_axil_*": "AXI4-Lite slave, for the registers.",
            "m_axi_*": "AXI4 master, for the model, the program and the work area.",
            "irq": "High while an event is set in both EVENTS and IRQ_ENABLE.",
        }

    def extra_files(self, prefix: str) -> Mapping[str, str]:
        core, addr_bits = self.config.built_core, self.config.addr_bits
        generated = generated_lines() | text_section.generated_lines()
        libraries = {"chat": text_section.C_PARTS}
        driver = Software(
            self.name, ["tokens.c"], self.registers, core, addr_bits, generated, libraries
        )
        return driver.files(prefix)
