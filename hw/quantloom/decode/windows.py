"""Rings that keep the input as it came, and windows that read them from any byte.

Blocks are never realigned. Each window reads a ring, in which row j holds word j and
enough bytes before it, so that one read and one short shift give any run of bytes.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

from amaranth import Cat, Module, Mux, Signal, Value
from amaranth.lib import data
from amaranth.lib.memory import Memory
from amaranth.lib.wiring import In, Out

from quantloom.decode.config import DecoderConfig
from quantloom.decode.memories import Ram
from quantloom.lib.asic import is_asic
from quantloom.lib.enables import only_when
from quantloom.lib.unit import Component

BLOCK_RAM_WIDTH = 36
_SLIVER_BITS = 16
"""So few bits past a multiple of that width are cheaper in LUTs than in one more block RAM."""
_LUT_RAM_ROWS = 16
"""A ring of no more rows takes a LUT and a half for each bit, and so no block RAM."""
_SPARE_WORDS = 6
"""Beside two blocks: the words that they share with neighbours, and those in flight."""


@dataclass(frozen=True)
class WindowShape:
    """A window shows `bytes` bytes in a row: whole, or the same nibble of each."""

    bytes: int
    bits_a_byte: int

    @property
    def is_nibbles(self) -> bool:
        """Whether it shows half of each byte, which halves its shifter."""
        return self.bits_a_byte == 4

    def row_bytes(self, bus_bytes: int) -> int:
        """The width of its ring."""
        return self.bytes + bus_bytes - 1

    def covers(self, other: "WindowShape") -> bool:
        """Whether it can show all that the other can."""
        return self.bytes >= other.bytes and self.bits_a_byte >= other.bits_a_byte

    def __or__(self, other: "WindowShape") -> "WindowShape":
        return WindowShape(max(self.bytes, other.bytes), max(self.bits_a_byte, other.bits_a_byte))


def alignment_bits(config: DecoderConfig) -> int:
    """How many low bits of a block's address in the rings are always zero.

    If all blocks have even sizes, delaying an odd job by a byte spares most windows a level of
    shifting. It never moves a block's end into the next word. It pays unless the bus is wide.
    """
    are_even = all(format.bytes % 2 == 0 for format in config.formats)
    return int(are_even and 2 <= config.bus_bytes <= config.lanes // 2)


def ring_row_bits(config: DecoderConfig) -> int:
    """The width of a row's address. A ring holds the block being read and the one after it."""
    words = -(-2 * max(format.bytes for format in config.formats) // config.bus_bytes)
    return (words + _SPARE_WORDS - 1).bit_length()


class Rings(Component):
    """Takes a word on `write`, a byte late if `delay`. `restart` sends the next one to row 0.

    `rows[n]` is the row of ring n that `address[n]` named a cycle before, with `read`. For a window
    of nibbles, all its low nibbles come before the high ones. Only `needed` rings count.
    """

    restart: Signal
    write: Signal
    delay: Signal
    word: Signal
    needed: Signal
    read: Signal
    address: "data.View[data.ArrayLayout]"
    rows: "data.View[data.StructLayout]"

    def __init__(self, config: DecoderConfig, windows: Sequence[WindowShape]) -> None:
        self._config, self._windows = config, windows
        widths = {
            f"ring{n}": 8 * shape.row_bytes(config.bus_bytes) for n, shape in enumerate(windows)
        }
        super().__init__(
            {
                "restart": In(1),
                "write": In(1),
                "delay": In(1),
                "word": In(8 * config.bus_bytes),
                "needed": In(len(windows)),
                "read": In(1),
                "address": In(data.ArrayLayout(ring_row_bits(config), len(windows))),
                "rows": Out(data.StructLayout(widths)),
            }
        )

    def row(self, window: int) -> Value:
        """What the ring of that window gives."""
        return Value.cast(self.rows[f"ring{window}"])

    def elaborate(self, platform: object) -> Module:
        m = Module()
        longest = max((len(self.row(n)) for n in range(len(self._windows))), default=0)
        recent = Signal(longest, reset_less=True)
        writing = Signal(reset_less=True)
        write_row = Signal(ring_row_bits(self._config), reset_less=True)
        arrived, given = self.write, self.word
        if not is_asic(platform):
            # No step reads a word so soon, so the handshake need not reach all of `recent`.
            arrived, given = Signal(reset_less=True), Signal.like(self.word, reset_less=True)
            m.d.sync += [arrived.eq(self.write), given.eq(self.word)]
        m.d.sync += writing.eq(arrived)
        held_back = Signal(8, reset_less=True)
        word = Mux(self.delay, Cat(held_back, given[:-8]), given)
        with m.If(arrived):
            m.d.sync += [recent.eq(Cat(recent, word)[len(word) :]), held_back.eq(given[-8:])]
        with m.If(self.restart):
            m.d.sync += write_row.eq(0)
        with m.Elif(writing):
            m.d.sync += write_row.eq(write_row + 1)

        lengths = [len(self.row(n)) for n in range(len(self._windows))]
        for shorter, length in pairwise([0, *sorted(set(lengths))]):
            reaching = Cat(self.needed[n] for n, each in enumerate(lengths) if each >= length)
            only_when(m, reaching.any(), recent[longest - length : longest - shorter])

        for n, shape in enumerate(self._windows):
            row = recent[-len(self.row(n)) :]
            if shape.is_nibbles:
                nibbles = [row[start : start + 4] for start in range(0, len(row), 4)]
                row = Cat(*nibbles[0::2], *nibbles[1::2])
            sliver = len(row) % BLOCK_RAM_WIDTH if len(row) % BLOCK_RAM_WIDTH <= _SLIVER_BITS else 0
            sliver = 0 if is_asic(platform) else sliver
            parts = {"": slice(sliver, None), "_sliver": slice(sliver)}
            for suffix, part in parts.items():
                if not len(row[part]):
                    continue
                # No step uses a row while it is written, so a collision may give anything.
                depth = 1 << len(write_row)
                is_block = not suffix and depth > _LUT_RAM_ROWS
                hints: dict[str, Any] = {"no_rw_check": 1} | (
                    {"ram_style": "block"} if is_block else {}
                )
                ring: Ram = Memory(shape=len(row[part]), depth=depth, init=[], attrs=hints)
                m.submodules[f"ring{n}{suffix}"] = ring
                write, read = ring.write_port(), ring.read_port()
                m.d.comb += [
                    write.en.eq(writing),
                    write.addr.eq(write_row),
                    write.data.eq(row[part]),
                    read.addr.eq(self.address[n]),
                    self.row(n)[part].eq(read.data),
                ]
                only_when(m, self.needed[n], write.data)
                only_when(m, self.needed[n] & self.read, read.data)
        return m


def shifted(m: Module, name: str, row: Value, by: Value, shape: WindowShape) -> Value:
    """The window that starts `by` bytes into `row`. Long shifts go first, as they drop the most."""
    for level in range(len(by) - 1, -1, -2):
        far = shape.bits_a_byte << level
        if not level:
            return Mux(by[0], row[far:], row[:-far])
        near, is_far, is_near = far // 2, by[level], by[level - 1]
        width = len(row) - far - near
        a, b, c, d = (row[start : start + width] for start in (0, near, far, far + near))
        # One of four in two LUTs: the first passes on either its own choice or the second's select.
        first, row = (Signal(width, name=f"{name}_{part}{level}") for part in ("half", "shift"))
        m.d.comb += [
            first.eq(Mux(is_far, is_near.replicate(width), Mux(is_near, b, a))),
            row.eq(Mux(is_far, first & d | ~first & c, first)),
        ]
    return row
