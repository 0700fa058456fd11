"""Reads a job's inputs, then its weights, from memory."""

from amaranth import Module, Signal
from amaranth.lib import data, stream
from amaranth.lib.wiring import In
from amaranth.utils import exact_log2

from quantloom.bus import axi
from quantloom.bus.bursts import BurstReader
from quantloom.core.config import CoreConfig
from quantloom.core.planner import job_layout, plan_layout
from quantloom.lib.enables import only_when
from quantloom.lib.logic import valid_only


def read_layout(master: axi.Master, core: CoreConfig) -> data.StructLayout:
    """Return what to read for a job. Addresses count words."""
    word_bits = exact_log2(core.bus_bytes)
    address = master.word_address_bits
    return data.StructLayout(
        {
            "inputs": address,
            "input_stride": address,
            "input_words": exact_log2(core.buffer_bytes) - word_bits + 1,
            "vectors": job_layout(core)["vectors"].width,
            "weights": address,
            "weight_words": plan_layout(core)["bytes"].width - word_bits + 1,
        }
    )


class Reader(BurstReader):
    """Gives a job's words in the order in which the core takes them."""

    start: stream.Interface

    def __init__(self, master: axi.Master, core: CoreConfig) -> None:
        self._one_vector = core.vectors == 1
        super().__init__(master, In(valid_only(read_layout(master, core))))

    def elaborate(self, platform: object) -> Module:
        m = Module()
        task = Signal.like(self.start.payload, reset_less=True)
        on_weights = Signal(reset_less=True)
        address, left = self._run(max(len(task.weight_words), len(task.input_words)))

        with m.FSM() as fsm:
            with m.State("idle"):
                m.d.sync += [task.eq(self.start.payload), on_weights.eq(0)]
                with m.If(self.start.valid):
                    m.next = "next run"
            with m.State("next run"):
                with m.If(task.vectors != 0):
                    m.d.sync += [address.eq(task.inputs), left.eq(task.input_words)]
                    m.d.sync += task.vectors.eq(task.vectors - 1)
                    if not self._one_vector:
                        m.d.sync += task.inputs.eq(task.inputs + task.input_stride)
                with m.Else():
                    m.d.sync += [address.eq(task.weights), left.eq(task.weight_words)]
                    m.d.sync += on_weights.eq(1)
                m.next = "measure"
            self._request(m, on_weights)
        has_task = self.start.valid | ~fsm.ongoing("idle")
        only_when(m, has_task, task)
        self._receive(m, has_task)
        return m
