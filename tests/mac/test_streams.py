# amaranth: UnusedElaboratable=no
"""The array's timing, and what only a user of its ports can do."""

import numpy as np
import pytest

from quantloom.arith.term import Flag
from quantloom.mac import MODES, MacArray, MacConfig
from quantloom_sim.harness.simulation import Simulation
from quantloom_sim.harness.streams import run_streams
from quantloom_sim.ops.gemm import gemm
from quantloom_sim.ops.gemm_beats import Tiling
from quantloom_sim.ops.gemm_problem import state_problem
from quantloom_sim.quantize.sparse import prune
from tests.marks import slow

TILE = MacConfig(("fp16", "int8", "ternary"), 4, 2, 4)


@pytest.fixture(scope="module")
def full_array(full):
    return MacArray(full)


@pytest.mark.slow
@pytest.mark.parametrize("mode", TILE.modes)
def test_a_large_product_keeps_the_lanes_busy(operands, mode):
    a, b, _ = operands(mode, 64, 512, 64, special=0)
    result = gemm(a, b, mode, config=TILE)
    assert result.mismatches == 0
    assert result.utilization >= 0.99


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["fp16", "int8"])
def test_a_sparse_product_takes_half_the_cycles(operands, mode):
    a, b, _ = operands(mode, 64, 512, 64, special=0)
    config = MacConfig(("fp16", "int8"), 4, 2, 4, sparse=True)
    dense = gemm(a, prune(b), mode, config=TILE)
    sparse = gemm(a, prune(b), mode, sparse=True, config=config)
    assert sparse.values.tobytes() == dense.values.tobytes()
    assert sparse.cycles <= 0.55 * dense.cycles


@pytest.mark.parametrize(
    ("config", "steps"),
    [
        (MacConfig(("fp16",), 1, 1, 1), 1),
        (MacConfig(("int8",), 4, 2, 4), 8),
        (MacConfig(("int8",), 4, 2, 4), 9),
        (MacConfig(("int8",), 4, 2, 4), 1),
        (MacConfig(("int8",), 3, 3, 1, rounders=3, addend=True), 3),
        (MacConfig(("e4m3", "int8"), 2, 1, 2), 2),
        slow(MacConfig(("int8", "ternary"), 6, 3, 2, sparse=True), 18),
    ],
)
def test_tiles_follow_without_a_gap_unless_they_are_shorter_than_their_turns(config, steps):
    tiles, depth = 40, steps * config.a_lanes
    a, b = np.ones((tiles * config.rows, depth)), prune(np.ones((depth, config.cols)))
    simulation = Simulation("icarus")
    result = gemm(a, b, config.modes[0], sparse=config.sparse, config=config, simulation=simulation)
    latency = MacArray(config).constants()["LATENCY"]
    assert result.cycles == tiles * max(steps, config.turns) + latency + config.turns - 1
    assert result.mismatches == 0


@pytest.mark.parametrize("stall", [0, 0.9])
def test_settings_may_change_with_every_tile(full, full_array, operands, rng, stall):
    problems = []
    for _ in range(300):
        mode = rng.choice(MODES)
        a, b, c = operands(mode, 1, rng.integers(1, 6), 2)
        activation, output = rng.choice(full.activations), rng.choice(["wide", *full.outputs])
        scale = rng.random(2) if output == "int8" else None
        options = {"activation": activation, "output": output, "scale": scale}
        problems.append(state_problem(a, b, mode, add=c, rescale=False, **options))
    tilings = [Tiling(problem, full) for problem in problems]
    tiles = [tiling.beats(range(1)) for tiling in tilings]
    beats = {name: np.concatenate([tile[name].astype(int) for tile in tiles]) for name in tiles[0]}
    # An addend on any beat but the last must be ignored.
    beats["c"][beats["last"] == 0] = 0x7FFFFFFF

    run = run_streams(full_array, {"i": beats}, {"o": 2 * len(tiles)}, Simulation(stall=stall))

    for index, (problem, tiling) in enumerate(zip(problems, tilings, strict=True)):
        own = {name: field[2 * index : 2 * index + 2] for name, field in run.outputs["o"].items()}
        for got, expected in zip(tiling.results(own), problem.expected(), strict=True):
            np.testing.assert_array_equal(got, expected)


@pytest.mark.parametrize(
    ("codes", "beats", "value"),
    [
        ({}, 65536 // 2 + 1, 0x7FC00000),
        ({"mode": MODES.index("int8")}, 100_000, 0),
        ({"mode": 7}, 1, 0x7FC00000),
        ({"output": 3}, 1, 0x7FC00000),
    ],
)
def test_a_sum_too_long_or_with_an_unknown_code_is_invalid(full_array, codes, beats, value):
    fields = dict.fromkeys(full_array.i.payload.shape().members, 0)
    fields["last"] = np.arange(beats + 1) >= beats - 1
    fields |= {name: np.append(np.full(beats, code), 0) for name, code in codes.items()}
    results = run_streams(full_array, {"i": fields}, {"o": 4}, Simulation()).outputs["o"]
    assert results["flags"].ravel().tolist() == [Flag.INVALID] * 2 + [0] * 2
    assert results["value"].ravel().tolist() == [value] * 2 + [0] * 2
