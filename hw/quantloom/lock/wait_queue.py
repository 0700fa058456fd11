"""The queue at the bus, where requests for a held line wait their turn."""

from collections.abc import Mapping
from functools import reduce
from operator import or_

from amaranth import Cat, Module, Signal
from amaranth.lib.wiring import In, Out

from quantloom.lib.unit import Unit
from quantloom.lock.config import LockConfig


class WaitQueue(Unit):
    """Parks requests for a line that is held or waited for, and wakes them in order of arrival.

    The bus shows each request for a line on `snoop_*` and reads `park` in the next cycle; it may
    show one every cycle. A parked request has no effect on any cache. Its requester asks again
    once `asleep` falls. Each requester has one request at a time, so the queue cannot overflow.
    Bit n of every vector belongs to requester n.
    """

    name = "wait_queue"

    snoop_valid: Signal
    snoop_requester: Signal
    snoop_line: Signal
    snoop_wait: Signal
    busy: Signal
    park: Signal
    asleep: Signal
    parked: Signal
    wanted: Signal

    def __init__(self, config: LockConfig, places: int | None = None) -> None:
        self.config = config
        count = places or config.requesters
        self.lines = [
            Signal(config.line_bits, name=f"line_{n}", reset_less=True) for n in range(count)
        ]
        """The line that each requester asked for last."""
        self.ahead = [Signal(count, name=f"ahead_{n}") for n in range(count)]
        """For each parked request, those that were parked for its line before it."""
        self.blocker = [Signal(count, name=f"blocker_{n}") for n in range(count)]
        """For each parked request, who holds its line or was served it last."""
        self.asker = Signal(count)
        """Whose request is judged in this cycle."""
        self.same_line = Signal(count, reset_less=True)
        super().__init__(
            {
                "snoop_valid": In(1),
                "snoop_requester": In(range(count)),
                "snoop_line": In(config.line_bits),
                "snoop_wait": In(count),
                "busy": In(count),
                "park": Out(1),
                "asleep": Out(count),
                "parked": Out(count),
                "wanted": Out(count),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        asker = self.asker
        for n, line in enumerate(self.lines):
            asks = self.snoop_valid & (self.snoop_requester == n)
            m.d.sync += asker[n].eq(asks)
            with m.If(asks):
                m.d.sync += line.eq(self.snoop_line)
        m.d.sync += self.same_line.eq(Cat(line == self.snoop_line for line in self.lines))

        waiters = Signal.like(asker)
        held, served = Signal(), Signal()
        is_new = (asker & ~self.parked).any()
        # A bus that ignores `asleep` and retries at once wastes cycles, but keeps the order.
        is_early = (asker & Cat(ahead.any() for ahead in self.ahead)).any()
        m.d.comb += [
            waiters.eq(self.parked & self.same_line),
            held.eq(asker.any() & self.snoop_wait.any()),
            self.park.eq(held | is_early | (is_new & waiters.any())),
            served.eq(asker.any() & ~self.park),
            self.wanted.eq(reduce(or_, self.blocker)),
        ]

        for n, (ahead, blocker) in enumerate(zip(self.ahead, self.blocker, strict=True)):
            m.d.comb += self.asleep[n].eq(ahead.any() | (blocker & self.busy).any())
            with m.If(asker[n]):
                m.d.sync += self.parked[n].eq(self.park)
                with m.If(is_new):
                    m.d.sync += ahead.eq(waiters)
                with m.If(held | served):
                    m.d.sync += blocker.eq(self.snoop_wait)
            with m.Elif(served & waiters[n]):
                m.d.sync += [ahead.eq(ahead & ~asker), blocker.eq(asker)]
        return m

    def port_notes(self) -> Mapping[str, str]:
        return {
            "snoop_valid": "The bus shows a request for a line. Write-backs are not shown",
            "snoop_requester": "Whose request it is: a core's number, or the last number for DMA",
            "snoop_line": "The line asked for, as every LineLock sees it in the same cycle",
            "snoop_wait": "From each LineLock; 0 for a requester without one",
            "busy": "From each LineLock; 0 for a requester without one",
            "park": "Drop the request shown in the cycle before: it must change no cache",
            "asleep": "Requesters that the arbiter should pass over",
            "parked": "To each LineLock",
            "wanted": "To each LineLock",
        }
