"""The npu's core, in which each vector's results wait in a FIFO of their own."""

from dataclasses import replace

from amaranth import Cat, Module, Mux, Signal, Value
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import ceil_log2

from quantloom.arith.rounder import Rounder
from quantloom.core import CoreConfig
from quantloom.core.config import INPUT_BLOCK
from quantloom.core.datapath import CoreDatapath
from quantloom.lib.decoupler import Decoupler
from quantloom.lib.enables import only_when
from quantloom.lib.logic import select
from quantloom.lib.pipeline import delayed
from quantloom.lib.ram_fifo import RamFifo
from quantloom.vector.operation import COUNT_BITS
from quantloom.vector.unit import NUMBER

RESULTS_HELD = 512
"""The core goes on for so many rows while the vector unit is busy. They fill one block RAM."""


class NpuCore(CoreDatapath):
    """After `fetch`, `y` gives the next `count` results of the chosen `vector`.

    A job gives none to vectors that it lacks.
    """

    vector: Signal
    fetch: Signal
    count: Signal
    y: stream.Interface

    def __init__(self, config: CoreConfig) -> None:
        # Two vectors are the build for small FPGAs, whose DSPs the first takes.
        later = replace(config, multipliers=0) if config.vectors == 2 else None
        ports = {
            "vector": In(ceil_log2(config.vectors)),
            "fetch": In(1),
            "count": In(COUNT_BITS),
            "y": Out(stream.Signature(NUMBER)),
        }
        super().__init__(config, ports, later)
        # If no row takes fewer than two cycles, two vectors take turns on a rounder.
        is_slow = not config.float_formats and config.step_widths[-1] < INPUT_BLOCK
        self._turns = min(2 if is_slow else 1, config.vectors)
        self._rounders = [Rounder(dot.sum_shape) for dot in self._dots[:: self._turns]]
        self._rounding = self._rounders[0].latency + (self._turns > 1)
        self._latency = self._sum_latency + self._rounding + self._turns + RamFifo.LATENCY

    def elaborate(self, platform: object) -> Module:
        m = Module()
        fifos = [RamFifo(NUMBER, RESULTS_HELD) for _ in self._dots]
        self._multiply(m, self._has_room(m, fifos))
        self._round(m, fifos)
        for number, fifo in enumerate(fifos):
            m.submodules[f"results{number}"] = fifo
        m.submodules.head = head = Decoupler(NUMBER)
        wiring.connect(m, head.o, wiring.flipped(self.y))
        if len(fifos) == 1:
            wiring.connect(m, fifos[0].o, head.i)
        else:
            self._fetch(m, fifos, head.i)
        return m

    def _fetch(self, m: Module, fifos: list[RamFifo], head: stream.Interface) -> None:
        """Move just an operation's results ahead, since the next may choose another vector."""
        reading = Signal(len(fifos))  # one-hot, or zero
        left = Signal(COUNT_BITS + 1, reset_less=True)  # negative on the last result
        m.d.comb += [
            head.valid.eq((reading & Cat(fifo.o.valid for fifo in fifos)).any()),
            head.payload.eq(select(self.vector, [fifo.o.payload.value for fifo in fifos])),
            *(fifo.o.ready.eq(head.ready & reading[n]) for n, fifo in enumerate(fifos)),
        ]
        is_reading = Signal()
        with m.If(~is_reading):
            m.d.sync += [left.eq(self.count - 2), is_reading.eq(self.fetch)]
            m.d.sync += reading.eq(self.fetch << self.vector)
        with m.Elif(head.valid & head.ready):
            m.d.sync += left.eq(left - 1)
            with m.If(left[-1]):
                m.d.sync += [reading.eq(0), is_reading.eq(0)]
        only_when(m, self.fetch | is_reading, left)

    def _round(self, m: Module, fifos: list[RamFifo]) -> None:
        """Take each sum of the job's vectors through a rounder into its FIFO."""
        for number, rounder in enumerate(self._rounders):
            m.submodules[f"rounder{number}"] = rounder
            sums = [dot.o for dot in self._dots[number * self._turns :][: self._turns]]
            exact, valid = Value.cast(sums[0].payload), sums[0].valid
            if self._turns > 1:
                either = Signal.like(exact, name=f"either{number}", reset_less=True)
                m.d.sync += either.eq(Mux(sums[0].valid, exact, sums[-1].payload))
                in_turn = valid | delayed(m, f"second{number}", valid, 1)
                only_when(m, in_turn, either)
                exact, valid = either, delayed(m, f"either{number}_valid", in_turn, 1)
            m.d.comb += [rounder.i.payload.eq(exact), rounder.i.valid.eq(valid)]

        for vector, (dot, fifo) in enumerate(zip(self._dots, fifos, strict=True)):
            number, turn = divmod(vector, self._turns)
            # Asked early, since the next job's plan is there before this one's last sums are.
            in_job = self._sequencer.running.job.vectors > vector if vector else 1
            latency = dot.sum_latency + self._rounding + turn
            arrives = delayed(m, f"rounded{vector}", dot.ends_row & in_job, latency)
            m.d.comb += [
                fifo.i.valid.eq(arrives),
                fifo.i.payload.eq(self._rounders[number].o.payload.value),
            ]

    def _has_room(self, m: Module, fifos: list[RamFifo]) -> Value:
        """The FIFOs lie far apart, so each one's answer has a register, and is a cycle late."""
        has_room = Signal(len(fifos))
        m.d.sync += has_room.eq(Cat(x.level < RESULTS_HELD - self._latency for x in fifos))
        return has_room.all()
