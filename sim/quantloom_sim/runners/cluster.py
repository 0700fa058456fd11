"""Scripts of loads, stores and sections on the simulated cluster, judged by the golden model."""

import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path

from amaranth import Cat, ClockSignal, Instance, Module, Mux, Signal, Value
from amaranth.lib.wiring import Out

from quantloom.cluster import Cluster, ClusterConfig, Mesi
from quantloom.cluster.bus import select
from quantloom.cluster.config import TURN_CYCLES
from quantloom.errors import InputError
from quantloom.unit import Unit
from quantloom_sim.golden.sections import (
    ATOMICS,
    OUTCOMES,
    Access,
    Contract,
    Request,
    SequentialMemory,
)
from quantloom_sim.runners.cluster_job import (
    LONGEST_MEMORY_PAUSE,
    ClusterJob,
    ClusterRecord,
    Pause,
    Script,
    Trap,
)
from quantloom_sim.runners.cocotb_run import run_bench
from quantloom_sim.runners.simulation import Simulation

_EVICTED = len(Mesi)
_DESTINATIONS = len(Mesi) + 1
_BREACH_KINDS = 8


def _burst_cycles(config: ClusterConfig) -> int:
    """The longest that the bench's memory takes for a line."""
    return config.words * (LONGEST_MEMORY_PAUSE + 1) + 1


class ProbedCluster(Unit):
    """A cluster with two more outputs, since Verilator shows a bench nothing but ports.

    `transitions` has a bit for each pair of a line's state before and after this cycle, and
    `breaches` comes from the checker of a cache's duties.
    """

    name = "probed_cluster"

    transitions: Signal
    breaches: Signal

    def __init__(self, config: ClusterConfig) -> None:
        self.config = config
        self.cluster = Cluster(config)
        probes = {"transitions": Out(len(Mesi) * _DESTINATIONS), "breaches": Out(_BREACH_KINDS)}
        super().__init__({**self.cluster.signature.members, **probes})

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.cluster = cluster = self.cluster
        outer = {path: value for path, _, value in self.signature.flatten(self)}
        for path, member, inner in cluster.signature.flatten(cluster):
            m.d.comb += outer[path].eq(inner) if member.flow == Out else inner.eq(outer[path])

        for cache in cluster.caches:
            link = cache.link
            states = (
                Mux(link.snooped & link.has_line, w.bus_state, w.core_state) for w in cache.ways
            )
            state = select(cache.changed_way, states)
            replaces = link.granted & ~link.has_line
            with m.If(cache.changed_way.any()):
                m.d.comb += self._bit(Mux(replaces, Mesi.INVALID, state), cache.new_state).eq(1)
            with m.If(replaces & (state != Mesi.INVALID)):
                m.d.comb += self._bit(state, _EVICTED).eq(1)
        self._attach_checker(m)
        return m

    def _attach_checker(self, m: Module) -> None:
        config, queue = self.config, self.cluster.queue
        caches = [*self.cluster.caches, self.cluster.dma_cache]
        hand_over = config.hand_over_cycles(_burst_cycles(config))
        m.submodules.checker = Instance(
            "ql_lock_checker",
            p_REQUESTERS=config.requesters,
            p_ADDR_BITS=config.addr_bits,
            p_LINE_BITS=config.line_bits,
            p_ARBITRATION_CYCLES=hand_over,
            p_SERVICE_CYCLES=TURN_CYCLES + 2 * _burst_cycles(config),
            i_clk=ClockSignal(),
            i_rst=self._just_reset(m),
            i_valid=Cat(cache.port.valid for cache in caches),
            i_write=Cat(cache.port.write for cache in caches),
            i_address=Cat(cache.port.address for cache in caches),
            i_ready=Cat(cache.port.ready for cache in caches),
            i_held=Cat(cache.held for cache in caches),
            i_held_line=Cat(cache.held_line for cache in caches),
            i_snoop_valid=queue.snoop_valid,
            i_snoop_requester=queue.snoop_requester,
            i_snoop_line=queue.snoop_line,
            i_park=queue.park,
            i_asleep=queue.asleep,
            o_breaches=self.breaches,
        )

    def _just_reset(self, m: Module) -> Signal:
        """A synchronous reset, whichever style the design is exported with."""
        just_reset = Signal(init=1)
        m.d.sync += just_reset.eq(0)
        return just_reset

    def library_sources(self) -> Sequence[Path]:
        return (Path(str(files("quantloom.lock") / "checker.v")),)

    def _bit(self, before: Value, after: Value | int) -> Value:
        return self.transitions.bit_select(before * _DESTINATIONS + after, 1)


@dataclass(frozen=True)
class ScriptRun:
    """What the simulated cluster did with its scripts."""

    record: ClusterRecord
    breaches: list[str]
    """Where it differed from the golden model."""

    def accesses(self, op: str, requester: int | None = None) -> list[Access]:
        """The requests of one kind, in the order of their answers."""
        ordered = sorted(self.record.history.accesses, key=lambda access: access.end)
        return [a for a in ordered if a.request.op == op and requester in (None, a.requester)]

    def outcomes(self, core: int | None = None) -> list[str]:
        """What each UNLOCK returned."""
        return [OUTCOMES[unlock.result or 0] for unlock in self.accesses("unlock", core)]


