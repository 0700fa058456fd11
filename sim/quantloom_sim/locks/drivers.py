"""Drivers that take each kind of lock at a core's port, and the rig that races them.

A driver makes its next request in the cycle after an answer. It is a CPU whose other instructions
take no time, so what is measured is the lock and the memory system alone.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from amaranth import Cat, Module, Mux, ResetInserter, Signal, Value
from amaranth.hdl import ValueLike
from amaranth.lib import enum, wiring
from amaranth.lib.wiring import In, Out

from quantloom.cluster import Atomic, Cluster, ClusterConfig
from quantloom.cluster.cluster import ClusterPort, cluster_port_signature
from quantloom.lib.unit import Component
from quantloom.lock import Op, Outcome
from quantloom_sim.locks.rig import ADDR_BITS, LINE_BYTES, WORD_BYTES, Rig, rig_config

LOCK_WORD = 0
"""Test-and-set's flag, the next ticket, or the tail of the MCS queue."""
NOW_SERVING = LOCK_WORD + WORD_BYTES
DATA_ON_LOCK_LINE = NOW_SERVING + WORD_BYTES
DATA_APART = LINE_BYTES
MCS_NODES = 2 * LINE_BYTES
"""A line for each core, with these two words."""
MCS_WAITS, MCS_NEXT = 0, WORD_BYTES
ELSEWHERE = 2 ** (ADDR_BITS - 1)
"""From here up are the lines that only a bystander reads."""

SHORTEST_BACK_OFF, LONGEST_BACK_OFF = 16, 1024


class Kind(enum.IntEnum, shape=3):
    LINE = 0
    TAS = 1
    TICKET = 2
    MCS = 3
    AMO = 4
    BYSTANDER = 5
    """Takes no lock, and loads from a new line each time."""


class Driver(Component):
    """While `go`, takes the lock, adds 1 to two words at `data`, lets go, and idles for `think`."""

    port: ClusterPort
    kind: Signal
    data: Signal
    think: Signal
    go: Signal
    done: Signal
    idle: Signal

    def __init__(self, config: ClusterConfig, number: int) -> None:
        self._node = MCS_NODES + number * LINE_BYTES
        self._word = Signal(config.word_bits)
        self._lock_state = Signal(config.word_bits)
        """The ticket, a neighbour's MCS node, or a bystander's place."""
        self._pause = Signal(config.word_bits)
        super().__init__(
            {
                "port": Out(cluster_port_signature(config)),
                "kind": In(Kind),
                "data": In(config.addr_bits),
                "think": In(config.word_bits),
                "go": In(1),
                "done": Out(1),
                "idle": Out(1),
            }
        )

    def elaborate(self, platform: object) -> Module:
        self._m = m = Module()
        m.d.comb += self.port.mask.eq(-1)
        m.d.sync += self.port.retired.eq(self.port.ready)
        with m.If(self._pause.any()):
            m.d.sync += self._pause.eq(self._pause - 1)
        with m.FSM():
            with m.State("think"):
                m.d.comb += self.idle.eq(1)
                with m.If(self.go & (self._pause <= 1)):
                    self._branch("acquire")
            self._add_to_two_words()
            self._line_lock()
            self._test_and_set()
            self._ticket_lock()
            self._mcs_lock()
            self._without_lock()
        return m

    @contextmanager
    def _step(
        self,
        name: str,
        op: ValueLike,
        address: ValueLike,
        data: ValueLike = 0,
        atomic: Atomic = Atomic.NONE,
    ) -> Iterator[Value]:
        """A state that makes one request. The block says what follows, given the word read."""
        m, port = self._m, self.port
        with m.State(name):
            m.d.comb += [port.valid.eq(1), port.op.eq(op), port.atomic.eq(atomic)]
            m.d.comb += [port.address.eq(address), port.write_data.eq(data)]
            with m.If(port.ready):
                yield port.read_data

    def _branch(self, step: str) -> None:
        """Go on with this kind of lock's own `step`."""
        locks = (Kind.LINE, Kind.TAS, Kind.TICKET, Kind.MCS)
        with self._m.Switch(self.kind):
            for kind in Kind if step == "acquire" else locks:
                with self._m.Case(kind):
                    self._m.next = f"{kind.name.lower()}_{step}"

    def _finish(self, succeeded: ValueLike = 1) -> None:
        m = self._m
        m.d.comb += self.done.eq(succeeded)
        m.d.sync += self._pause.eq(self.think)
        m.next = "think"
        with m.If(self.go & (self.think == 0)):
            self._branch("acquire")

    def _add_to_two_words(self) -> None:
        m, in_section = self._m, self.kind == Kind.LINE
        load = Mux(in_section, Op.SECTION_LOAD, Op.LOAD)
        store = Mux(in_section, Op.SECTION_STORE, Op.STORE)
        for name, address in (("first", self.data), ("second", self.data + WORD_BYTES)):
            with self._step(f"load_{name}", load, address) as word:
                m.d.sync += self._word.eq(word + 1)
                m.next = f"store_{name}"
            with self._step(f"store_{name}", store, address, self._word):
                if name == "first":
                    m.next = "load_second"
                else:
                    self._branch("release")

    def _line_lock(self) -> None:
        with self._step("line_acquire", Op.LOCK, self.data):
            self._m.next = "load_first"
        with self._step("line_release", Op.UNLOCK, self.data) as outcome:
            self._finish(outcome == Outcome.COMMITTED)

    def _test_and_set(self) -> None:
        m = self._m
        back_off = Signal(range(LONGEST_BACK_OFF + 1), init=SHORTEST_BACK_OFF)
        with self._step("tas_acquire", Op.STORE, LOCK_WORD, 1, Atomic.SWAP) as taken:
            with m.If(taken):
                m.d.sync += self._pause.eq(back_off)
                with m.If(back_off < LONGEST_BACK_OFF):
                    m.d.sync += back_off.eq(2 * back_off)
                m.next = "tas_back_off"
            with m.Else():
                m.d.sync += back_off.eq(SHORTEST_BACK_OFF)
                m.next = "load_first"
        with m.State("tas_back_off"):
            # Giving up at the end keeps a run from lasting a whole back-off longer.
            with m.If(~self.go):
                m.next = "think"
            with m.Elif(self._pause <= 1):
                m.next = "tas_acquire"
        with self._step("tas_release", Op.STORE, LOCK_WORD, 0):
            self._finish()

    def _ticket_lock(self) -> None:
        m, ticket = self._m, self._lock_state
        with self._step("ticket_acquire", Op.STORE, LOCK_WORD, 1, Atomic.ADD) as drawn:
            m.d.sync += ticket.eq(drawn)
            m.next = "ticket_wait"
        with self._step("ticket_wait", Op.LOAD, NOW_SERVING) as served:
            with m.If(served == ticket):
                m.next = "load_first"
        with self._step("ticket_release", Op.STORE, NOW_SERVING, ticket + 1):
            self._finish()

    def _mcs_lock(self) -> None:
        m, node, neighbour = self._m, self._node, self._lock_state
        m.d.comb += self.port.expected.eq(node)
        with self._step("mcs_acquire", Op.STORE, node + MCS_NEXT, 0):
            m.next = "mcs_prepare"
        with self._step("mcs_prepare", Op.STORE, node + MCS_WAITS, 1):
            m.next = "mcs_join"
        with self._step("mcs_join", Op.STORE, LOCK_WORD, node, Atomic.SWAP) as tail:
            m.d.sync += neighbour.eq(tail)
            self._choose(tail, "mcs_link", "load_first")
        with self._step("mcs_link", Op.STORE, neighbour + MCS_NEXT, node):
            m.next = "mcs_wait"
        with self._step("mcs_wait", Op.LOAD, node + MCS_WAITS) as waits:
            self._choose(waits, "mcs_wait", "load_first")

        for name, otherwise in (("mcs_release", "mcs_leave"), ("mcs_await_link", "mcs_await_link")):
            with self._step(name, Op.LOAD, node + MCS_NEXT) as follower:
                m.d.sync += neighbour.eq(follower)
                self._choose(follower, "mcs_pass_on", otherwise)
        with self._step("mcs_leave", Op.STORE, LOCK_WORD, 0, Atomic.COMPARE_AND_SWAP) as tail:
            m.next = "mcs_await_link"
            with m.If(tail == node):
                self._finish()
        with self._step("mcs_pass_on", Op.STORE, neighbour + MCS_WAITS, 0):
            self._finish()

    def _without_lock(self) -> None:
        m, place = self._m, self._lock_state
        with self._step("amo_acquire", Op.STORE, self.data, 1, Atomic.ADD):
            m.next = "amo_second"
        with self._step("amo_second", Op.STORE, self.data + WORD_BYTES, 1, Atomic.ADD):
            self._finish()
        with self._step("bystander_acquire", Op.LOAD, ELSEWHERE | place):
            m.d.sync += place.eq(place + LINE_BYTES)
            self._finish()

    def _choose(self, condition: Value, then: str, otherwise: str) -> None:
        self._m.next = otherwise
        with self._m.If(condition):
            self._m.next = then


