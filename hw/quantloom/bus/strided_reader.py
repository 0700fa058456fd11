"""Reads one run of words, or rows that lie a fixed distance apart."""

from amaranth import Module, Signal
from amaranth.lib import data, stream
from amaranth.lib.wiring import In

from quantloom.bus import axi
from quantloom.bus.bursts import BurstReader
from quantloom.lib.enables import only_when


class StridedReader(BurstReader):
    """Takes a task once it has asked for all of the one before, so their words follow at once.

    A task is a run of `words` from `address`, which counts words, and `more` runs after it, each
    `stride` words further on. Without `more_bits` there is one run.
    """

    start: stream.Interface

    def __init__(
        self, master: axi.Master, count_bits: int, more_bits: int = 0, stride: int = 0
    ) -> None:
        self._stride = stride
        task = {"address": master.word_address_bits, "words": count_bits, "more": more_bits}
        super().__init__(master, In(stream.Signature(data.StructLayout(task))))

    def elaborate(self, platform: object) -> Module:
        m = Module()
        task = self.start.payload
        address, left = self._run(len(task.words))
        more = Signal.like(task.more, name="more", reset_less=True)
        row_words = Signal(range(self._stride + 1), reset_less=True)
        gap = Signal.like(row_words, name="gap")
        is_last_run = Signal(reset_less=True)
        m.d.sync += [is_last_run.eq(more == 0), gap.eq(self._stride - row_words)]

        with m.FSM() as fsm:
            with m.State("idle"):
                m.d.comb += self.start.ready.eq(1)
                m.d.sync += [address.eq(task.address), left.eq(task.words)]
                m.d.sync += [more.eq(task.more), row_words.eq(task.words)]
                with m.If(self.start.valid):
                    m.next = "measure"
            with m.State("next run"):
                if len(more):
                    m.d.sync += [address.eq(address + gap), left.eq(row_words), more.eq(more - 1)]
                m.next = "measure"
            self._request(m, is_last_run)
        has_task = self.start.valid | ~fsm.ongoing("idle")
        only_when(m, has_task, address, left, more, row_words)
        only_when(m, fsm.ongoing("measure"), is_last_run, gap)
        self._receive(m, has_task)
        return m
