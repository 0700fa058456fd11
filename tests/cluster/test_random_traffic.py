"""Random loads, stores, atomics, sections, traps and DMA against a sequential memory."""

from collections import Counter

import pytest

from quantloom.cluster import ClusterConfig
from quantloom.export.style import DEFAULT_STYLE, Style
from quantloom_sim.golden.sections import OUTCOMES
from quantloom_sim.harness.simulation import Simulation
from tests.cluster.probed_cluster import ProbedCluster
from tests.cluster.random_traffic import RandomTraffic
from tests.cluster.scripts import run_scripts
from tests.marks import slow

TRANSITIONS = {
    *("I>S", "I>E", "I>M", "S>E", "S>I", "E>M", "E>S", "E>I", "M>S", "M>I"),
    *("S>evicted", "E>evicted", "M>evicted"),
}
LIMITS = {"addr_bits": 14, "max_cycles": 64, "max_instructions": 12}


def play(simulator, episodes, seed, style=DEFAULT_STYLE, **shape):
    config = ClusterConfig(**{**LIMITS, **shape})
    traffic = RandomTraffic(config, seed)
    cores = [traffic.core(episodes) for _ in range(config.cores)]
    simulation = Simulation(simulator, seed=seed, style=style)
    run = run_scripts(ProbedCluster(config), cores, simulation, traffic.dma(episodes))
    assert run.breaches == []
    return run


def assert_everything_was_reached(run, times):
    outcomes, transitions = Counter(run.outcomes()), run.record.transitions
    assert [name for name in OUTCOMES if outcomes[name] < times] == []
    assert [name for name in TRANSITIONS if transitions[name] < times] == []
    assert set(transitions) <= TRANSITIONS | {"S>S", "M>M"}


@pytest.mark.parametrize(
    ("simulator", "episodes", "times"), [("icarus", 150, 1), slow("verilator", 1000, 10)]
)
def test_every_forced_end_and_transition_is_reached_and_right(simulator, episodes, times):
    run = play(simulator, episodes, seed=1, cores=3, sets=2, line_bytes=16)
    assert_everything_was_reached(run, times)


@pytest.mark.parametrize(
    "shape",
    [
        {"cores": 2, "sets": 1, "ways": 4, "line_bytes": 4},
        {"cores": 2, "sets": 4, "word_bytes": 8, "line_bytes": 64},
    ],
)
def test_other_shapes(shape):
    assert "committed" in play("icarus", 40, seed=2, **shape).outcomes()


@pytest.mark.parametrize("simulator", ["icarus", slow("verilator")])
def test_the_asic_export(simulator):
    run = play(simulator, 40, seed=4, style=Style("asic", "async-low"), cores=2, sets=2)
    assert "committed" in run.outcomes()


@pytest.mark.slow
@pytest.mark.parametrize("shape", [{"cores": 16, "sets": 1}, {"cores": 4, "ways": 8, "sets": 2}])
def test_large_clusters(shape):
    run = play("verilator", 1600 // shape["cores"], seed=3, max_cycles=160, **shape)
    assert set(run.outcomes()) == set(OUTCOMES)
