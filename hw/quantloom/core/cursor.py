"""Where a running job is: in which row, and at which address of the activation buffers."""

from amaranth import Cat, Const, Module, Mux, Signal, Value
from amaranth.utils import exact_log2

from quantloom.core.buffer import buffer_write_layout
from quantloom.core.config import CoreConfig
from quantloom.lib.counters import Countdown
from quantloom.lib.enables import only_when
from quantloom.lib.logic import Struct, select

SET_UP_CYCLES = 3
"""How long `restart` must last: for the row's length, the counters' start values, and them."""


class Cursor:
    """Goes along the buffers once for each input vector that loads, and then once for each row.

    Three strobes move it. `loaded_word` and `float_step` go on by a bus word, and `group_step` by
    a step of block weights, which may span several words. Each `ends_*` marks the last such strobe,
    and each `at_*` says that the next will be.
    """

    def __init__(
        self, m: Module, config: CoreConfig, plan: Struct, is_float: Value, group_step: Value
    ) -> None:
        self.restart = Signal()
        self.loaded_word = Signal()
        self.float_step = Signal()
        self.group_step = group_step
        job, word_bits, widths = plan.job, exact_log2(config.bus_bytes), config.step_widths

        # A row of the buffer has a byte for each block weight, or two for each float.
        float_bytes = Cat(0, job.columns)
        row_bytes = Mux(is_float, float_bytes, job.columns)[: len(job.columns)]
        self.tail = float_bytes[:word_bits] if config.float_lanes else Const(0, word_bits)
        """A float row's bytes past its last whole word. The next row starts right after them."""
        row_words = Signal(len(row_bytes) - word_bits, reset_less=True)
        row_steps = Signal(len(row_bytes) - exact_log2(widths[0]), reset_less=True)
        step_words = Signal(range(widths[-1] // config.bus_bytes + 1), reset_less=True)
        has_tail = Signal(reset_less=True)
        m.d.sync += [
            row_words.eq(row_bytes[word_bits:] + self.tail.any()),
            row_steps.eq(select(plan.width, [job.columns[exact_log2(w) :] for w in widths])),
            step_words.eq(select(plan.width, [Const(w // config.bus_bytes) for w in widths])),
            has_tail.eq(self.tail.any()),
        ]
        only_when(m, self.restart, row_words, row_steps, step_words, has_tail)

        word_step = self.loaded_word | self.float_step
        words = Countdown(m, "words", row_words, word_step, self.restart)
        steps = Countdown(m, "steps", row_steps, group_step, self.restart)
        self.at_last_word, self.at_tail = words.last, words.last & has_tail
        self.ends_vector = self.loaded_word & words.last
        ends_float_row, ends_block_row = self.float_step & words.last, group_step & steps.last
        ends_row = ends_float_row | ends_block_row
        rows = Countdown(m, "rows", job.rows, ends_row, self.restart)
        # Without the strobes. The placer would pull those to wherever a copy of them is going.
        self.at_row_end = Mux(is_float, words.last, steps.last)
        self.at_job_end = self.at_row_end & rows.last
        # A state that waits for its own kind of end has none of the other's logic in its path.
        self.ends_float_job = ends_float_row & rows.last
        self.ends_block_job = ends_block_row & rows.last

        self.address = Signal(buffer_write_layout(config).members["address"], reset_less=True)
        with m.If(self.restart | self.ends_vector | ends_row):
            m.d.sync += self.address.eq(0)
        with m.Elif(word_step | group_step):
            m.d.sync += self.address.eq(self.address + Mux(group_step, step_words, 1))
