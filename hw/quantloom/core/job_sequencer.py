"""Runs a planned job: loads its inputs into the buffers, then streams its weights row by row.

    idle -> set up -> load -+-> groups ---------------------------+-> drain -> idle
                            +-> written -> skip offset -> floats -+

A job that reuses the inputs skips `load`. Block weights go through the decoder. Inputs and float
weights need only be cut from the bus words, and never come together, so they share one Gearbox:

    x ------+-> Gearbox -+-> write, to the buffers
    w --+---+            +-> o.floats
        +-----> decoder --> o.decoded
"""

from amaranth import Cat, Const, Module, Mux, Signal, Value
from amaranth.lib import data, stream
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from quantloom.core.buffer import SCALE_BITS, buffer_write_layout, read_latency
from quantloom.core.config import HALF_BYTES, INPUT_BLOCK, CoreConfig
from quantloom.core.cursor import SET_UP_CYCLES, Cursor
from quantloom.core.dot import step_layout
from quantloom.core.gearbox import Gearbox
from quantloom.core.planner import plan_layout
from quantloom.decode import DecoderPipeline
from quantloom.lib.enables import lingering
from quantloom.lib.logic import Struct, gated, satisfies, valid_only
from quantloom.lib.pipeline import Pipeline
from quantloom.lib.unit import Component


def word_stream(config: CoreConfig) -> stream.Signature:
    """Return the signature of a stream of bus words."""
    return stream.Signature(data.StructLayout({"data": data.ArrayLayout(8, config.bus_bytes)}))


class _State:
    """The signals that the parts of the sequencer share."""

    def __init__(self, config: CoreConfig) -> None:
        layout = plan_layout(config)
        self.plan = data.View(layout, Signal(layout.size, name="plan", reset_less=True))
        is_mixed = config.decoder and config.float_lanes
        self.is_float: Value = self.plan.is_float if is_mixed else Const(bool(config.float_lanes))
        self.start_decoder = Signal()
        self.on_groups = Signal()
        """The decoder may take `w`."""
        self.loading = Signal()
        self.vector = Signal(config.vectors, reset_less=True)
        """The input vector that loads, one-hot."""
        self.scale_due = Signal(reset_less=True)
        """The next two bytes of `x` are a Q8_0 block's scale."""
        self.loaded_scale = Signal()
        self.short_length = Signal(exact_log2(config.bus_bytes), reset_less=True)
        """Bytes of the gearbox's short pieces: a scale, the weights' offset, or a row's tail."""


