"""The array's arithmetic, on the exported Verilog."""

from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest

from quantloom.mac import MODES, MacConfig
from quantloom_sim.golden.gemm import FLOAT_DTYPES
from quantloom_sim.harness.simulation import Simulation
from quantloom_sim.quantize.sparse import prune
from tests.marks import slow

INF, NAN = np.inf, np.nan
QUIET_NAN = np.uint32(0x7FC00000).view(np.float32)
INT32_MAX = 2**31 - 1

# A's row, B's column, C, and the result and flags that follow from the contract by hand.
CORNERS = {
    "fp16": [
        ([2**-24], [2**-24], 0, 2**-48, 0),
        ([1023 * 2**-24, 2**-14], [-1, 1], 0, 2**-24, 0),
        ([65504, 2**-24, -65504], [65504, -(2**-24), 65504], 0, -(2**-48), 0),
        ([3, -3], [5, 5], -0.0, 0, 0),
        ([-0.0] * 3, [1] * 3, -0.0, 0, 0),
        ([4096, 1], [4096, 1], 0, 2**24, 0),
        ([4096, 3], [4096, 1], 0, 2**24 + 4, 0),
        ([4096, 1], [-4096, -1], 0, -(2**24), 0),
        ([4096, 3], [-4096, -1], 0, -(2**24) - 4, 0),
        ([4096, 1, 2**-24], [4096, 1, 2**-24], 0, 2**24 + 2, 0),
        ([4096, 3, 2**-24], [-4096, -1, 2**-24], 0, -(2**24) - 2, 0),
        ([4096, 1], [8192, -1], 0, 2**25, 0),
        ([1, 1], [1, 1], 2**24, 2**24 + 2, 0),
        ([1], [1], 2**-52, 1, 0),
        ([0], [0], -3 * 2**-52, -3 * 2**-52, 0),
        ([1, 1], [1, -1], -(2**-149), -(2**-149), 0),
        ([4096, 1], [4096, 1], 2**-149, 2**24 + 2, 0),
        ([4096, 3], [4096, 1], -(2**-149), 2**24 + 2, 0),
        ([1], [1], -(2**56), -(2**56), 0),
        ([-1], [1], 2.0**127, 2.0**127, 0),
        ([-INF], [1], 2.0**127, -INF, 2),
        ([1], [1], 2**56 - 2**32, 2**56 - 2**32, 0),
        ([INF, 1], [-(2**-24), 1], 0, -INF, 2),
        ([INF], [0], 0, QUIET_NAN, 4),
        ([0], [-INF], 0, QUIET_NAN, 4),
        ([INF, 1, INF], [1, 1, -1], 0, QUIET_NAN, 4),
        ([INF], [1], -INF, QUIET_NAN, 4),
        ([1, -NAN], [1, 1], 0, QUIET_NAN, 4),
        ([1], [1], NAN, QUIET_NAN, 4),
    ],
    "bf16": [
        ([2**-133], [2**127], 0, 2**-6, 0),
        ([2**-25], [-(2**-26)], 0, -(2**-51), 0),
        ([2**-26] * 2, [2**-26] * 2, 0, 0, 1),
        ([-1.5 * 2**-25], [2**-26], 0, -(2**-51), 1),
        ([2**28], [2**28], 0, INF, 2),
        ([255 * 2**20] * 2, [2**28] * 2, 0, 255 * 2**49, 0),
        ([2**100, 2**100], [1, -1], 0, QUIET_NAN, 4),
        ([2**127], [0], 0, 0, 0),
        ([INF, 2**-100], [2**-133, 1], 0, INF, 3),
    ],
    "e4m3": [([448, 2**-9], [448, 2**-9], -200704, 2**-18, 0), ([NAN], [0], 0, QUIET_NAN, 4)],
    "e5m2": [([57344, 2**-16], [0, 2**-16], 0, 2**-32, 0), ([INF], [-1], 0, -INF, 2)],
    "int8": [
        ([-128] * 3, [-128] * 3, 0, 49152, 0),
        ([-128], [127], 0, -16256, 0),
        ([1], [1], INT32_MAX - 1, INT32_MAX, 0),
        ([1], [1], INT32_MAX, INT32_MAX, 2),
        ([1], [-1], -(2**31), -(2**31), 2),
        ([127, 0, 127], [127, 0, -127], INT32_MAX, INT32_MAX, 0),
    ],
    "ternary": [([-128] * 3, [-1] * 3, 0, 384, 0), ([-128, 127, 5], [1, -1, 0], 1, -254, 0)],
}


