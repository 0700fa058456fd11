"""The queue of one job, which is checked and planned while another runs."""

from amaranth import Cat, Module, Mux, ResetInserter, Signal, Value
from amaranth.lib import data
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from quantloom.bus.config import EngineConfig
from quantloom.bus.reader import read_layout
from quantloom.bus.register_file import RegisterFile
from quantloom.bus.writer import write_layout
from quantloom.core.config import HALF_BYTES, INPUT_BLOCK
from quantloom.core.planner import Planner, Refusal, plan_layout
from quantloom.lib.enables import only_when
from quantloom.lib.logic import Struct
from quantloom.lib.unit import Component

_FAULTS = data.StructLayout({"format": 1, "sizes": 1, "alignment": 1})


class JobQueue(Component):
    """Copies the job registers on a start, and drops its job on an abort.

    While `advance`, a planned job leaves: with `launch` and the three parts' tasks, or with the
    first of its faults in `refused`. `overflow` marks a start that found it `full`.
    """

    advance: Signal
    launch: Signal
    plan: Struct
    read: Struct
    write: Struct
    refused: Struct
    full: Signal
    overflow: Signal

    def __init__(self, config: EngineConfig, registers: RegisterFile) -> None:
        self._config = config
        self._registers = registers
        super().__init__(
            {
                "advance": In(1),
                "launch": Out(1),
                "plan": Out(plan_layout(config.core)),
                "read": Out(read_layout(config.master, config.core)),
                "write": Out(write_layout(config.master, config.core)),
                "refused": Out(_FAULTS),
                "full": Out(1),
                "overflow": Out(1),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        core, registers = self._config.core, self._registers
        command = registers["COMMAND"]
        planner = Planner(core)
        m.submodules.planner = ResetInserter(command.abort)(planner)
        job, plan = planner.i.payload, planner.o.payload

        word_bits = exact_log2(core.bus_bytes)
        weights, inputs, results = (
            Cat(registers[f"{name}_LOW"], registers[f"{name}_HIGH"])
            for name in ("WEIGHTS", "INPUTS", "RESULTS")
        )
        input_stride, result_stride = registers["INPUT_STRIDE"], registers["RESULT_STRIDE"]

        def too_wide(name: str) -> Value:
            register: Value = registers[name.upper()]
            m.d.comb += job[name].eq(register)
            return register[len(job[name]) :].any()

        strides = Mux(job.vectors > 1, input_stride | result_stride, 0)
        faults = Signal.like(self.refused, reset_less=True)
        read = Signal.like(self.read, reset_less=True)
        write = Signal.like(self.write, reset_less=True)
        found = [
            faults.format.eq(too_wide("format")),
            faults.sizes.eq(too_wide("rows") | too_wide("columns") | too_wide("vectors")),
            faults.alignment.eq((inputs | results | strides)[:word_bits].any()),
        ]
        with m.If(planner.i.ready):
            m.d.sync += [
                *found,
                read.inputs.eq(inputs[word_bits:]),
                read.input_stride.eq(input_stride[word_bits:]),
                read.weights.eq(weights[word_bits:]),
                write.results.eq(results[word_bits:]),
                write.stride.eq(result_stride[word_bits:]),
            ]

        columns = plan.job.columns
        scale_bytes = columns[exact_log2(INPUT_BLOCK // HALF_BYTES) :]
        input_bytes = Signal(len(columns) + 1, reset_less=True)
        spill = Signal(word_bits + 1, reset_less=True)
        m.d.sync += [
            input_bytes.eq(columns + Mux(plan.is_float, columns, scale_bytes)),
            read.input_words.eq(input_bytes[word_bits:] + input_bytes[:word_bits].any()),
            spill.eq(plan.job.offset + core.bus_bytes - 1),
        ]

        bad_format = faults.format | (plan.refusal == Refusal.FORMAT)
        bad_shape = faults.sizes | (plan.refusal == Refusal.SHAPE)
        verdict = Signal.like(self.refused, reset_less=True)
        accepted = Signal(reset_less=True)
        m.d.sync += [
            verdict.format.eq(bad_format),
            verdict.sizes.eq(bad_shape & ~bad_format),
            verdict.alignment.eq(faults.alignment & ~bad_shape & ~bad_format),
            accepted.eq(~(faults.alignment | bad_shape | bad_format)),
        ]

        places = read.inputs, read.input_stride, read.weights, write
        only_when(m, planner.i.valid, faults, *places)
        planning = ~planner.i.ready & ~planner.o.valid
        only_when(m, planning, input_bytes, read.input_words, spill, verdict, accepted)

        start = command.start & ~command.abort
        leaves = planner.o.valid & self.advance
        m.d.comb += [
            planner.i.valid.eq(start),
            job.offset.eq(weights),
            planner.o.ready.eq(self.advance),
            self.full.eq(~planner.i.ready),
            self.overflow.eq(start & self.full),
            self.launch.eq(leaves & accepted),
            self.refused.eq(Mux(leaves, verdict, 0)),
            self.plan.eq(plan),
            self.read.eq(read),
            self.read.vectors.eq(plan.job.vectors),
            self.read.weight_words.eq((plan.bytes + spill)[word_bits:]),
            self.write.eq(write),
            self.write.vectors.eq(plan.job.vectors),
        ]
        return m
