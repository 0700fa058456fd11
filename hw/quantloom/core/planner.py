"""Checks a job, and works out its sizes."""

from amaranth import Cat, Const, Module, Mux, Shape, Signal
from amaranth.lib import data, enum, stream
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from quantloom.core.config import INPUT_BLOCK, MAX_ROWS, CoreConfig
from quantloom.formats import BlockFormat, FloatFormat
from quantloom.formats.description import CODE_BITS
from quantloom.lib.enables import only_when
from quantloom.lib.unit import Component


class Refusal(enum.Enum, shape=2):
    """Why a job cannot run."""

    NONE = 0
    FORMAT = 1
    """Its type is not built in."""
    SHAPE = 2
    """A size is zero or too large, or the row is no whole number of blocks."""


def job_layout(config: CoreConfig) -> data.StructLayout:
    """Return the fields of a job."""
    return data.StructLayout(
        {
            "format": CODE_BITS,
            "rows": Shape.cast(range(MAX_ROWS + 1)),
            "columns": Shape.cast(range(config.buffer_bytes + 1)),
            "vectors": Shape.cast(range(config.vectors + 1)),
            "offset": exact_log2(config.bus_bytes),
            "reuse": 1,
        }
    )


def plan_layout(config: CoreConfig) -> data.StructLayout:
    """Return the fields of a job with what the planner adds. Sizes are those of all its weights.

    `width` is the place of its steps' width among the core's.
    """
    blocks = {
        each: MAX_ROWS * (config.max_columns(each) // each.weights) for each in config.formats
    }
    return data.StructLayout(
        {
            "job": job_layout(config),
            "refusal": Refusal,
            "is_float": 1,
            "width": (len(config.step_widths) - 1).bit_length(),
            "blocks": max(blocks.values()).bit_length(),
            "bytes": max(count * each.bytes for each, count in blocks.items()).bit_length(),
        }
    )


class Planner(Component):
    """Holds one job, and offers its plan `latency` cycles after taking it. All of the plan but
    `bytes` is steady a cycle earlier.

    It divides and multiplies a bit a cycle, which costs no DSP and hides behind the running job.
    """

    i: stream.Interface
    o: stream.Interface

    def __init__(self, config: CoreConfig) -> None:
        self._config = config
        self._column_bits = exact_log2(config.buffer_bytes)
        self._size_bits = max(2, *(each.bytes for each in config.formats)).bit_length()
        self.latency = 2 + self._column_bits + 1 + self._size_bits
        super().__init__(
            {
                "i": In(stream.Signature(job_layout(config))),
                "o": Out(stream.Signature(plan_layout(config))),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        config = self._config
        plan = Signal.like(self.o.payload, reset_less=True)
        job = plan.job
        m.d.comb += self.o.payload.eq(plan)

        known = Signal(reset_less=True)
        block_weights = Signal(range(max(f.weights for f in config.formats) + 1), reset_less=True)
        block_bytes = Signal(self._size_bits)
        m.d.sync += [known.eq(0), plan.is_float.eq(0), plan.width.eq(0), block_weights.eq(0)]
        with m.Switch(job.format):
            for format in config.formats:
                with m.Case(format.code):
                    m.d.comb += block_bytes.eq(format.bytes)
                    m.d.sync += [
                        known.eq(1),
                        plan.is_float.eq(isinstance(format, FloatFormat)),
                        block_weights.eq(format.weights),
                    ]
                    if config.steps and isinstance(format, BlockFormat):
                        width = config.step_widths.index(config.steps.widths[format])
                        m.d.sync += plan.width.eq(width)

        # Read from the top: the columns, a zero while the last quotient bit is used, the bytes.
        digits = Signal(self._size_bits + 1 + self._column_bits, reset_less=True)
        digits_left = Signal(range(len(digits)), reset_less=True)
        remainder = Signal.like(block_weights)
        quotient_bit = Signal(reset_less=True)
        m.d.sync += [digits.eq(digits << 1), digits_left.eq(digits_left - 1)]

        longest = Mux(plan.is_float, config.buffer_bytes // 2, config.buffer_bytes)
        splits_input_block = ~plan.is_float & job.columns[: exact_log2(INPUT_BLOCK)].any()
        bad_size = Signal(reset_less=True)
        m.d.sync += bad_size.eq(
            (job.rows == 0)
            | (job.columns == 0)
            | (job.columns > longest)
            | splits_input_block
            | (job.vectors == 0)
            | (job.vectors > config.vectors)
        )

        looked_up = known, plan.is_float, plan.width, block_weights, bad_size
        only_when(m, ~self.i.ready & ~self.o.valid, *looked_up, digits, digits_left)

        with m.FSM():
            with m.State("empty"):
                m.d.comb += self.i.ready.eq(1)
                with m.If(self.i.valid):
                    m.d.sync += job.eq(self.i.payload)
                    m.next = "look up"
            with m.State("look up"):
                m.d.sync += [
                    digits.eq(Cat(block_bytes, Const(0, 1), job.columns)),
                    digits_left.eq(len(digits) - 1),
                    # The top bit alone is less than any block, in a row that the buffer holds.
                    remainder.eq(job.columns[-1]),
                    Cat(quotient_bit, plan.blocks, plan.bytes).eq(0),
                ]
                m.next = "count blocks"
            with m.State("count blocks"):  # rows * (columns / block_weights)
                m.d.sync += plan.blocks.eq((plan.blocks << 1) + Mux(quotient_bit, job.rows, 0))
                widened = Cat(digits[-1], remainder)
                fits = widened >= block_weights
                with m.If(digits_left == self._size_bits):
                    m.next = "count bytes"
                with m.Else():
                    m.d.sync += [
                        quotient_bit.eq(fits),
                        remainder.eq(Mux(fits, widened - block_weights, widened)),
                    ]
            with m.State("count bytes"):
                shape = Mux(bad_size | remainder.any(), Refusal.SHAPE, Refusal.NONE)
                m.d.sync += [
                    plan.bytes.eq((plan.bytes << 1) + Mux(digits[-1], plan.blocks, 0)),
                    plan.refusal.eq(Mux(known, shape, Refusal.FORMAT)),
                ]
                with m.If(digits_left == 0):
                    m.next = "ready"
            with m.State("ready"):
                m.d.comb += self.o.valid.eq(1)
                with m.If(self.o.ready):
                    m.next = "empty"
        return m