@pytest.mark.parametrize("simulator", ["icarus", slow("verilator"), "native"])
@pytest.mark.parametrize("mode", MODES)
def test_corner_cases(gemm, full, mode, simulator):
    rows, columns, addends, values, flags = zip(*CORNERS[mode], strict=True)
    a, b = (np.array([[*each, 0, 0][:3] for each in side], float) for side in (rows, columns))
    # The cases lie on the diagonal, so small squares waste few of Icarus's cycles.
    chunks = [slice(start, start + 8) for start in range(0, len(a), 8)]
    simulation = Simulation(simulator, stall=0.2, reset_at=9)
    for chunk in chunks:
        c = np.diag(np.array(addends[chunk], float))
        result = gemm(a[chunk], b[chunk].T, mode, add=c, config=full, simulation=simulation)
        expected = np.array(values[chunk], float).astype(result.values.dtype)
        assert result.values.diagonal().tobytes() == expected.tobytes()
        assert tuple(result.flag_bits.diagonal()) == flags[chunk]
        assert result.mismatches == 0


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("depth", [1, 2, 7])
def test_random_operands(gemm, full, operands, mode, depth):
    a, b, c = operands(mode, 150, depth, 101)
    add = None if depth == 2 else c
    result = gemm(a, b, mode, add=add, config=full, simulation=Simulation(stall=0.3))
    assert result.first_mismatch is None
    assert np.isfinite(result.values).mean() > 0.5


@pytest.mark.parametrize(
    ("mode", "modes"), [("bf16", MODES), slow("fp16", ("fp16",)), slow("e4m3", ("e4m3",))]
)
def test_any_addend_beside_any_sum_is_rounded_once(gemm, full, rng, mode, modes):
    config = full if modes == MODES else MacConfig(modes, 1, 1, 2, addend=True)
    info = ml_dtypes.finfo(FLOAT_DTYPES[mode])
    low, high = max(info.minexp - info.nmant, -25), min(info.maxexp - 1, 27)
    a, b = (
        np.ldexp(rng.choice([-1.0, 0, 1, 1], shape), rng.choice([low, low, 0, high], shape))
        for shape in ((60, 2), (2, 400))
    )
    sums = np.vectorize(Fraction)(a) @ np.vectorize(Fraction)(b)
    # Near the sum and near its last bit, where ties and cancellation are, or anywhere at all.
    near = np.frexp(a @ b)[1] + rng.choice([-25, -24, -1, 0, 24, 25], sums.shape)
    exponents = np.where(rng.random(sums.shape) < 0.5, near, rng.integers(-149, 127, sums.shape))
    fractions = rng.choice([1, 1 + 2.0**-23, 2 - 2.0**-23, 1.5], sums.shape)
    c = np.float32(np.ldexp(rng.choice([-1, 1], sums.shape) * fractions, exponents - 1))
    result = gemm(a, b, mode, add=c, config=config)
    assert (result.mismatches, result.flags) == (0, [])
    exact = sums + np.vectorize(Fraction)(c.astype(float))
    got, *beside = (
        np.vectorize(Fraction)(np.nextafter(result.values, toward).astype(float))
        for toward in (result.values, np.float32(-INF), np.float32(INF))
    )
    assert all((abs(got - exact) <= abs(other - exact)).all() for other in beside)


@pytest.mark.parametrize("mode", ["fp16", "bf16"])
@pytest.mark.parametrize("lanes", [(1, 0), (0, 1), (1, -1)], ids=["first", "second", "cancelling"])
def test_each_lane_places_products_all_over_the_window(gemm, full, rng, mode, lanes):
    """If both lanes count, their products all but cancel, which shows the low bits."""
    low, high = (-24, 16) if mode == "fp16" else (-45, 40)
    exponents = np.repeat(np.arange(low, high), 3)[:, None]
    a, b = (np.ldexp(rng.uniform(-1.97, 1.97, exponents.shape), exponents) for _ in "ab")
    assert gemm(a * lanes, (b * [1, 1.01]).T, mode, config=full).mismatches == 0


@pytest.mark.parametrize("mode", ["e4m3", "e5m2"])
def test_every_pair_of_fp8_values(gemm, full, mode):
    every = np.arange(256, dtype=np.uint8).view(FLOAT_DTYPES[mode])
    result = gemm(every[:, None], every[None], mode, config=full)
    with np.errstate(invalid="ignore"):
        expected = np.outer(every.astype(np.float32), every.astype(np.float32))
    np.testing.assert_array_equal(result.values, expected)
    assert result.mismatches == 0


