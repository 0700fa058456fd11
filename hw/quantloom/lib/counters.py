"""A loop counter whose end is a flip-flop, not a comparison, and an enable for long counters."""

from amaranth import Module, Mux, Signal, Value, signed

from quantloom.lib.enables import only_when

_FAST_BITS = 4


def rest_high_bits(m: Module, counter: Signal, cleared: Value) -> None:
    """Give an enable to the bits of an upward counter that only a carry or `cleared` can change."""
    only_when(m, cleared | counter[:_FAST_BITS].all(), counter[_FAST_BITS:])


class Countdown:
    """Counts `count` steps, again and again. `last` is high on the last one of each round."""

    def __init__(self, m: Module, name: str, count: Value, step: Value, restart: Value) -> None:
        """`restart` must last two cycles, and `count` be steady from the first of those."""
        start = Signal(signed(len(count) + 1), name=f"{name}_start", reset_less=True)
        left = Signal.like(start, name=f"{name}_left")
        self.last = left[-1]
        m.d.sync += start.eq(count - 2)
        only_when(m, restart, start)
        with m.If(restart | step):
            m.d.sync += left.eq(Mux(restart | self.last, start, left - 1))
