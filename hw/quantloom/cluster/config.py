"""The parameters of a cluster, and the waiting times that follow from them."""

from dataclasses import dataclass

from amaranth.utils import exact_log2

from quantloom.errors import InputError, require_one_of, require_range
from quantloom.lock import LockConfig

FEWEST_CORES, MOST_CORES = 2, 16
WAY_COUNTS = (2, 4, 8)
SET_COUNTS = tuple(2**power for power in range(9))

TURN_CYCLES = 4
"""A bus transaction's cycles besides its data: three to snoop, and one to finish a fill."""
MISS_CYCLES = 6
"""A miss's cycles off the bus: a LOCK's claim, two to look up, two to arbitrate, the answer."""
STORE_HIT_CYCLES = 4
"""The longest that a store to an owned line takes: a look-up, two of a snoop, the write."""
GUARD_CYCLES = 128
"""The longest that a reservation keeps its line: time for RISC-V's loop of 16 instructions."""


@dataclass(frozen=True, kw_only=True)
class ClusterConfig(LockConfig):
    """A `LockConfig`, and the shape of each core's cache."""

    addr_bits: int = 28
    sets: int = 32
    ways: int = 2
    """At least two, since an ordinary access must find room beside the held line."""
    reservations: bool = False
    """Whether cores have load-reserved and store-conditional."""

    def __post_init__(self) -> None:
        require_range("cores", self.cores, FEWEST_CORES, MOST_CORES)
        require_one_of("sets", self.sets, SET_COUNTS)
        require_one_of("ways", self.ways, WAY_COUNTS)
        if not isinstance(self.reservations, bool):
            raise InputError(f"reservations must be True or False, not {self.reservations!r}")
        super().__post_init__()
        index_bits = self.offset_bits + exact_log2(self.sets)
        require_range("addr_bits", self.addr_bits, index_bits + 1, 64)

    def hand_over_cycles(self, burst_cycles: int) -> int:
        """The worst hand-over, if memory takes at most `burst_cycles` to read or write a line.

        The holder publishes every word. Then each requester has the bus once, to write a line back
        and fetch another. One turn more is for a LOCK that first lets the waiters have its line.
        """
        turn = TURN_CYCLES + 2 * burst_cycles + GUARD_CYCLES * self.reservations
        return self.words * STORE_HIT_CYCLES + (self.requesters + 1) * turn + MISS_CYCLES

    def longest_wait(self, burst_cycles: int) -> int:
        """The cycles within which every request of a core or of DMA is answered."""
        return self.requesters * (self.max_cycles + self.hand_over_cycles(burst_cycles))
