"""Takes jobs and words, and issues a block's steps once all its bytes have come."""

from amaranth import Cat, Module, Mux, Signal, Value
from amaranth.lib import stream
from amaranth.lib.wiring import In, Out

from quantloom.decode.schedule import Schedule
from quantloom.decode.windows import alignment_bits, ring_row_bits
from quantloom.lib.enables import only_when
from quantloom.lib.unit import Component


class StepSequencer(Component):
    """The decoder's only control state.

    A job spends a cycle looking up its format and one being checked, in which `starting` is high,
    and `changed` too if its format is a new one. `slot` is that format's place in the list. While
    `issued`, `step` is the step's number, `base` the ring address of its block without its
    `alignment_bits`, `ends_block` marks its last step, and `last` the job's. `delay` is for the
    rings. Steps wait for `admit`; a new format waits for `drained`.
    """

    LATENCY = 2
    """Cycles from a block's last word to its first step."""

    job: stream.Interface
    i: stream.Interface
    admit: Signal
    drained: Signal
    starting: Signal
    changed: Signal
    refused: Signal
    issued: Signal
    ends_block: Signal
    last: Signal
    slot: Signal
    step: Signal
    base: Signal
    delay: Signal

    def __init__(self, schedule: Schedule) -> None:
        self._schedule = schedule
        self._config = config = schedule.config
        super().__init__(
            {
                "job": In(stream.Signature(config.job_layout)),
                "i": In(stream.Signature(config.word_layout)),
                "admit": In(1),
                "drained": In(1),
                "starting": Out(1),
                "changed": Out(1),
                "refused": Out(1),
                "issued": Out(1),
                "ends_block": Out(1),
                "last": Out(1),
                "slot": Out(range(len(config.formats))),
                "step": Out(schedule.step_bits),
                "base": Out(ring_row_bits(config) + config.offset_bits - alignment_bits(config)),
                "delay": Out(1),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        config = self._config
        job = self.job.payload
        largest = max(format.bytes for format in config.formats)
        offset = job.offset[: config.offset_bits]

        # Take a job, and look up its format.
        busy, looking_up, known = Signal(), Signal(), Signal()
        code = Signal.like(job.format, reset_less=True)
        size = Signal(range(largest + 1), reset_less=True)
        last_step = Signal.like(self.step, reset_less=True)
        accepted = self.job.valid & self.job.ready
        m.d.comb += self.job.ready.eq(~busy & self._may_follow(m, code, known))
        m.d.sync += [looking_up.eq(accepted), self.starting.eq(looking_up)]
        with m.If(accepted):
            m.d.sync += [busy.eq(1), code.eq(job.format)]
        with m.If(looking_up):
            m.d.sync += known.eq(code.matches(*(format.code for format in config.formats)))
        with m.Switch(code[: max(format.code for format in config.formats).bit_length()]):
            for slot, format in enumerate(config.formats):
                # The last format stands in for unknown codes, which saves their logic.
                with m.Default() if format is config.formats[-1] else m.Case(format.code):
                    m.d.sync += [
                        self.slot.eq(slot),
                        size.eq(format.bytes),
                        last_step.eq(self._schedule.step_count(format) - 1),
                    ]

        size_less_word = Signal(range(-config.bus_bytes, largest), reset_less=True)
        m.d.sync += size_less_word.eq(size - config.bus_bytes)

        only_when(m, looking_up, self.slot, size, last_step)
        only_when(m, self.starting, size_less_word)

        # Receive blocks. Both counts are offset so that a sign bit is their only test.
        receiving = Signal()
        blocks_less_two = Signal(range(-1, 1 << config.count_bits), reset_less=True)
        missing_less_one = Signal(
            range(-config.bus_bytes, largest + config.bus_bytes), reset_less=True
        )
        one_waits, two_wait = Signal(), Signal()
        is_final, is_complete = blocks_less_two[-1], missing_less_one[-1]
        received = Signal()
        has_enough: Value = is_complete & is_final
        if min(format.bytes for format in config.formats) < config.bus_bytes:
            # A word can complete several small blocks, which are counted one a cycle.
            has_enough |= missing_less_one + size < 0
        m.d.comb += [
            self.refused.eq(self.starting & (~known | is_final)),
            received.eq(receiving & ~two_wait & is_complete),
            self.i.ready.eq(receiving & ~two_wait & ~has_enough),
        ]
        # The count comes in through its adder, since setting flip-flops takes no logic.
        change = Signal.like(blocks_less_two, reset_less=True)
        m.d.sync += change.eq(Mux(busy, -1, job.blocks))
        with m.If(~busy):
            m.d.sync += [blocks_less_two.eq(-1), missing_less_one.eq(offset)]
        with m.Else():
            with m.If(~receiving | received):
                m.d.sync += blocks_less_two.eq(blocks_less_two + change)
            taken = self.i.valid & self.i.ready
            with_block = Mux(taken, size_less_word, size)
            without = Mux(taken, -config.bus_bytes, Mux(looking_up, -1, 0))
            addend = Mux(self.starting | received, with_block, without)
            m.d.sync += missing_less_one.eq(missing_less_one + addend)
        with m.If(self.starting):
            m.d.sync += receiving.eq(~self.refused)
        with m.Elif(received & is_final):
            m.d.sync += receiving.eq(0)

        # Issue their steps.
        finished = Signal()
        aligned = alignment_bits(config)
        m.d.comb += [
            self.issued.eq(one_waits & self.admit),
            finished.eq(self.issued & (self.step == last_step)),
            self.last.eq(finished & ~receiving & ~two_wait),
        ]
        with m.If(received != finished):
            m.d.sync += Cat(one_waits, two_wait).eq(Mux(received, Cat(1, one_waits), two_wait))
        with m.If(finished):
            m.d.sync += [self.step.eq(0), self.base.eq(self.base + size[aligned:])]
        with m.Elif(self.issued):
            m.d.sync += self.step.eq(self.step + 1)
        with m.If(~busy):
            delay = offset[:aligned]
            m.d.sync += [self.base.eq(offset[aligned:] + delay), self.delay.eq(delay)]
        only_when(m, accepted | looking_up, change)
        only_when(m, accepted | busy, blocks_less_two, missing_less_one, self.base)
        m.d.comb += self.ends_block.eq(finished)
        with m.If(self.refused | self.last):
            m.d.sync += busy.eq(0)
        return m

    def _may_follow(self, m: Module, code: Signal, known: Signal) -> Value | int:
        """Whether the waiting job may start behind steps that are still in the pipeline."""
        if len(self._config.formats) == 1:
            m.d.comb += self.changed.eq(1)
            return 1
        repeats = Signal()
        is_same = known & (self.job.payload.format == code)
        m.d.sync += repeats.eq(self.job.valid & ~self.job.ready & is_same)
        with m.If(self.job.valid & self.job.ready):
            m.d.sync += self.changed.eq(~is_same)
        return self.drained | repeats