class DriverRig(Rig):
    """A driver at each port. The first `cores` of them run until `sections` are done in all.

    With `bystander` set, core 0 is one, and its loads are what `sections` counts.
    """

    name = "driver_rig"

    def __init__(self, cores: int) -> None:
        self.cluster = Cluster(rig_config(cores))
        super().__init__(self.cluster)
        for name in ("kind", "data", "think", "cores", "sections", "bystander"):
            self.setting(name)
        self._sections = [self.counter(f"sections_{core}") for core in range(cores)]
        self._total = self.counter("total")

    def elaborate(self, platform: object) -> Module:
        m = super().elaborate(platform)
        settings: Mapping[str, Signal] = self.settings
        drivers = [Driver(self.config, core) for core in range(self.config.cores)]
        enough = self._total >= settings["sections"]
        for core, driver in enumerate(drivers):
            m.submodules[f"driver_{core}"] = ResetInserter(self.restart)(driver)
            wiring.connect(m, driver.port, self.cluster.core[core])
            stands_by = settings["bystander"].any() & (core == 0)
            m.d.comb += [
                driver.kind.eq(Mux(stands_by, Kind.BYSTANDER, settings["kind"])),
                driver.data.eq(settings["data"]),
                driver.think.eq(settings["think"]),
                driver.go.eq(self.running & ~enough & (settings["cores"] > core)),
            ]
            self.count(m, self._sections[core], driver.done)
        done = Mux(settings["bystander"], drivers[0].done, sum(driver.done for driver in drivers))
        self.count(m, self._total, done)
        self.count(m, self.transactions, self.cluster.transaction)
        idle = Cat(driver.idle for driver in drivers)
        m.d.comb += self.finished.eq(enough & Mux(settings["bystander"], 1, idle.all()))
        return m
