"""What the engine's core and the npu's share: all but the rounders and the FIFOs of results."""

from collections.abc import Mapping

from amaranth import Cat, Module, Signal, Value
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Member, Out

from quantloom.core.buffer import ActivationBuffer
from quantloom.core.config import CoreConfig
from quantloom.core.dot import DotProduct
from quantloom.core.job_sequencer import JobSequencer, word_stream
from quantloom.core.planner import plan_layout
from quantloom.lib.enables import lingering
from quantloom.lib.unit import Component


class CoreDatapath(Component):
    """Runs plans that the planner accepted. A subclass rounds the sums, and has their `ports`.

    `working` marks the cycles in which inputs load or a step starts, and `blocked` those in which
    waiting results hold the steps back. `later` is the shape of all vectors but the first.
    """

    plan: stream.Interface
    x: stream.Interface
    w: stream.Interface
    working: Signal
    blocked: Signal

    def __init__(
        self, config: CoreConfig, ports: Mapping[str, Member], later: CoreConfig | None = None
    ) -> None:
        self._config, self._sequencer = config, JobSequencer(config)
        shapes = [config] + [later or config] * (config.vectors - 1)
        self._dots = [DotProduct(each) for each in shapes]
        self._sum_latency = self._sequencer.latency + self._dots[0].latency
        """The most cycles from the start of a row's last step to its sum."""
        super().__init__(
            {
                "plan": In(stream.Signature(plan_layout(config))),
                "x": In(word_stream(config)),
                "w": In(word_stream(config)),
                **ports,
                "working": Out(1),
                "blocked": Out(1),
            }
        )

    def _multiply(self, m: Module, has_room: Value) -> None:
        """Feed the dot products. `has_room` must leave room for a result from every stage."""
        config = self._config
        m.submodules.sequencer = sequencer = self._sequencer
        for name in ("plan", "x", "w"):
            wiring.connect(m, wiring.flipped(getattr(self, name)), getattr(sequencer, name))

        job = sequencer.running.job
        is_float = sequencer.running.is_float if config.float_formats else 0
        is_early = self._is_early(m)
        widths = range(1, len(config.step_widths))
        wanted_widths = Cat(is_early | (sequencer.running.width >= n) for n in widths)
        for vector, dot in enumerate(self._dots):
            m.submodules[f"buffer{vector}"] = buffer = ActivationBuffer(config)
            m.submodules[f"dot{vector}"] = dot
            wanted = job.vectors > vector if vector else 1
            takes_groups = Signal(name=f"takes_groups{vector}", reset_less=True)
            takes_floats = Signal.like(
                dot.takes_floats, name=f"takes_floats{vector}", reset_less=True
            )
            m.d.sync += [
                takes_groups.eq(~sequencer.running.is_float & wanted),
                takes_floats.eq(Cat((job.format == f.code) & wanted for f in config.float_formats)),
            ]
            m.d.comb += [
                buffer.write.valid.eq(sequencer.write_vector[vector]),
                buffer.write.payload.eq(sequencer.write),
                buffer.read.eq(sequencer.read),
                buffer.address.eq(sequencer.address),
                buffer.wanted.eq(wanted_widths),
                dot.i.valid.eq(sequencer.o.valid),
                dot.i.payload.eq(sequencer.o.payload),
                dot.x.eq(buffer.o),
                dot.is_float.eq(is_float if config.decoder else 1),
                dot.format.eq(job.format),
                dot.is_early.eq(is_early),
                dot.takes_groups.eq(takes_groups),
                dot.takes_floats.eq(takes_floats),
            ]

        admit = Signal()
        m.d.sync += admit.eq(has_room)
        m.d.comb += [
            sequencer.admit.eq(admit),
            sequencer.drained.eq(self._dots[0].drained),
            self.working.eq(sequencer.working),
            self.blocked.eq(~admit),
        ]

    def _is_early(self, m: Module) -> Value:
        """From a job's last step until the next one's first has passed the dot products."""
        step, between_jobs = self._sequencer.o, Signal(init=1)
        with m.If(step.valid):
            m.d.sync += between_jobs.eq(step.payload.ends_job)
        return lingering(m, "early", between_jobs, self._dots[0].latency)
