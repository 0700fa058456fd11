"""What a decoder is built for, and the layouts of its ports."""

from dataclasses import astuple, dataclass
from functools import cached_property

from amaranth import Shape, signed, unsigned
from amaranth.lib import data

from quantloom.errors import InputError, require_one_of, require_range
from quantloom.formats import CATALOGUE, GROUP, BlockFormat, Ranges
from quantloom.formats.description import CODE_BITS
from quantloom.formats.expressions import hull

LANES = (16, 32)
BUS_BYTES = (1, 2, 4, 8, 16, 32)


@dataclass(frozen=True)
class DecoderConfig:
    """The parameters of a decoder. Its widths follow from its formats."""

    formats: tuple[BlockFormat, ...] = CATALOGUE
    """Those that a job may choose from."""
    lanes: int = 16
    """Weights in a step, which takes one cycle."""
    bus_bytes: int = 8
    """Bytes in a word of input."""
    count_bits: int = 24
    """The width of a job's count of blocks."""

    def __post_init__(self) -> None:
        if isinstance(self.formats, str):
            raise InputError(f"formats takes no names; give find_block_formats({self.formats!r})")
        object.__setattr__(self, "formats", tuple(dict.fromkeys(self.formats)))
        require_one_of("lanes", self.lanes, LANES)
        require_one_of("bus_bytes", self.bus_bytes, BUS_BYTES)
        require_range("count_bits", self.count_bits, 1, 32)
        if not self.formats:
            names = ", ".join(format.name for format in CATALOGUE)
            raise InputError(
                f"a decoder needs a block format, which F16 and BF16 are not; choose from {names}"
            )
        for index, format in enumerate(self.formats):
            self._check(format, self.formats[:index])

    def _check(self, format: object, earlier: tuple[BlockFormat, ...]) -> None:
        if not isinstance(format, BlockFormat):
            raise InputError(f"{format!r} is no block format; get them from find_block_formats")
        if format.weights % self.lanes:
            raise InputError(
                f"{format.name}'s block of {format.weights} weights is no multiple of "
                f"{self.lanes} lanes; use {GROUP} lanes"
            )
        for other in earlier:
            if other.code == format.code or other.name == format.name:
                raise InputError(
                    f"{other.name} (code {other.code}) and {format.name} (code {format.code}) "
                    "cannot share a decoder; each needs a name and a code of its own"
                )

    @property
    def groups(self) -> int:
        """Groups of 16 weights in a step."""
        return self.lanes // GROUP

    @property
    def offset_bits(self) -> int:
        """The width of a byte's place in a word."""
        return (self.bus_bytes - 1).bit_length()

    @cached_property
    def ranges(self) -> Ranges:
        """Every value that the output's numbers can take."""
        columns = zip(*(astuple(format.ranges) for format in self.formats), strict=True)
        return Ranges(*(hull(*column) for column in columns))

    @property
    def k(self) -> range:
        """Every value of `k`."""
        return hull(*(range(format.k, format.k + 1) for format in self.formats))

    @property
    def q_bits(self) -> int:
        """The width of each `q`."""
        return signed_shape(self.ranges.q).width

    @property
    def has_minimum(self) -> bool:
        """Whether `dmin * m` can be anything but zero."""
        return any(format.has_minimum for format in self.formats)

    @property
    def job_layout(self) -> data.StructLayout:
        """A run of blocks: their format's code, the first byte's place in its word, their count."""
        offset = max(1, self.offset_bits)
        return data.StructLayout({"format": CODE_BITS, "offset": offset, "blocks": self.count_bits})

    @property
    def word_layout(self) -> data.StructLayout:
        """A word of stored bytes, the first lowest."""
        return data.StructLayout({"data": data.ArrayLayout(8, self.bus_bytes)})

    @cached_property
    def group_layout(self) -> data.StructLayout:
        """Sixteen weights, each `2^k * d * sc * q - dmin * m`."""
        ranges = self.ranges
        return data.StructLayout(
            {
                "q": data.ArrayLayout(signed_shape(ranges.q), GROUP),
                "sc": signed_shape(ranges.sc),
                "m": signed_shape(ranges.m),
                "k": signed_shape(self.k),
                "d": _scale_layout(ranges.d_significand, ranges.d_exponent),
                "dmin": _scale_layout(ranges.dmin_significand, ranges.dmin_exponent),
                "finite": 1,
            }
        )

    @property
    def step_layout(self) -> data.StructLayout:
        """A cycle's groups, and whether they end the job."""
        groups = data.ArrayLayout(self.group_layout, self.groups)
        return data.StructLayout({"group": groups, "last": 1})

    def roofline_cycles(self, format: BlockFormat, blocks: int) -> int:
        """The cycles that so many blocks must take: in the lanes, or on the bus."""
        words = -(-blocks * format.bytes // self.bus_bytes)
        return max(blocks * format.weights // self.lanes, words)


def signed_shape(values: range) -> Shape:
    """The narrowest signed shape that holds these values."""
    return signed(max(~values[0], values[-1], 0).bit_length() + 1)


def _scale_layout(significand: range, exponent: range) -> data.StructLayout:
    return data.StructLayout(
        {
            "negative": 1,
            "significand": unsigned(max(1, significand[-1].bit_length())),
            "exponent": signed_shape(exponent),
        }
    )
