"""The snooping bus between the caches, and its Wishbone port to memory."""

from collections.abc import Iterable, Sequence
from functools import reduce
from operator import or_
from typing import Protocol

from amaranth import Cat, Module, Mux, Signal, Value
from amaranth.lib import enum, wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from quantloom.lock import LockConfig
from quantloom.unit import Component

CTI_INCREMENTING, CTI_END_OF_BURST = 0b010, 0b111


class Wishbone(Protocol):
    """Wishbone B4 in classic cycles, tagged as linear bursts. `adr` counts words."""

    cyc: Signal
    stb: Signal
    we: Signal
    adr: Signal
    sel: Signal
    dat_w: Signal
    cti: Signal
    bte: Signal
    dat_r: Signal
    ack: Signal


def wishbone_signature(config: LockConfig) -> wiring.Signature:
    return wiring.Signature(
        {
            "cyc": Out(1),
            "stb": Out(1),
            "we": Out(1),
            "adr": Out(config.addr_bits - exact_log2(config.word_bytes)),
            "sel": Out(config.word_bytes),
            "dat_w": Out(config.word_bits),
            "cti": Out(3),
            "bte": Out(2),
            "dat_r": In(config.word_bits),
            "ack": In(1),
        }
    )


class Link(Protocol):
    """What passes between the bus and one cache."""

    request: Signal
    """The cache asks for `request_line`; with `request_exclusive`, to write it."""
    request_line: Signal
    request_exclusive: Signal
    evicts: Signal
    """To make room, the dirty `victim_line` must be written back."""
    victim_line: Signal
    has_line: Signal
    """The cache has the line that the bus showed in the cycle before."""
    has_dirty_line: Signal
    snooped: Signal
    """Another cache gets that line now."""
    granted: Signal
    """This cache gets it now."""
    lend: Signal
    """Put word `next_word` of that line, or of the victim, on `lent_data` in the next cycle."""
    lent_data: Signal
    fill: Signal
    """Write `data` to word `word` of the line."""
    done: Signal


def link_signature(config: LockConfig) -> wiring.Signature:
    """A link as the cache sees it."""
    return wiring.Signature(
        {
            "request": Out(1),
            "request_line": Out(config.line_bits),
            "request_exclusive": Out(1),
            "evicts": Out(1),
            "victim_line": Out(config.line_bits),
            "has_line": Out(1),
            "has_dirty_line": Out(1),
            "snooped": In(1),
            "granted": In(1),
            "lend": In(1),
            "lent_data": Out(config.word_bits),
            "fill": In(1),
            "done": In(1),
        }
    )


class Broadcast(Protocol):
    """What the bus tells all caches alike."""

    line: Signal
    exclusive: Signal
    shared: Signal
    """Some cache has the line already."""
    dirty: Signal
    """It is newer there than in memory."""
    word: Signal
    next_word: Signal
    data: Signal


def broadcast_signature(config: LockConfig) -> wiring.Signature:
    return wiring.Signature(
        {
            "line": Out(config.line_bits),
            "exclusive": Out(1),
            "shared": Out(1),
            "dirty": Out(1),
            "word": Out(range(config.words)),
            "next_word": Out(range(config.words)),
            "data": Out(config.word_bits),
        }
    )


def select(one_hot: Value, choices: Iterable[Value]) -> Value:
    """The choice whose bit is set, or 0."""
    return reduce(or_, (Mux(one_hot[n], choice, 0) for n, choice in enumerate(choices)))


def lowest_bit(bits: Value) -> Value:
    return (bits & -bits)[: len(bits)]


class BusPhase(enum.IntEnum, shape=3):
    IDLE = 0
    SHOW = 1
    JUDGE = 2
    EVICT = 3
    FILL = 4


