"""Activations and conversions, against numpy's own rounding and the functions' definitions."""

import math
from dataclasses import replace

import numpy as np
import pytest

from quantloom.mac import ACTIVATIONS, OUTPUTS, MacConfig
from quantloom_sim.harness.simulation import Simulation
from quantloom_sim.ops.gemm import solve
from quantloom_sim.ops.gemm_problem import state_problem
from tests.marks import slow

DEFINITIONS = {
    "gelu": lambda x: x * np.vectorize(math.erfc)(-x / math.sqrt(2)) / 2,
    "silu": lambda x: x / (1 + np.exp(-x)),
}


def through(gemm, config, values, mode="fp16", **options):
    """Send a row of values to the output stage, as addends to a sum of zero."""
    result = gemm([0], np.zeros((1, len(values))), mode, add=values, config=config, **options)
    assert result.first_mismatch is None
    return result


def test_fp16_rounds_as_numpy_does_at_and_beside_every_tie(gemm, full):
    halves = np.arange(0x7C00, dtype=np.uint16).view(np.float16).astype(np.float32)
    ties = (halves + np.append(halves[1:], np.float32(65536))) / 2
    values = np.concatenate([halves, ties, np.nextafter(ties, 0), np.nextafter(ties, np.inf)])
    values = np.concatenate([values, -values, np.exp2(np.arange(-51, 56, dtype=np.float32))])
    result = through(gemm, full, values, output="fp16")
    with np.errstate(over="ignore"):
        expected = values.astype(np.float16)
    np.testing.assert_array_equal(result.values, expected)
    np.testing.assert_array_equal(result.flag_bits, np.isinf(expected) * 2)


@pytest.mark.parametrize("simulator", ["icarus", slow("verilator"), "native"])
def test_int8_rounds_to_even_and_saturates(gemm, full, simulator):
    cases = {0.5: 0, 1.5: 2, -2.5: -2, 0.51: 1, 127.49: 127, -128.5: -128, -1e-7: 0}
    saturating = {127.5: 127, -128.51: -128, 2048: 127, 1e15: 127, np.inf: 127, -np.inf: -128}
    values = np.array([*cases, *saturating, np.nan], np.float32) / 4
    result = through(gemm, full, values, output="int8", scale=4, simulation=Simulation(simulator))
    assert result.values.tolist() == [*cases.values(), *saturating.values(), 0]
    assert result.flag_bits.tolist() == [0] * len(cases) + [2] * len(saturating) + [4]


def test_every_bit_of_a_scale_can_decide_a_tie_of_int8(gemm, full, rng):
    scales = np.ldexp(rng.uniform(1, 2, 4000), rng.integers(-20, 20, 4000)).astype(np.float32)
    values = ((rng.integers(-127, 127, 4000) + 0.5) / scales).astype(np.float32)
    result = through(gemm, full, values, output="int8", scale=scales)
    np.testing.assert_array_equal(result.values, np.rint(values * scales))


def test_both_scales_together_decide_a_tie_of_int8(gemm, full, rng):
    sums = rng.integers(1, 2**20, 4000)
    # Past 16 the gate is one.
    sum_scales = np.ldexp(rng.uniform(1, 2, 4000), rng.integers(5, 40, 4000)).astype(np.float32)
    values = sums.astype(np.float32) * sum_scales
    scales = ((rng.integers(-127, 127, 4000) + 0.5) / values).astype(np.float32)
    both = {"sum_scale": sum_scales, "scale": scales}
    result = through(gemm, full, sums, "int8", activation="silu", output="int8", **both)
    np.testing.assert_array_equal(result.values, np.rint(values * scales))


def test_scales_are_float32_products_for_each_column(gemm, full, rng):
    sums = rng.integers(-(2**31), 2**31, 20000) >> rng.integers(31, size=20000)
    # Past 16 the gate is one, so the product itself comes out.
    exponents = np.where(rng.random(20000) < 0.5, rng.integers(4, 127, 20000), 5)
    significands = 1 + rng.integers(2**23, size=20000) // 2 ** rng.integers(24, size=20000) / 2**23
    scales = np.ldexp(np.copysign(significands, sums), exponents).astype(np.float32)
    result = through(gemm, full, sums, "int8", activation="silu", sum_scale=scales)
    with np.errstate(over="ignore"):
        np.testing.assert_array_equal(result.values, sums.astype(np.float32) * scales)
    assert result.flags == ["overflow"]


