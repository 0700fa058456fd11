"""The DRAM port's Verilog under overlapping reads and writes, with each of its queues filled."""

import random
from collections import deque
from dataclasses import dataclass

import pytest
from amaranth import Module
from amaranth.lib import wiring

from quantloom.bus.axi import Master
from quantloom.lib.unit import Unit
from quantloom.soc.dram_port import DramPort
from tests.fixtures.clocked import clocked

pytestmark = pytest.mark.release

ADDRESS_BITS, BASE, SIZE, DECERR = 16, 0x6000, 0x2000, 3


class LonePort(Unit):
    """The port with no unit behind it."""

    def __init__(self, name, bus_bytes, port_bytes):
        self.name, self.config = name, (bus_bytes, port_bytes)
        self._port = DramPort(Master(ADDRESS_BITS, bus_bytes, 0, 16, 256), port_bytes, BASE, SIZE)
        super().__init__(dict(self._port.signature.members))

    def elaborate(self, platform):
        m = Module()
        m.submodules.port = self._port
        wiring.connect(m, wiring.flipped(self), self._port)
        return m


NARROW, WIDE = LonePort("narrow_dram_port", 8, 2), LonePort("wide_dram_port", 4, 8)
both_widths = pytest.mark.parametrize("unit", [NARROW, WIDE], ids=lambda unit: unit.name)


@dataclass(frozen=True)
class Paces:
    """The chance that each party acts in a cycle."""

    master_offers: float = 1
    master_takes: float = 1
    dram_takes: float = 1
    dram_answers: float = 1
    master_starts: int = 0
    """The first cycle in which it takes an answer."""


class Traffic:
    """A master, and a controller that takes and gives data when it likes, as LiteDRAM's does."""

    def __init__(self, cycle, unit):
        self.cycle, (self.bus_bytes, self.port_bytes) = cycle, unit.config
        self.rng = random.Random(1)
        self.memory = bytearray(self.rng.randbytes(SIZE))
        self.expected, self.commands = self.memory.copy(), deque()
        self.offers = {channel: deque() for channel in ("aw", "w", "ar")}
        self.responses, self.beats = deque(), deque()

    def add_burst(self, writes, half, words, may_miss=True):
        """Reads and writes that overlap in time stay in different halves of the memory."""
        rng, size = self.rng, self.bus_bytes
        start = half * SIZE // 2 + size * rng.randint(0, SIZE // 2 // size - words)
        misses = may_miss and rng.random() < 0.2
        base = BASE ^ misses << rng.randrange(SIZE.bit_length() - 1, ADDRESS_BITS)
        self.offers["aw" if writes else "ar"].append({"addr": base + start, "len": words - 1})
        for n, at in enumerate(range(start, start + size * words, size), 1):
            if writes:
                data, strobes = rng.randbytes(size), rng.getrandbits(size)
                word = int.from_bytes(data, "little")
                self.offers["w"].append({"data": word, "strb": strobes, "last": n == words})
                self.store(self.expected, at, word, strobes * (not misses))
            else:
                word = int.from_bytes(self.expected[at : at + size], "little")
                self.beats.append((None if misses else word, n == words, DECERR * misses))
        if writes:
            self.responses.append((DECERR * misses, self.expected.copy(), start, size * words))

    @staticmethod
    def store(memory, at, word, strobes):
        for n in range(strobes.bit_length()):
            if strobes >> n & 1:
                memory[at + n] = word >> 8 * n & 255

    def run(self, paces):
        """Return the cycles until all is answered."""
        offered = set()
        for cycles in range(1, 50_000):
            inputs = self.controller_inputs(paces)
            for channel, queue in self.offers.items():
                if queue and self.rng.random() < paces.master_offers:
                    offered.add(channel)
                inputs[f"bus_{channel}valid"] = channel in offered
                if channel in offered:
                    inputs |= {f"bus_{channel}{name}": x for name, x in queue[0].items()}
            takes = paces.master_takes * (cycles >= paces.master_starts)
            inputs |= {f"bus_{x}ready": self.rng.random() < takes for x in "br"}
            out = self.cycle(**inputs)
            self.check_answers(inputs, out)
            self.obey(inputs, out)
            for channel in [each for each in offered if getattr(out, f"bus_{each}ready")]:
                offered.remove(channel)
                self.offers[channel].popleft()
            if not (self.responses or self.beats):
                assert self.memory == self.expected and not self.commands
                return cycles
        raise AssertionError("it hangs")

    def controller_inputs(self, paces):
        answers = self.commands and self.rng.random() < paces.dram_answers
        writes, self.at = self.commands.popleft() if answers else (None, 0)
        word = self.memory[self.at : self.at + self.port_bytes]
        return {
            "cmd_ready": self.rng.random() < paces.dram_takes,
            "wdata_ready": writes == 1,
            "rdata_valid": writes == 0,
            "rdata_data": int.from_bytes(word, "little"),
        }

    def obey(self, inputs, out):
        owed = inputs["wdata_ready"] or any(writes for writes, _ in self.commands)
        assert out.wdata_valid == owed
        if inputs["wdata_ready"]:
            self.store(self.memory, self.at, out.wdata_data, out.wdata_we)
        if out.cmd_valid and inputs["cmd_ready"]:
            self.commands.append((out.cmd_we, out.cmd_addr * self.port_bytes))

    def check_answers(self, inputs, out):
        if out.bus_bvalid:
            assert self.responses and not out.bus_bid
            response, then, start, size = self.responses[0]
            assert out.bus_bresp == response
            span = slice(start, start + size)
            # Unless a later write lands there too, the bytes must be in the memory by now.
            if all(later[1][span] == then[span] for later in self.responses):
                assert response or self.memory[span] == then[span]
            if inputs["bus_bready"]:
                self.responses.popleft()
        if out.bus_rvalid:
            assert self.beats and not out.bus_rid
            word = None if out.bus_rresp else out.bus_rdata
            assert (word, out.bus_rlast, out.bus_rresp) == self.beats[0]
            if inputs["bus_rready"]:
                self.beats.popleft()