@pytest.mark.parametrize(
    ("mode", "a", "b", "c", "expected"),
    [
        ("fp16", 65504, -65504, 0, -(65504**2) * 2.0**16),
        ("bf16", 255 * 2.0**20, 2.0**28, 2.0**55, 255 * 2.0**64 + 2.0**55),
        ("int8", -128, -128, 2**30 - 1, INT32_MAX),
        ("ternary", -128, -1, 0, 2**23),
    ],
)
def test_the_longest_sum_fits_the_guard_bits(gemm, full, mode, a, b, c, expected):
    result = gemm(np.full(65536, a), np.full(65536, b), mode, add=c, config=full)
    assert (result.values, result.flags, result.mismatches) == (expected, [], 0)


SHAPES = [
    MacConfig(("fp16",), 1, 1, 1),
    slow(MacConfig(("fp16",), 1, 1, 8)),
    MacConfig(("int8",), 4, 2, 4),
    MacConfig(("int8",), 3, 3, 1, rounders=3, addend=True),
    MacConfig(("ternary",), 1, 1, 32),
    MacConfig(("ternary",), 5, 1, 3, addend=True),
    slow(MacConfig(("int8", "ternary"), 6, 3, 2, sparse=True)),
    slow(MacConfig(("fp16", "ternary"), 1, 2, 3, rounders=2)),
    MacConfig(("fp16", "int8"), 1, 2, 4, sparse=True, addend=True),
    slow(MacConfig(("bf16",), 1, 1, 5)),
    MacConfig(("e4m3", "int8"), 2, 1, 2),
    slow(MacConfig(("e4m3", "e5m2"), 1, 3, 1)),
    MacConfig(("e5m2",), 1, 1, 2, sparse=True),
]


@pytest.mark.parametrize("config", SHAPES, ids=lambda c: f"{c.modes}{c.rows}x{c.cols}x{c.lanes}")
def test_any_shape_from_an_unknown_state(gemm, operands, config):
    simulation = Simulation("icarus", stall=0.3, reset_at=25)
    for mode in config.modes:
        a, b, c = operands(mode, 2 * config.rows + 1, 2 * config.a_lanes + 1, 2 * config.cols + 1)
        add = c if config.addend else None
        for sparse in {False, config.sparse}:
            b = prune(b) if sparse else b
            result = gemm(a, b, mode, add=add, sparse=sparse, config=config, simulation=simulation)
            assert result.first_mismatch is None


def test_a_skipped_infinity_does_not_hide_a_cut_product(gemm):
    a, b = np.array([[2.0**-40, 0, INF, 0]]), np.array([[2.0**-40], [1], [0], [0]])
    config = MacConfig(("bf16",), 1, 1, 2, sparse=True)
    result = gemm(a, b, "bf16", sparse=True, config=config, simulation=Simulation("icarus"))
    assert (result.flags, result.mismatches) == (["inexact", "invalid"], 0)


def test_a_sparse_product_equals_the_dense_one_even_for_infinity(gemm):
    a = np.where(np.eye(4), INF, 1)
    b = np.array([[1, 0, 0, 0], [2, 0, 1, 0], [0, 3, 0, 0], [0, -4, 0, 0]])
    config = MacConfig(("e5m2",), 1, 1, 2, sparse=True)
    result = gemm(a, b, "e5m2", sparse=True, config=config, simulation=Simulation("icarus"))
    with np.errstate(invalid="ignore"):
        np.testing.assert_array_equal(result.values, (a[:, :, None] * b).sum(axis=1))


@pytest.mark.parametrize("mode", ["fp16", "bf16", "e5m2"])
@pytest.mark.parametrize(
    ("special", "other", "expected"),
    [(np.nan, 1, np.nan), (np.inf, 1, np.inf), (np.inf, 0, np.nan)],
)
def test_a_special_value_counts_in_every_lane_of_every_cell(
    gemm, full, mode, special, other, expected
):
    operand = np.ones((4, 2))
    operand[range(4), [0, 0, 1, 1]] = special
    for a, b in ((operand, np.full((2, 4), other)), (np.full((4, 2), other), operand.T)):
        result = gemm(a, b, mode, config=full)
        np.testing.assert_array_equal(result.values, np.full((4, 4), expected))
        assert result.mismatches == 0