class Bus(Component):
    """Serves one request at a time, taking the requesters in turn.

    A request is shown for a cycle and judged in the next. If it is parked, the bus is free again.
    Otherwise every cache changes state in that one cycle, so no line is ever in between two states.
    Then data moves, a word a cycle: first a dirty victim to memory, then the line itself from a
    cache that has it, or else from memory. A dirty line that becomes shared also goes to memory.
    """

    links: Sequence[Link]
    broadcast: Broadcast
    memory: Wishbone
    shows: Signal
    requester: Signal
    park: Signal
    asleep: Signal

    def __init__(self, config: LockConfig) -> None:
        self.config = config
        count = config.requesters
        self.phase = Signal(BusPhase)
        self.owner = Signal(count, init=1)
        """Who has the bus, or had it last; one bit each."""
        self.supplier = Signal(count, reset_less=True)
        self.flushes = Signal(reset_less=True)
        self.victim_line = Signal(config.line_bits, reset_less=True)
        super().__init__(
            {
                "links": In(link_signature(config)).array(count),
                "broadcast": Out(broadcast_signature(config)),
                "memory": Out(wishbone_signature(config)),
                "shows": Out(1),
                "requester": Out(range(count)),
                "park": In(1),
                "asleep": In(count),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        links, broadcast, phase, owner = self.links, self.broadcast, self.phase, self.owner

        sharers = Signal.like(owner, init=0)
        served, moves, finished = Signal(), Signal(), Signal()
        judges, evicts, fills = (
            phase == step for step in (BusPhase.JUDGE, BusPhase.EVICT, BusPhase.FILL)
        )
        upgrades = (sharers & owner).any()
        last_word = broadcast.word == self.config.words - 1
        m.d.comb += [
            self.shows.eq(phase == BusPhase.SHOW),
            sharers.eq(Cat(link.has_line for link in links)),
            broadcast.shared.eq(sharers.any()),
            broadcast.dirty.eq(Cat(link.has_dirty_line for link in links).any()),
            served.eq(judges & ~self.park),
            finished.eq((served & upgrades) | (fills & moves & last_word)),
        ]
        for n, link in enumerate(links):
            # Whoever may be asked for data reads ahead while the request is judged.
            lends = Mux(judges, sharers[n], self.supplier[n]) | owner[n]
            m.d.comb += [
                link.granted.eq(served & owner[n]),
                link.snooped.eq(served & ~owner[n]),
                link.lend.eq((served | evicts | fills) & lends),
                link.fill.eq(fills & moves & owner[n]),
                link.done.eq(finished & owner[n]),
            ]

        with m.If(self.shows):
            m.d.sync += phase.eq(BusPhase.JUDGE)
        with m.If(judges):
            needs_room = select(owner, (link.evicts for link in links))
            m.d.sync += [
                phase.eq(Mux(needs_room, BusPhase.EVICT, BusPhase.FILL)),
                self.victim_line.eq(select(owner, (link.victim_line for link in links))),
                self.supplier.eq(lowest_bit(sharers)),
                self.flushes.eq(broadcast.dirty & ~broadcast.exclusive),
            ]
        with m.If(evicts & moves & last_word):
            m.d.sync += phase.eq(BusPhase.FILL)
        with m.If((phase == BusPhase.IDLE) | (judges & self.park) | finished):
            self._arbitrate(m)
        self._move_data(m, moves, last_word)
        return m

    def _arbitrate(self, m: Module) -> None:
        """Give the bus to the first requester after its last owner."""
        links, owner = self.links, self.owner
        asking, later, chosen = (
            Signal(len(links), name=name) for name in ("asking", "later", "chosen")
        )
        just_served = Mux(self.phase == BusPhase.IDLE, 0, owner)
        m.d.comb += [
            asking.eq(Cat(link.request for link in links) & ~self.asleep & ~just_served),
            later.eq(asking & Cat(owner[:n].any() for n in range(len(links)))),
            chosen.eq(lowest_bit(Mux(later.any(), later, asking))),
        ]
        m.d.sync += self.phase.eq(Mux(asking.any(), BusPhase.SHOW, BusPhase.IDLE))
        with m.If(asking.any()):
            numbers = (Value.cast(n) for n in range(len(links)))
            exclusive = select(chosen, (link.request_exclusive for link in links))
            m.d.sync += [
                owner.eq(chosen),
                self.requester.eq(select(chosen, numbers)),
                self.broadcast.line.eq(select(chosen, (link.request_line for link in links))),
                self.broadcast.exclusive.eq(exclusive),
            ]

    def _move_data(self, m: Module, moves: Signal, last_word: Value) -> None:
        broadcast, memory = self.broadcast, self.memory
        evicts, fills = self.phase == BusPhase.EVICT, self.phase == BusPhase.FILL
        from_cache = self.supplier.any()
        source = Mux(evicts, self.owner, self.supplier)
        lent_data = Signal.like(memory.dat_w)
        m.d.comb += [
            lent_data.eq(select(source, (link.lent_data for link in self.links))),
            memory.cyc.eq(evicts | (fills & (~from_cache | self.flushes))),
            memory.stb.eq(memory.cyc),
            memory.we.eq(evicts | (fills & self.flushes)),
            memory.adr.eq(Cat(broadcast.word, Mux(evicts, self.victim_line, broadcast.line))),
            memory.sel.eq(-1),
            memory.dat_w.eq(Mux(memory.we, lent_data, 0)),
            memory.cti.eq(Mux(last_word, CTI_END_OF_BURST, CTI_INCREMENTING)),
            moves.eq(Mux(memory.cyc, memory.ack, fills)),
            broadcast.data.eq(Mux(from_cache, lent_data, memory.dat_r)),
            broadcast.next_word.eq(Mux(moves, broadcast.word + 1, broadcast.word)),
        ]
        m.d.sync += broadcast.word.eq(broadcast.next_word)
