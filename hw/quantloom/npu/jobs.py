"""The core's next job, whose words are read while the one before still runs."""

from amaranth import Cat, Module, Mux, Signal
from amaranth.lib import data, stream
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from quantloom.core.config import HALF_BYTES, INPUT_BLOCK
from quantloom.core.planner import Planner, Refusal, job_layout, plan_layout
from quantloom.lib.enables import only_when
from quantloom.lib.logic import gated
from quantloom.lib.unit import Component
from quantloom.npu.config import TILE, NpuConfig, i8

MORE_BITS = exact_log2(TILE)
"""Counts the rows of I8, of which a head has at most a tile's worth."""
_SIZES = ("format", "rows", "columns", "vectors")
_OFFSET_BITS = 32


def read_bits(config: NpuConfig) -> int:
    """Return the width of a count of a job's words."""
    core = config.built_core
    return plan_layout(core)["bytes"].width - exact_log2(core.bus_bytes) + 1


class NextJob(Component):
    """Holds one job until its inputs and weights are asked for and the core has its plan.

    `refused` stays high if the core cannot run it. `is_cached` goes with the plan.
    """

    i: stream.Interface
    read: stream.Interface
    plan: stream.Interface
    is_cached: Signal
    refused: Signal

    def __init__(self, config: NpuConfig) -> None:
        self._config = config
        core, words = config.built_core, config.master.word_address_bits
        job = {
            **{name: job_layout(core)[name].shape for name in _SIZES},
            "inputs": words,
            "stride": min(words, _OFFSET_BITS - exact_log2(core.bus_bytes)) * (core.vectors > 1),
            "weights": config.addr_bits,
            "is_cached": 1,
        }
        read = {"address": words, "words": read_bits(config), "more": MORE_BITS}
        super().__init__(
            {
                "i": In(stream.Signature(data.StructLayout(job))),
                "read": Out(stream.Signature(data.StructLayout(read))),
                "plan": Out(stream.Signature(plan_layout(core))),
                "is_cached": Out(1),
                "refused": Out(1),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        core, given = self._config.built_core, self.i.payload
        m.submodules.planner = planner = Planner(core)
        job, plan = planner.i.payload, planner.o.payload
        word_bits = exact_log2(core.bus_bytes)
        m.d.comb += [
            *(job[name].eq(given[name]) for name in _SIZES),
            job.offset.eq(given.weights),
            planner.i.valid.eq(self.i.valid),
            self.i.ready.eq(planner.i.ready),
            self.plan.payload.eq(plan),
        ]

        read = Signal.like(self.read.payload, name="read", reset_less=True)
        weights = Signal.like(read.address, name="weights")
        stride = Signal.like(given.stride, name="stride", reset_less=True)
        inputs_left = Signal.like(given.vectors, name="inputs_left", reset_less=True)
        columns, is_strided = plan.job.columns, Signal(reset_less=True)
        scale_bytes = columns[exact_log2(INPUT_BLOCK // HALF_BYTES) :]
        input_bytes = Signal(len(columns) + 1, reset_less=True)
        bytes_read = Signal(len(plan.bytes), reset_less=True)
        spill = Signal(word_bits + 1, reset_less=True)
        on_weights, is_planned = Signal(), Signal()
        m.d.sync += [
            is_strided.eq(plan.job.format == i8.code),
            input_bytes.eq(columns + Mux(plan.is_float, columns, scale_bytes)),
            bytes_read.eq(Mux(on_weights, Mux(is_strided, columns, plan.bytes), input_bytes)),
            spill.eq(gated(on_weights, plan.job.offset) + core.bus_bytes - 1),
            read.words.eq((bytes_read + spill)[word_bits:]),
            read.more.eq(gated(on_weights & is_strided, plan.job.rows - 1)),
        ]
        m.d.comb += self.read.payload.eq(read)

        # Each part is done once: the core may take the plan before or after the reader is free.
        settled = Signal(2)  # The count of words takes two cycles.
        m.d.sync += settled.eq(Cat(planner.o.valid, settled))
        accepted = Signal()
        m.d.sync += accepted.eq(planner.o.valid & (plan.refusal == Refusal.NONE))
        m.d.comb += self.plan.valid.eq(accepted & ~is_planned)
        with m.If(self.plan.valid & self.plan.ready):
            m.d.sync += is_planned.eq(1)
        with m.FSM() as fsm:
            with m.State("empty"):
                m.d.sync += [read.address.eq(given.inputs), weights.eq(given.weights[word_bits:])]
                m.d.sync += [self.is_cached.eq(given.is_cached), is_planned.eq(0)]
                m.d.sync += [stride.eq(given.stride), inputs_left.eq(given.vectors)]
                with m.If(self.i.valid):
                    m.next = "plan"
            with m.State("plan"):
                m.d.sync += self.refused.eq(planner.o.valid & (plan.refusal != Refusal.NONE))
                with m.If(accepted):
                    m.next = "inputs"
            with m.State("inputs"):
                m.d.comb += self.read.valid.eq(1)
                with m.If(self.read.ready):
                    m.next = "next read"
            with m.State("next read"):
                m.d.sync += inputs_left.eq(inputs_left - 1)
                with m.If(inputs_left[1:].any()):
                    m.d.sync += read.address.eq(read.address + stride)
                    m.next = "inputs"
                with m.Else():
                    m.d.sync += [read.address.eq(weights), on_weights.eq(1), settled.eq(0)]
                    m.next = "weights"
            with m.State("weights"):
                m.d.comb += self.read.valid.eq(settled[1])
                with m.If(settled[1] & self.read.ready):
                    m.next = "leave"
            with m.State("leave"):
                with m.If(is_planned):
                    m.d.comb += planner.o.ready.eq(1)
                    m.d.sync += [on_weights.eq(0), accepted.eq(0)]
                    m.next = "empty"
        has_job = ~fsm.ongoing("empty")
        only_when(m, self.i.valid | has_job, read.address, weights, stride, inputs_left)
        sizes = is_strided, input_bytes, bytes_read, spill, read.words, read.more
        only_when(m, has_job & ~settled[1], *sizes)
        return m
