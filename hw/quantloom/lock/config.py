"""The parameters that a LineLock shares with its WaitQueue."""

from dataclasses import dataclass

from amaranth import Value
from amaranth.utils import exact_log2

from quantloom.errors import InputError, require_one_of, require_range

WORD_SIZES = (1, 2, 4, 8, 16)
LINE_SIZES = tuple(2**power for power in range(11))
MOST_CORES = 64
LONGEST_LIMIT = 2**32


@dataclass(frozen=True, kw_only=True)
class LockConfig:
    """The geometry of the host's caches, and how long a hold may last."""

    line_bytes: int = 32
    word_bytes: int = 4
    addr_bits: int = 32
    """The width of a byte address."""
    max_cycles: int = 1024
    max_instructions: int = 64
    cores: int = 4
    """The WaitQueue has a place for each, and one more for DMA."""
    counters: bool = False
    """Whether a LineLock counts commits, forced ends, and cycles spent waiting and holding."""

    def __post_init__(self) -> None:
        require_one_of("word_bytes", self.word_bytes, WORD_SIZES)
        line_sizes = (size for size in LINE_SIZES if size >= self.word_bytes)
        require_one_of("line_bytes", self.line_bytes, line_sizes)
        require_range("addr_bits", self.addr_bits, self.offset_bits + 1, 64)
        require_range("max_cycles", self.max_cycles, 1, LONGEST_LIMIT)
        require_range("max_instructions", self.max_instructions, 1, LONGEST_LIMIT)
        require_range("cores", self.cores, 1, MOST_CORES)
        if not isinstance(self.counters, bool):
            raise InputError(f"counters must be True or False, not {self.counters!r}")

    @property
    def requesters(self) -> int:
        """Those who may ask the bus for a line: the cores' caches, then DMA."""
        return self.cores + 1

    @property
    def words(self) -> int:
        """Words in a line."""
        return self.line_bytes // self.word_bytes

    @property
    def word_bits(self) -> int:
        return 8 * self.word_bytes

    @property
    def offset_bits(self) -> int:
        """Address bits that choose a byte of a line."""
        return exact_log2(self.line_bytes)

    @property
    def line_bits(self) -> int:
        """Address bits that choose a line."""
        return self.addr_bits - self.offset_bits

    def line_of(self, address: Value) -> Value:
        """The number of the line that a byte address lies in."""
        return address[self.offset_bits :]

    def word_of(self, address: Value) -> Value:
        """Which word of its line a byte address lies in."""
        return address[exact_log2(self.word_bytes) : self.offset_bits]
