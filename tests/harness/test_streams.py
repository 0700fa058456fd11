"""The stream benches must carry data faithfully, and must catch a unit that misbehaves."""

import functools

import numpy as np
import pytest
from amaranth import Module, Signal, signed
from amaranth.lib import data, memory, stream
from amaranth.lib.wiring import In, Out

from quantloom.errors import CheckFailed, InputError
from quantloom.lib.pipeline import CreditFifo, Pipeline
from quantloom.lib.unit import Unit
from quantloom_sim.harness.simulation import SIMULATORS, Simulation
from quantloom_sim.harness.streams import run_streams

LAYOUT = data.StructLayout({"odd": data.ArrayLayout(signed(13), 7), "tag": 1, "wide": 64})
FLAWS = ["none", "hangs", "repeats", "changes", "withdraws", "unknown register", "unknown RAM"]
STAGES = 3


class Delay(Unit):
    """Passes beats on, with the flaw that its `flaw` port selects."""

    name = "delay"

    def __init__(self):
        super().__init__(
            {"i": In(stream.Signature(LAYOUT)), "o": Out(stream.Signature(LAYOUT)), "flaw": In(3)}
        )

    def elaborate(self, platform):
        m = Module()
        m.submodules.fifo = fifo = CreditFifo(LAYOUT, STAGES + CreditFifo.ROUND_TRIP)
        m.submodules.ram = ram = memory.Memory(shape=1, depth=2, init=[])
        ram.write_port()
        never_written = ram.read_port()
        toggle, never_set = Signal(), Signal(reset_less=True)
        m.d.sync += [toggle.eq(~toggle), never_set.eq(~never_set)]

        p = Pipeline(m, fifo.claim)
        for number in range(STAGES):
            p.stage(f"held{number}")
        m.d.comb += [
            self.i.ready.eq(fifo.available),
            fifo.claim.eq(self.i.valid & self.i.ready),
            fifo.i.valid.eq(p.valid),
            fifo.i.payload.eq(p.reg("beat", p.carry(self.i.payload))),
            self.o.valid.eq(fifo.o.valid),
            self.o.payload.eq(fifo.o.payload),
            fifo.o.ready.eq(self.o.ready),
        ]
        flaws = {
            "hangs": fifo.i.valid.eq(0),
            "repeats": fifo.o.ready.eq(0),
            "changes": self.o.payload.tag.eq(toggle),
            "withdraws": self.o.valid.eq(fifo.o.valid & toggle),
            "unknown register": self.o.payload.tag.eq(never_set),
            "unknown RAM": self.o.payload.tag.eq(never_written.data),
        }
        for flaw, statement in flaws.items():
            with m.If(self.flaw == FLAWS.index(flaw)):
                m.d.comb += statement
        return m


@functools.cache
def delay():
    return Delay()


def beats(count=200):
    rng = np.random.default_rng(1)
    return {
        "odd": rng.integers(-4096, 4096, (count, 7)),
        "tag": rng.integers(0, 2, count),
        "wide": rng.integers(0, 2**64, count, dtype=np.uint64),
    }


def play(simulation, flaw="none"):
    levels = {"flaw": FLAWS.index(flaw)}
    return run_streams(delay(), {"i": beats()}, {"o": 200}, simulation, levels)


@pytest.mark.parametrize("simulator", SIMULATORS)
def test_every_simulator_counts_the_same_cycles(simulator):
    run = play(Simulation(simulator))
    assert run.cycles == 200 + STAGES + CreditFifo.LATENCY
    assert run.times["o"].tolist() == list(range(run.cycles - 199, run.cycles + 1))


@pytest.mark.parametrize("simulator", SIMULATORS)
def test_beats_survive_stalls_and_a_reset(simulator):
    run = play(Simulation(simulator, stall=0.5, reset_at=50))
    assert run.cycles > 400
    for field, values in beats().items():
        np.testing.assert_array_equal(run.outputs["o"][field], values)


@pytest.mark.parametrize("simulator", ["icarus", "native"])
@pytest.mark.parametrize(
    ("flaw", "message"),
    [
        ("hangs", "hung after 0 of 200"),
        ("repeats", "a beat too many"),
        ("changes", "changed a beat"),
        ("withdraws", "withdrew a beat"),
    ],
)
def test_a_flawed_unit_is_caught(simulator, flaw, message):
    with pytest.raises(CheckFailed, match=message):
        play(Simulation(simulator, stall=0.3), flaw)


@pytest.mark.parametrize("flaw", ["unknown register", "unknown RAM"])
def test_reliance_on_a_power_up_value_is_caught(flaw):
    with pytest.raises(CheckFailed, match="o_tag has unknown bits"):
        play(Simulation("icarus"), flaw)


def test_a_reset_that_comes_too_late_is_no_test():
    with pytest.raises(CheckFailed, match="over before its reset"):
        play(Simulation(reset_at=5000))


@pytest.mark.parametrize(
    "simulator",
    ["icarus", *(pytest.param(name, marks=pytest.mark.slow) for name in ("verilator", "native"))],
)
def test_waves_are_saved(simulator, tmp_path):
    play(Simulation(simulator, waves=tmp_path / "my waves.fst"))
    header = (tmp_path / "my waves.fst").read_bytes()[:9]
    assert header == bytes([0]) + (329).to_bytes(8, "big")  # FST's header block and its length


def test_a_value_that_the_port_cannot_hold_is_refused():
    with pytest.raises(InputError, match="i_tag has elements of 1 bits"):
        run_streams(delay(), {"i": {**beats(), "tag": 2}}, {"o": 200}, Simulation())