def run_scripts(
    cluster: ProbedCluster, cores: Sequence[Script], simulation: Simulation, dma: Script = ()
) -> ScriptRun:
    """Play a script on each of the first cores and on DMA, under cocotb.

    Memory starts with random bytes. At the end DMA reads every line that a script named, so the
    golden model also sees a store that was lost.
    """
    config = cluster.config
    if len(cores) > config.cores:
        raise InputError(f"{len(cores)} scripts are too many for {config.cores} cores")
    scripts = [*cores, *[()] * (config.cores - len(cores)), dma]
    requests = [step for script in scripts for step in script if isinstance(step, Request)]
    lines = sorted({request.address // config.line_bytes for request in requests})
    afterwards = [
        Request("load", line * config.line_bytes + offset)
        for line in lines
        for offset in range(0, config.line_bytes, config.word_bytes)
    ]
    size = (max(lines, default=0) + 1) * config.line_bytes
    contents = random.Random(simulation.seed).randbytes(size)
    longest_wait = config.longest_wait(_burst_cycles(config))

    job = ClusterJob(scripts, afterwards, contents, config.word_bytes, longest_wait)
    record: ClusterRecord = run_bench(cluster, "quantloom_sim.benches.cluster", simulation, job)
    limits = (config.max_cycles, config.max_instructions, longest_wait)
    contract = Contract(config.line_bytes, config.word_bytes, *limits)
    return ScriptRun(record, list(SequentialMemory(contract, contents, record.history).breaches()))


class RandomTraffic:
    """Makes scripts that crowd into few lines, and break every rule of a section now and then.

    The lines share at most two sets and outnumber their ways, so evictions are frequent. Some are
    never locked, and a section that touches only those besides its own must commit.
    """

    def __init__(self, config: ClusterConfig, seed: int) -> None:
        self._config = config
        self._random = random.Random(seed)
        crowded = [tag * config.sets for tag in range(config.ways + 2)]
        self._lines = [*crowded, crowded[-1] + 1]
        self._locked_lines = [*crowded[:2], self._lines[-1]]

    def core(self, episodes: int) -> Script:
        """So many sections and runs of ordinary accesses."""
        script: list[Request | Pause | Trap] = []
        for _ in range(episodes):
            script += self._section() if self._random.random() < 0.5 else self._ordinary()
        return script

    def dma(self, requests: int) -> Script:
        script: list[Request | Pause] = []
        for _ in range(requests):
            script += [self._request(["load", "store"]), Pause(self._random.randrange(40))]
        return script

    def _ordinary(self) -> Iterator[Request | Pause]:
        line = self._random.choice(self._lines)
        for _ in range(self._random.randint(1, 3)):
            yield self._request(["load", "load", "load", "store", "store", *ATOMICS], line)
        if self._random.random() < 0.1:
            yield self._request(["unlock", "section_store", "section_load"])
        yield Pause(self._random.choice([0, 0, 1, 2, 10]))

    def _section(self) -> Iterator[Request | Pause | Trap]:
        config, chance = self._config, self._random
        line = chance.choice(self._locked_lines)
        steps: list[Request | Pause | Trap] = [
            self._request(
                ["section_load", "section_load", "section_store", "section_store", "load"], line
            )
            for _ in range(chance.randint(0, 5))
        ]
        hazards: list[Request | Pause | Trap] = [
            self._request(["load", "section_load"]),
            self._request(["load", "store"]),
            self._request(["store", *ATOMICS], line),
            self._request(["section_store"]),
            self._request(["lock"], chance.choice(self._locked_lines)),
            Pause(config.max_cycles - chance.randint(0, min(8, config.max_cycles))),
            Pause(max(0, config.max_instructions - chance.randint(0, 6)), retiring=True),
            Trap(),
        ]
        for hazard in chance.sample(hazards, chance.choice([0, 0, 1, 1, 1, 2])):
            steps.insert(chance.randint(0, len(steps)), hazard)
        if chance.random() < 0.05:
            yield Trap(after=chance.randrange(20))
        yield self._request(["lock"], line)
        yield from steps
        if chance.random() < 0.95:
            yield Request("unlock")

    def _request(self, ops: Sequence[str], line: int | None = None) -> Request:
        config, chance = self._config, self._random
        line = chance.choice(self._lines) if line is None else line
        # Small values let a compare-and-swap succeed at times.
        data = chance.choice([0, 1, chance.getrandbits(config.word_bits)])
        mask = chance.choice([-1, -1, chance.getrandbits(config.word_bytes)])
        address = line * config.line_bytes + chance.randrange(config.line_bytes)
        return Request(chance.choice(ops), address, data, mask, chance.randint(0, 1))
