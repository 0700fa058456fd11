"""The activation buffer of one input vector."""

from itertools import pairwise
from typing import Any

from amaranth import Cat, Module, Signal, Value, signed
from amaranth.lib import data, memory, stream
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from quantloom.core.config import HALF_BYTES, INPUT_BLOCK, CoreConfig
from quantloom.lib.asic import is_asic
from quantloom.lib.enables import only_when
from quantloom.lib.logic import Struct, select, valid_only
from quantloom.lib.pipeline import Pipeline
from quantloom.lib.ram_fifo import NO_COLLISION_LOGIC
from quantloom.lib.unit import Component

SCALE_BITS = 8 * HALF_BYTES


def activations_layout(config: CoreConfig) -> data.StructLayout:
    """Return what one step reads: a byte for each lane and their scales, or a word of floats."""
    widest = config.step_widths[-1]
    return data.StructLayout(
        {
            "q": data.ArrayLayout(signed(8), widest),
            "scale": data.ArrayLayout(SCALE_BITS, -(-widest // INPUT_BLOCK)),
            "floats": data.ArrayLayout(8 * HALF_BYTES, config.float_lanes),
        }
    )


def read_latency(config: CoreConfig) -> int:
    """Return the cycles from an address to its inputs: the RAMs, a copy, and any choice of them."""
    return 2 + (len(config.step_widths) > 1)


def buffer_write_layout(config: CoreConfig) -> data.StructLayout:
    """Return one write: a word, its number, and the scale of the block that it belongs to."""
    address = exact_log2(config.buffer_bytes // config.bus_bytes)
    return data.StructLayout(
        {"address": address, "word": 8 * config.bus_bytes, "scale": SCALE_BITS}
    )


class ActivationBuffer(Component):
    """Is written a bus word at a time, and read `read_latency` cycles after `address`, in words.

    Each bank keeps a slice of the Q8_0 scale beside its word. Block RAMs have a ninth bit for each
    byte, so the scales take no RAM of their own. A row is as long as the widest step, and a
    narrower step finds its part of the row in the first lanes.

    The addresses that `read` marks must go through a row from its start. The lanes that each
    wider step adds to the narrowest count only while their bit of `wanted` is set.
    """

    write: stream.Interface
    read: Signal
    address: Signal
    wanted: Signal
    o: Struct

    def __init__(self, config: CoreConfig) -> None:
        self._config = config
        write = buffer_write_layout(config)
        super().__init__(
            {
                "write": In(valid_only(write)),
                "read": In(1),
                "address": In(write.members["address"]),
                "wanted": In(len(config.step_widths) - 1),
                "o": Out(activations_layout(config)),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        config, entry = self._config, self.write.payload
        widths = config.step_widths
        banks = widths[-1] // config.bus_bytes
        slices = min(widths[-1], INPUT_BLOCK) // config.bus_bytes
        bank_bits, word_bits, slice_bits = exact_log2(banks), len(entry.word), SCALE_BITS // slices

        p, address = Pipeline(m, self.read), self.address
        # A block RAM's output needs a register of its own. An SRAM's may pass the choice first.
        is_direct = is_asic(platform) and len(widths) > 1
        if is_direct:
            p.stage("waiting")
            address = p.reg("address", address)
        starts_row = p.valid & (address[:bank_bits] == 0)

        rows = []
        for bank in range(banks):
            ram: Any = memory.Memory(
                shape=word_bits + slice_bits,
                depth=config.buffer_bytes // widths[-1],
                init=[],
                attrs=NO_COLLISION_LOGIC,
            )
            m.submodules[f"bank{bank}"] = ram
            write, read = ram.write_port(), ram.read_port()
            m.d.comb += [
                write.en.eq(self.write.valid & (entry.address[:bank_bits] == bank)),
                write.addr.eq(entry.address[bank_bits:]),
                write.data.eq(Cat(entry.word, entry.scale.word_select(bank % slices, slice_bits))),
                read.addr.eq(address[bank_bits:]),
            ]
            only_when(m, starts_row, read.data)
            rows.append(read.data)

        p.stage("read")
        chosen = p.reg("bank", address[:bank_bits])
        words: Value = Cat(row[:word_bits] for row in rows)
        scales: Value = Cat(row[word_bits:] for row in rows)

        if not is_direct:
            p.stage("held")
            words, scales = p.reg("words", words), p.reg("scales", scales)
            only_when(m, chosen == 0, words, scales)
            chosen = p.reg("bank", chosen)

        if widths[:-1]:
            p.stage("chosen")
            for width in reversed(widths[:-1]):
                # Bring the part of that width to the front, out of the next wider one.
                wider = widths[widths.index(width) + 1]
                part = chosen[: exact_log2(wider // config.bus_bytes)]
                part = part[exact_log2(width // config.bus_bytes) :]
                words = _to_front(words, part, 8 * width)
            if len(scales) > SCALE_BITS:
                scales = _to_front(scales, chosen[-1], SCALE_BITS)
            words, scales = p.reg("words", words), p.reg("scales", scales)
            for wanted, (narrower, width) in zip(self.wanted, pairwise(widths), strict=True):
                only_when(m, wanted, words[8 * narrower : 8 * width])
            chosen = p.reg("bank", chosen)
        word = chosen[: exact_log2(widths[0] // config.bus_bytes)]
        m.d.comb += [
            self.o.q.eq(words),
            self.o.scale.eq(scales),
            self.o.floats.eq(_to_front(words, word, word_bits)),
        ]
        return m


def _to_front(row: Value, part: Value, bits: int) -> Value:
    parts = [row[n * bits : (n + 1) * bits] for n in range(1 << len(part))]
    return Cat(select(part, parts), row[bits:])