def test_a_subnormal_scale_counts_as_zero(full):
    """`gemm` refuses these, but the ports take them. Infinity times zero is NaN, which gives 0."""
    subnormals = np.exp2(np.arange(-149, -126)).astype(np.float32)
    sums = np.broadcast_to([[np.inf], [2.0**55]], (2, len(subnormals)))
    problem = state_problem([[0], [0]], 0 * subnormals[None], "fp16", add=sums, output="int8")
    result = solve(replace(problem, scales={"scale": subnormals}), full, Simulation())
    assert not result.values.any()
    assert (result.flag_bits.T == [6, 0]).all()
    assert result.first_mismatch is None


def test_every_kind_of_sum_meets_every_kind_of_scale(full):
    kinds = np.float32([0, 2.0**-126, 1, 2.0**127, np.inf, np.nan])
    kinds = np.concatenate([kinds, -kinds])
    sums = np.broadcast_to(kinds[:, None], (len(kinds), len(kinds)))
    zeros = np.zeros((len(kinds), 1))
    problem = state_problem(zeros, zeros.T, "fp16", add=sums, output="int8")
    result = solve(replace(problem, scales={"scale": kinds}), full, Simulation())
    with np.errstate(all="ignore"):
        products = sums * kinds
    np.testing.assert_array_equal(result.values, np.rint(np.nan_to_num(products).clip(-128, 127)))
    np.testing.assert_array_equal(result.flag_bits & 4 > 0, np.isnan(products))
    assert result.first_mismatch is None


@pytest.mark.parametrize("mode", ["fp16", "bf16", "e4m3", "e5m2"])
def test_the_sum_scale_leaves_a_float_sum_alone(full, mode):
    """`gemm` refuses it there, but the port may still hold an integer layer's."""
    problem = state_problem([[3]], [[2, -4]], mode, output="fp16")
    scales = {"sum_scale": np.array([0.5, 7], np.float32)}
    result = solve(replace(problem, scales=scales), full, Simulation())
    assert result.values.tolist() == [[6, -12]]


@pytest.mark.parametrize("activation", DEFINITIONS)
def test_tables_are_close_to_their_functions(gemm, full, rng, activation):
    small = np.ldexp(rng.uniform(-1, 1, 5000), rng.integers(-25, 0, 5000))
    x = np.concatenate([np.linspace(-20, 20, 40001), small]).astype(np.float32)
    error = through(gemm, full, x, activation=activation).values - DEFINITIONS[activation](
        x.astype(float)
    )
    assert (np.abs(error) <= 4e-5 * np.abs(x) + 2**-51).all()


@pytest.mark.parametrize("activation", ACTIVATIONS[1:])
def test_activations_keep_nan_and_the_flags_of_an_infinite_sum(gemm, full, activation):
    result = through(gemm, full, [np.inf, -np.inf, np.nan, -30, 30, 0], activation=activation)
    np.testing.assert_array_equal(result.values, [np.inf, 0, np.nan, 0, 30, 0])
    assert result.flag_bits.tolist() == [2, 2, 4, 0, 0, 0]


@pytest.mark.parametrize("output", OUTPUTS)
@pytest.mark.parametrize("activation", ACTIVATIONS)
@pytest.mark.parametrize("mode", ["e4m3", "int8"])
def test_every_combination(gemm, full, operands, rng, mode, activation, output):
    a, b, c = operands(mode, 40, 3, 200)
    used = MacConfig((mode,), activations=(activation,), outputs=(output,)).scales
    exponents = np.where(rng.random(200) < 0.2, rng.integers(-125, 127, 200), -9)
    scales = {
        name: np.ldexp(rng.choice([-1, 0, 1, 1], 200) * rng.uniform(1, 2, 200), exponents)
        for name in used
    }
    result = gemm(a, b, mode, add=c, activation=activation, output=output, config=full, **scales)
    assert result.first_mismatch is None


@pytest.mark.parametrize(
    ("mode", "activation", "output"),
    [
        ("int8", "relu", "wide"),
        slow("int8", "relu", "int8"),
        slow("ternary", "gelu", "wide"),
        ("ternary", "none", "fp16"),
        slow("fp16", "relu", "fp16"),
        slow("e5m2", "silu", "int8"),
    ],
)
def test_each_feature_generated_alone(gemm, operands, rng, mode, activation, output):
    a, b, _ = operands(mode, 5, 2, 6)
    config = MacConfig((mode,), 2, 3, 1, rounders=2, activations=(activation,), outputs=(output,))
    scales = {name: rng.random(6) / 50 for name in config.scales}
    simulation = Simulation("icarus", stall=0.3, reset_at=40)
    options = {"activation": activation, "output": output, **scales}
    assert gemm(a, b, mode, config=config, simulation=simulation, **options).first_mismatch is None