@both_widths
@pytest.mark.parametrize(
    ("paces", "longest"),
    [
        (Paces(), 8),
        (Paces(0.5, 0.5, 0.5, 0.5), 16),
        (Paces(master_takes=0.02), 1),
        (Paces(master_takes=0.1), 16),
        (Paces(dram_answers=0.1), 4),
        (Paces(0.8, 0.8, 0.8, 0.8), 100),
    ],
)
def test_reads_and_writes_overlap_at_any_pace(unit, paces, longest):
    with clocked(unit) as cycle:
        traffic = Traffic(cycle, unit)
        for half in (0, 1):
            for _ in range(24):
                traffic.add_burst(True, half, traffic.rng.randint(1, longest))
                traffic.add_burst(False, 1 - half, traffic.rng.randint(1, longest))
            traffic.run(paces)


@both_widths
def test_long_reads_keep_the_narrower_side_busy(unit):
    with clocked(unit) as cycle:
        traffic, lengths = Traffic(cycle, unit), [256, 129, 65, 33] * 2
        for n, words in enumerate(lengths):
            traffic.add_burst(False, n % 2, words, may_miss=False)
        least = sum(lengths) * max(1, traffic.bus_bytes // traffic.port_bytes)
        assert least < traffic.run(Paces()) < 1.02 * least


@both_widths
def test_words_that_trickle_in_are_ready_for_a_master_that_comes_late(unit):
    with clocked(unit) as cycle:
        traffic = Traffic(cycle, unit)
        pieces = max(1, traffic.bus_bytes // traffic.port_bytes)
        for words in range(1, 9):
            traffic.add_burst(False, 0, words, may_miss=False)
            cycles = traffic.run(Paces(dram_answers=0.1, master_starts=800))
            assert cycles == 800 + (words - 1) * pieces


@both_widths
def test_reads_wait_a_little_for_one_more_write(unit):
    with clocked(unit) as cycle:
        traffic, cycles = Traffic(cycle, unit), []
        for writes in (False, True, False, False):
            traffic.add_burst(writes, 0, 1, may_miss=False)
            cycles.append(traffic.run(Paces()))
        assert cycles[0] == cycles[3] and cycles[2] - cycles[0] == 10


@both_widths
def test_it_takes_sixteen_reads_ahead_whatever_came_before(unit):
    with clocked(unit) as cycle:
        traffic = Traffic(cycle, unit)
        for earlier in range(1, 6):
            for _ in range(earlier):
                traffic.add_burst(False, 0, 1)
            traffic.run(Paces())
        request = {"bus_arvalid": 1, "bus_araddr": BASE, "bus_arlen": 0, "bus_rready": 0}
        outputs = [cycle(**request, cmd_ready=1, rdata_valid=0) for _ in range(200)]
        assert sum(out.bus_arready for out in outputs) == 16
