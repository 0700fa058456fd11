"""Where a section's stores wait until it commits."""

from typing import TypeAlias

from amaranth import Cat, Module, Mux, Shape, Signal, Value, unsigned
from amaranth.lib import memory
from amaranth.lib.wiring import In, Out

from quantloom.lib.unit import Component
from quantloom.lock.config import LockConfig

Ram: TypeAlias = "memory.Memory[Shape, Value]"


class Shadow(Component):
    """One line of words, and which of their bytes were stored.

    It is emptied while `keep` is low. `read` puts a word on the `found_*` outputs in the next
    cycle: word `word`, or with `drain` the lowest one that has not been drained yet. A word-wide
    RAM takes a fraction of the logic that merging a whole line in one cycle would.
    """

    keep: Signal
    word: Signal
    store: Signal
    data: Signal
    mask: Signal
    read: Signal
    drain: Signal
    found_word: Signal
    found_data: Signal
    found_mask: Signal
    undrained: Signal

    def __init__(self, config: LockConfig) -> None:
        self.config = config
        self.ram: Ram = memory.Memory(shape=unsigned(config.word_bits), depth=config.words, init=[])
        # Here, since a memory takes no port once the unit has been exported.
        self._ports = self.ram.write_port(granularity=8), self.ram.read_port()
        self.stored = Signal(config.line_bytes, reset_less=True)
        self.pending = Signal(config.words, reset_less=True)
        super().__init__(
            {
                "keep": In(1),
                "word": In(range(config.words)),
                "store": In(1),
                "data": In(config.word_bits),
                "mask": In(config.word_bytes),
                "read": In(1),
                "drain": In(1),
                "found_word": Out(range(config.words)),
                "found_data": Out(config.word_bits),
                "found_mask": Out(config.word_bytes),
                "undrained": Out(1),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        words, word_bytes = self.config.words, self.config.word_bytes
        m.submodules.ram = self.ram
        writer, reader = self._ports

        lowest = Signal(range(words))
        for word in reversed(range(words)):
            with m.If(self.pending[word]):
                m.d.comb += lowest.eq(word)

        m.d.comb += [
            writer.addr.eq(self.word),
            writer.data.eq(self.data),
            writer.en.eq(Mux(self.store, self.mask, 0)),
            reader.addr.eq(Mux(self.drain, lowest, self.word)),
            reader.en.eq(self.read),
            self.found_data.eq(reader.data),
            self.found_mask.eq(self.stored.word_select(self.found_word, word_bytes)),
            self.undrained.eq(self.pending.any()),
        ]
        with m.If(self.read):
            m.d.sync += self.found_word.eq(reader.addr)

        written = Signal(words)
        m.d.comb += written.eq(self.store << self.word)
        written_bytes = Cat(Mux(hit, self.mask, 0) for hit in written)
        without_lowest = self.pending & (self.pending - 1)
        left = Mux(self.read & self.drain, without_lowest, self.pending)
        m.d.sync += [
            self.stored.eq(Mux(self.keep, self.stored | written_bytes, 0)),
            self.pending.eq(Mux(self.keep, left | written, 0)),
        ]
        return m
