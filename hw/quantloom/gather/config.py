"""What a gather unit is built for."""

from dataclasses import dataclass
from functools import cached_property

from amaranth.lib import data
from amaranth.utils import ceil_log2, exact_log2

from quantloom.decode import DecoderConfig
from quantloom.errors import choose, require_range
from quantloom.formats import CATALOGUE, BlockFormat
from quantloom.formats.description import CODE_BITS
from quantloom.formats.needs import needed_bytes

FLOATS = {"fp32": (8, 23), "fp16": (5, 10)}
"""The bits of the exponent and of the fraction."""


@dataclass(frozen=True)
class GatherConfig:
    """The parameters of a `Gather`. A `BlockSampler` takes only `formats` and `answer`."""

    formats: tuple[BlockFormat, ...] = CATALOGUE
    answer: str = "fp32"
    """The type to which a weight is rounded."""
    bus_bytes: int = 8
    addr_bits: int = 32
    """The width of a byte's address."""
    row_bits: int = 20
    column_bits: int = 18
    """The width of a column, and of a row's length."""
    in_flight: int = 32
    """The most requests that wait for their words."""

    def __post_init__(self) -> None:
        # The formats and the bus follow the decoder's rules.
        formats = DecoderConfig(self.formats, bus_bytes=self.bus_bytes).formats
        object.__setattr__(self, "formats", formats)
        object.__setattr__(self, "answer", choose("type of answer", self.answer, FLOATS))
        require_range("addr_bits", self.addr_bits, 12, 64)
        require_range("row_bits", self.row_bits, 1, 32)
        require_range("column_bits", self.column_bits, 10, 32)
        require_range("in_flight", self.in_flight, 4, 1024)

    @property
    def lane_bits(self) -> int:
        """The width of a byte's place in a word."""
        return exact_log2(self.bus_bytes)

    @property
    def index_bits(self) -> int:
        """The width of a weight's place in its block."""
        return ceil_log2(max(format.weights for format in self.formats))

    @cached_property
    def slot_count(self) -> int:
        """The most bytes that any weight needs."""
        return max(1, *(len(need) for format in self.formats for need in needed_bytes(format)))

    @cached_property
    def slots(self) -> list[list[tuple[int, ...]]]:
        """By format and weight, the offset of the byte in each slot. The last one is repeated."""
        return [
            [(*need, *[max(need, default=0)] * (self.slot_count - len(need))) for need in needs]
            for needs in map(needed_bytes, self.formats)
        ]

    @property
    def request_layout(self) -> data.StructLayout:
        """A tensor, and a weight in it."""
        tensor = {"format": CODE_BITS, "base": self.addr_bits, "row_length": self.column_bits}
        return data.StructLayout({**tensor, "row": self.row_bits, "column": self.column_bits})

    @property
    def answer_layout(self) -> data.StructLayout:
        """A float's bits."""
        return data.StructLayout({"value": 1 + sum(FLOATS[self.answer])})
