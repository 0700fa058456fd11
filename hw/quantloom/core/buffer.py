"""The activation buffer of one input vector."""

from typing import Any

from amaranth import Cat, Module, Signal, signed
from amaranth.lib import data, memory, stream
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from quantloom.core.config import HALF_BYTES, CoreConfig
from quantloom.lib.logic import Struct, valid_only
from quantloom.lib.pipeline import Pipeline
from quantloom.lib.ram_fifo import NO_COLLISION_LOGIC
from quantloom.lib.unit import Component

SCALE_BITS = 8 * HALF_BYTES


def activations_layout(config: CoreConfig) -> data.StructLayout:
    """Return what one step reads: a byte for each lane and their scale, or a word of floats."""
    return data.StructLayout(
        {
            "q": data.ArrayLayout(signed(8), config.lanes),
            "scale": SCALE_BITS,
            "floats": data.ArrayLayout(8 * HALF_BYTES, config.float_lanes),
        }
    )


def buffer_write_layout(config: CoreConfig) -> data.StructLayout:
    """Return one write: a word, its number, and the scale of the block that it belongs to."""
    address = exact_log2(config.buffer_bytes // config.bus_bytes)
    return data.StructLayout(
        {"address": address, "word": 8 * config.bus_bytes, "scale": SCALE_BITS}
    )


class ActivationBuffer(Component):
    """Is written a bus word at a time, and read `LATENCY` cycles after `address`, in words.

    Each bank keeps a slice of the Q8_0 scale beside its word. Block RAMs have a ninth bit for each
    byte, so the scales take no RAM of their own.
    """

    LATENCY = 2

    write: stream.Interface
    address: Signal
    o: Struct

    def __init__(self, config: CoreConfig) -> None:
        self._config = config
        write = buffer_write_layout(config)
        super().__init__(
            {
                "write": In(valid_only(write)),
                "address": In(write.members["address"]),
                "o": Out(activations_layout(config)),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        config, entry = self._config, self.write.payload
        banks = config.lanes // config.bus_bytes
        bank_bits, word_bits, slice_bits = exact_log2(banks), len(entry.word), SCALE_BITS // banks

        rows = []
        for bank in range(banks):
            ram: Any = memory.Memory(
                shape=word_bits + slice_bits,
                depth=config.buffer_bytes // config.lanes,
                init=[],
                attrs=NO_COLLISION_LOGIC,
            )
            m.submodules[f"bank{bank}"] = ram
            write, read = ram.write_port(), ram.read_port()
            m.d.comb += [
                write.en.eq(self.write.valid & (entry.address[:bank_bits] == bank)),
                write.addr.eq(entry.address[bank_bits:]),
                write.data.eq(Cat(entry.word, entry.scale.word_select(bank, slice_bits))),
                read.addr.eq(self.address[bank_bits:]),
            ]
            rows.append(read.data)

        p = Pipeline(m, 0)
        p.stage("read")
        chosen = p.reg("bank", self.address[:bank_bits])

        p.stage("held")
        words = p.reg("words", Cat(row[:word_bits] for row in rows))
        m.d.comb += [
            self.o.q.eq(words),
            self.o.scale.eq(p.reg("scale", Cat(row[word_bits:] for row in rows))),
            self.o.floats.eq(words.word_select(p.reg("bank", chosen), word_bits)),
        ]
        return m
