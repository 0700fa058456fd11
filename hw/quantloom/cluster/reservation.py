"""Load-reserved and store-conditional, beside one core's cache."""

from amaranth import Module, Signal
from amaranth.lib import enum
from amaranth.lib.wiring import In, Out

from quantloom.cluster.config import GUARD_CYCLES
from quantloom.lib.unit import Component
from quantloom.lock import LockConfig


class ReservingOp(enum.IntEnum, shape=3):
    """The two codes that `Op` leaves free."""

    LOAD_RESERVED = 6
    STORE_CONDITIONAL = 7


class Reservation(Component):
    """Is `intact` for the line at `address` until another cache is given that line, or a trap.

    A load-reserved takes its line for writing. If it had to fetch it, `guards` keeps the bus from
    showing a request for it until the store-conditional, for at most `GUARD_CYCLES`. So a short
    loop succeeds by its second try, and a core that only spins on such loads starves nobody.
    """

    address: Signal
    loads: Signal
    stores: Signal
    ready: Signal
    trap: Signal
    bus_line: Signal
    granted: Signal
    snooped: Signal
    intact: Signal
    guards: Signal

    def __init__(self, config: LockConfig) -> None:
        self._config = config
        strobes = ("loads", "stores", "ready", "trap", "granted", "snooped")
        super().__init__(
            {
                "address": In(config.addr_bits),
                "bus_line": In(config.line_bits),
                **dict.fromkeys(strobes, In(1)),
                "intact": Out(1),
                "guards": Out(1),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        line, reserved = Signal.like(self.bus_line, reset_less=True), Signal()
        guarding, cycles_left = Signal(), Signal(range(-1, GUARD_CYCLES), reset_less=True)
        asked, on_bus = self._config.line_of(self.address), self.bus_line == line
        m.d.comb += [self.intact.eq(reserved & (asked == line)), self.guards.eq(guarding & on_bus)]

        fetches = self.loads & self.granted
        with m.If(fetches | (self.loads & self.ready)):
            m.d.sync += line.eq(asked)
        with m.If(self.loads & self.ready):
            # A load can hit in the very cycle in which its line is given away.
            m.d.sync += reserved.eq(~(self.snooped & (self.bus_line == asked)))
        with m.Elif(self.snooped & on_bus):
            m.d.sync += reserved.eq(0)

        is_fetching = Signal()
        m.d.sync += is_fetching.eq(fetches | (is_fetching & ~self.ready))
        m.d.sync += cycles_left.eq(cycles_left - 1)
        with m.If(fetches | is_fetching):
            m.d.sync += [guarding.eq(1), cycles_left.eq(GUARD_CYCLES - 2)]
        with m.Elif(cycles_left[-1]):
            m.d.sync += guarding.eq(0)
        with m.If((self.stores & self.ready) | self.trap):
            m.d.sync += [reserved.eq(0), guarding.eq(0)]
        return m