class JobSequencer(Component):
    """Turns a plan and its words into writes of the buffers, and then into steps of weights.

    A step starts only while `admit`, and reaches `o` at most `latency` cycles later, together with
    what the buffers `read` at `address`. `running` holds the plan until `drained` ends it.
    """

    plan: stream.Interface
    x: stream.Interface
    w: stream.Interface
    admit: Signal
    drained: Signal
    running: Struct
    working: Signal
    write: Struct
    write_vector: Signal
    read: Signal
    address: Signal
    o: stream.Interface

    def __init__(self, config: CoreConfig) -> None:
        self._config = config
        self._reading = read_latency(config)
        steps = config.steps
        self._decoder = DecoderPipeline(steps.schedule, self._reading) if steps else None
        self.latency = self._decoder.latency if self._decoder else self._reading
        write = buffer_write_layout(config)
        super().__init__(
            {
                "plan": In(stream.Signature(plan_layout(config))),
                "x": In(word_stream(config)),
                "w": In(word_stream(config)),
                "admit": In(1),
                "drained": In(1),
                "running": Out(plan_layout(config)),
                "working": Out(1),
                "write": Out(write),
                "write_vector": Out(config.vectors),
                "read": Out(1),
                "address": Out(write.members["address"]),
                "o": Out(valid_only(step_layout(config))),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        config = self._config
        # Only float weights can start at an odd byte.
        granule = 1 if config.float_lanes else HALF_BYTES
        m.submodules.gearbox = gearbox = Gearbox(config.bus_bytes, granule)
        state = _State(config)
        group_step = self._decode(m, state.plan, state.start_decoder, state.on_groups)
        cursor = Cursor(m, config, state.plan, state.is_float, group_step)
        m.d.comb += [self.running.eq(state.plan), self.address.eq(cursor.address)]
        self._control(m, state, cursor, gearbox)
        self._feed_gearbox(m, state, gearbox)
        self._deliver(m, state, cursor, gearbox)
        return m

    def _control(self, m: Module, state: _State, cursor: Cursor, gearbox: Gearbox) -> None:
        config, job, is_float = self._config, state.plan.job, state.is_float
        setting_up = Signal(SET_UP_CYCLES, reset_less=True)  # one-hot
        vectors_left = Signal(config.vectors, reset_less=True)  # one-hot, from 1 up
        m.d.sync += setting_up.eq(Cat(self.plan.ready, setting_up))

        with m.FSM():
            with m.State("idle"):
                m.d.comb += [self.plan.ready.eq(1), gearbox.flush.eq(1)]
                with m.If(self.plan.valid):
                    m.d.sync += state.plan.eq(self.plan.payload)
                    m.next = "set up"
            with m.State("set up"):
                m.d.comb += cursor.restart.eq(1)
                # The decoder gets ready while the inputs load.
                m.d.comb += state.start_decoder.eq(setting_up[0] & ~is_float)
                m.d.sync += [
                    state.vector.eq(1),
                    state.scale_due.eq(~is_float),
                    state.short_length.eq(HALF_BYTES),
                    vectors_left.eq((1 << job.vectors)[1:]),
                ]
                with m.If(~setting_up[:-1].any()):
                    with m.If(job.reuse):
                        self._start_weights(m, state)
                    with m.Else():
                        m.next = "load"
            with m.State("load"):
                self._load_inputs(m, state, cursor, gearbox)
                with m.If(cursor.ends_vector):
                    m.d.sync += state.vector.eq(state.vector << 1)
                    m.d.sync += vectors_left.eq(vectors_left >> 1)
                    with m.If(vectors_left[0] if config.vectors > 1 else 1):
                        self._start_weights(m, state)
            if config.float_lanes:
                self._float_states(m, state, cursor, gearbox)
            if config.decoder:
                with m.State("groups"), m.If(cursor.ends_block_job):
                    m.d.sync += state.on_groups.eq(0)
                    m.next = "drain"
            with m.State("drain"), m.If(self.drained):
                m.next = "idle"

    def _load_inputs(self, m: Module, state: _State, cursor: Cursor, gearbox: Gearbox) -> None:
        """Take floats a word at a time, or Q8_0 blocks: a scale, and then some words of bytes.

        If a block's scale lies in the bus word that ends the block before, it comes along with
        that. Otherwise it is due, and takes a cycle of its own. So every cycle takes a word of `x`.
        """
        scale_due, is_q8_0 = state.scale_due, ~state.is_float
        block_bits = exact_log2(INPUT_BLOCK // self._config.bus_bytes)
        ends_block = is_q8_0 & ~scale_due & cursor.address[:block_bits].all()
        m.d.comb += [
            state.loading.eq(1),
            self.x.ready.eq(1),
            gearbox.wanted.eq(1),
            gearbox.short.eq(scale_due),
            gearbox.skip.eq(ends_block & gearbox.has_spare),
            gearbox.flush.eq(cursor.ends_vector),
            state.loaded_scale.eq(self.x.valid & (scale_due | gearbox.skip)),
            cursor.loaded_word.eq(self.x.valid & ~scale_due),
        ]
        with m.If(self.x.valid):
            m.d.sync += scale_due.eq(ends_block & ~gearbox.has_spare | cursor.ends_vector & is_q8_0)

    def _start_weights(self, m: Module, state: _State) -> None:
        m.d.sync += state.short_length.eq(state.plan.job.offset)
        if self._config.float_lanes:
            with m.If(state.is_float):
                m.next = "written"
        if self._config.decoder:
            with m.If(~state.is_float):
                m.d.sync += state.on_groups.eq(1)
                m.next = "groups"

    def _float_states(self, m: Module, state: _State, cursor: Cursor, gearbox: Gearbox) -> None:
        """Whether a short piece needs a word is worked out ahead, to keep it out of `w.ready`."""
        in_spare = Signal(reset_less=True)
        size = self._config.bus_bytes
        tail_will_fit = satisfies(
            Cat(cursor.tail, gearbox.spare_after), lambda both: 0 < both % size <= both // size
        )
        with m.State("written"):  # or a row of one word would be read too soon
            m.d.sync += in_spare.eq(state.short_length == 0)
            m.next = "skip offset"
        with m.State("skip offset"):
            m.d.comb += [gearbox.wanted.eq(1), gearbox.short.eq(1), gearbox.from_spare.eq(in_spare)]
            with m.If(~in_spare):
                m.d.comb += self.w.ready.eq(1)
            with m.If(self.w.valid | in_spare):
                m.d.sync += [state.short_length.eq(cursor.tail), in_spare.eq(tail_will_fit)]
                m.next = "floats"
        with m.State("floats"):
            from_spare = cursor.at_last_word & in_spare
            m.d.comb += [
                gearbox.wanted.eq(self.admit),
                gearbox.short.eq(cursor.at_tail),
                gearbox.from_spare.eq(from_spare),
                cursor.float_step.eq(self.admit & (self.w.valid | from_spare)),
            ]
            with m.If(self.admit & ~from_spare):
                m.d.comb += self.w.ready.eq(1)
            with m.If(cursor.float_step & cursor.at_last_word):
                m.d.sync += in_spare.eq(tail_will_fit)
            with m.If(cursor.ends_float_job):
                m.next = "drain"

    def _feed_gearbox(self, m: Module, state: _State, gearbox: Gearbox) -> None:
        """Give it `x` while the inputs load, and then `w` if that holds floats."""
        reads_x = state.loading if self._config.float_lanes else Const(1)
        m.d.comb += [
            gearbox.length.eq(state.short_length),
            gearbox.i.valid.eq(Mux(reads_x, self.x.valid, self.w.valid)),
            gearbox.i.payload.eq(Mux(reads_x, self.x.payload.data, self.w.payload.data)),
        ]
        with m.If(gearbox.taken):
            m.d.comb += self.working.eq(1)

    def _deliver(self, m: Module, state: _State, cursor: Cursor, gearbox: Gearbox) -> None:
        """Write inputs as they leave the gearbox, and give each step with what the buffers read."""
        p = Pipeline(m, cursor.float_step | cursor.group_step, clocks_bubbles=True)
        m.d.comb += self.read.eq(p.valid)

        def delayed(name: str, value: Value) -> Signal:
            """A value of the cycle in which the gearbox was asked, in the newest stage."""
            early = Signal(len(value), name=name)
            m.d.comb += early.eq(value)
            return p.reg(name, p.carry(early))

        p.stage("cut")
        p.stage("piece")
        scale = Signal(SCALE_BITS, reset_less=True)
        is_writing = lingering(m, "writing", state.loading, Gearbox.LATENCY)
        with p.needed_if(is_writing):
            cut_scale = p.reg("scale", gearbox.last_half)
        with m.If(delayed("loaded_scale", state.loaded_scale)):
            m.d.sync += scale.eq(cut_scale)
        written = delayed("written", gated(cursor.loaded_word, state.vector))
        with p.needed_if(is_writing):
            address = delayed("address", cursor.address)
        m.d.comb += [
            self.write_vector.eq(written),
            self.write.address.eq(address),
            self.write.word.eq(gearbox.piece),
            self.write.scale.eq(scale),
        ]

        with p.needed_if(state.is_float):
            floats = p.delay(gearbox.piece, self._reading, "step")
        lanes = range(self._config.float_lanes)
        used = Cat(~gearbox.short | (cursor.tail > HALF_BYTES * lane) for lane in lanes)
        m.d.comb += [
            self.o.valid.eq(p.valid),
            self.o.payload.floats.eq(floats),
            self.o.payload.used.eq(delayed("used", used)),
            self.o.payload.ends_row.eq(delayed("ends_row", cursor.at_row_end)),
            self.o.payload.ends_job.eq(delayed("ends_job", cursor.at_job_end)),
        ]

    def _decode(self, m: Module, plan: Struct, start: Value, runs: Value) -> Value:
        """Hook up the decoder. Return the strobe on which the buffers are read for its steps."""
        if self._decoder is None:
            return Const(0)
        # It is always ready for a job here, since the one before has drained.
        m.submodules.decoder = decoder = self._decoder
        m.d.comb += [
            decoder.job.valid.eq(start),
            decoder.job.payload.format.eq(plan.job.format),
            decoder.job.payload.offset.eq(plan.job.offset),
            decoder.job.payload.blocks.eq(plan.blocks),
            decoder.i.valid.eq(self.w.valid & runs),
            decoder.i.payload.eq(self.w.payload),
            self.w.ready.eq(decoder.i.ready & runs),
            decoder.admit.eq(self.admit),
            self.working.eq(decoder.issued),
            self.o.payload.decoded.eq(decoder.o.payload),
        ]
        return decoder.coming
