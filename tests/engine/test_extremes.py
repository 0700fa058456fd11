"""The default engine at the ends of its sizes, its addresses and its numbers."""

from itertools import cycle

import numpy as np
import pytest

from quantloom.bus.registers import Access
from quantloom.core import MAX_ROWS
from quantloom.engine import EngineConfig
from quantloom.formats import BF16, F16, block_formats, find_format
from quantloom_sim.device.engine import SimulatedEngine, engine_for
from quantloom_sim.device.engine_job import MemoryImage
from quantloom_sim.device.simulated_device import SimulatedDevice
from quantloom_sim.golden.weights import split_weights
from quantloom_sim.harness.compare import compare
from quantloom_sim.harness.simulation import Simulation
from quantloom_sim.ops.matmul_operands import golden_matmul

CONFIG = EngineConfig()
CORE = CONFIG.core
Q8_0 = find_format("Q8_0")


def check(format, weights, inputs, base=0, seed=0, latency=2):
    image = MemoryImage.of(format, weights, inputs, CORE.bus_bytes, base=base, offset=seed % 8)
    with SimulatedEngine(CONFIG, Simulation(seed=seed), latency=latency) as engine:
        results, reply = engine.run(image)
    values, flags = golden_matmul(format, weights, inputs)
    assert compare(results, values).first is None
    assert reply.flags == np.bitwise_or.reduce(flags, axis=None)
    return reply


def bfloats(values):
    return (np.float32(values).view(np.uint32) >> 16).astype(np.uint16).view(np.uint8)


@pytest.mark.parametrize("buffer", ["weights", "inputs", "results"])
def test_a_buffer_may_cross_any_power_of_two(buffer, random_bytes):
    rng = np.random.default_rng(0)
    data = random_bytes(F16, rows=8, columns=16)
    start = getattr(MemoryImage.of(F16, *data, CORE.bus_bytes).job, buffer)
    for bit in range(10, CONFIG.addr_bits):
        boundary = (int(rng.integers(1 << CONFIG.addr_bits)) >> bit | 1) << bit
        check(F16, *data, base=boundary - start - 2 * CORE.bus_bytes, seed=bit)


@pytest.mark.parametrize("name", ["F16", "Q8_0", "Q6_K", "TQ1_0"])
def test_rows_of_every_length_up_to_the_longest(name, random_bytes):
    format = find_format(name)
    longest = CORE.max_columns(format)
    for columns in (longest, longest - format.weights, longest // 3 // 256 * 256):
        check(format, *random_bytes(format, 3, columns), seed=columns)


def test_the_tallest_job_and_its_counters(random_bytes):
    reply = check(F16, *random_bytes(F16, MAX_ROWS, 1))
    assert 0 < reply.cycles - sum(vars(reply.counters).values()) < 40  # planning is not counted


def test_the_counters_of_a_job_that_waits_long(random_bytes):
    data = random_bytes(F16, 1, 1, vectors=20)
    near, far = (check(F16, *data, latency=cycles).counters for cycles in (100, 10_000))
    assert far.read_wait - near.read_wait == far.write_wait - near.write_wait == 20 * 9_900
    assert far.working == near.working


@pytest.mark.parametrize("format", block_formats(CORE.formats), ids=lambda format: format.name)
def test_low_bits_of_a_product_show_once_its_high_ones_cancel(format, random_bytes):
    """Each row is the same weights twice, and its inputs are all but opposite the second time."""
    weights, inputs = random_bytes(format, 24, max(32, format.weights), vectors=6, wild=True)
    first = inputs.copy().reshape(6, -1, Q8_0.bytes)
    first[..., 1] &= 0xBF  # The top bit of a scale's exponent; without it the scale is finite.
    first[:2, :, 1] &= 0x80  # Subnormal scales, and below a lone integer, give short products.
    first[::2, :, 2:] *= np.random.default_rng(0).random(first[::2, :, 2:].shape) < 0.1
    second = first ^ np.uint8([1, 0x80, *[0] * 32])
    check(format, np.tile(weights, 2), np.hstack([first, second]).reshape(6, -1))
    check(format, weights, inputs, seed=1)


@pytest.mark.parametrize("columns", [1, 2, 4, 7])
def test_floats_at_every_place_in_and_around_the_window(columns, random_bytes):
    rng = np.random.default_rng(columns)

    def numbers(rows):
        # Short significands make ties, and neighbours of like size make carries and cancellation.
        cut = 2.0 ** rng.integers(0, 8, (rows, columns))
        significands = np.round(rng.uniform(-2, 2, (rows, columns)) * cut) / cut
        exponents = rng.integers(-34, 34, (rows, 1)) - rng.choice([0, 0, 1, 8, 24], (rows, columns))
        return bfloats(np.ldexp(significands, exponents))

    check(BF16, numbers(200), numbers(16))
    for format in (F16, BF16):
        check(format, *random_bytes(format, 200, columns, vectors=8, wild=True))


@pytest.mark.parametrize(
    ("weight", "x"),
    [
        (1.5 * 2.0**-51, -1),
        (2.0**-100, 1),
        (2.0**-133, 2.0**-133),
        (2.0**28, 2.0**28),
        (2.0**127, -(2.0**127)),
        (np.inf, -1),
        (1, np.inf),
        (np.inf, 0),
        (0, -np.inf),
        (np.nan, 0),
        (0, np.nan),
        (2.0**127, 0),
    ],
)
def test_each_lane_raises_its_own_flags(weight, x):
    """The engine ORs the flags of a job, so each job here has one product that is not zero."""
    for lane in np.eye(CORE.float_lanes, dtype=bool):
        check(BF16, *(bfloats([np.where(lane, value, 0)]) for value in (weight, x)))


@pytest.mark.parametrize("format", block_formats(CORE.formats), ids=lambda format: format.name)
def test_each_group_of_a_row_raises_its_own_flags(format, random_bytes):
    """A job has one row, in which just one scale of the weights or of the inputs is not finite."""
    columns = max(128, format.weights)
    for block in range(columns // 32):
        weights, inputs = random_bytes(format, 1, columns)
        inputs[0, block * Q8_0.bytes + 1] |= 0x7C  # All of the scale's exponent.
        assert check(format, weights, inputs).flags
    wild = random_bytes(format, 4000, format.weights, wild=True)[0]
    not_finite = wild[~np.isfinite(split_weights(format.name, wild)[0]).all(axis=1)]
    assert len(not_finite) >= 4 or format.name in ("MXFP4", "NVFP4")  # Their scales are all finite.
    for block, bad in zip(cycle(range(columns // format.weights)), not_finite[:4]):
        weights, inputs = random_bytes(format, 1, columns)
        weights.reshape(-1, format.bytes)[block] = bad
        assert check(format, weights, inputs).flags


def test_each_lane_places_a_product_of_every_exponent():
    exponents = np.arange(-133, 128)
    for lane in np.eye(CORE.float_lanes, dtype=bool):
        weights = np.where(lane, 255 / 128 * 2.0 ** exponents[:, None], 0)
        inputs = np.where(lane, 255 / 128 * 2.0 ** np.array([[-126], [-3], [126]]), 0)
        check(BF16, bfloats(weights), bfloats(inputs))


def test_every_register_keeps_any_word():
    engine, rng = engine_for(CONFIG), np.random.default_rng(0)
    kept = [each for each in engine.registers.values() if each.access == Access.READ_WRITE]
    with SimulatedDevice(engine) as device:
        for words in rng.integers(2**32, size=(12, len(kept))).tolist():
            for register, word in zip(kept, words, strict=True):
                device.write_register(register.offset, word)
            wanted = [word % 2**each.width for each, word in zip(kept, words, strict=True)]
            assert [device.read_register(each.offset) for each in kept] == wanted


@pytest.mark.parametrize("x", [0, 2.0**-24, np.inf, np.nan])
def test_each_lane_tells_the_special_halves_apart(x):
    for lane in np.eye(CORE.float_lanes, dtype=bool):
        pair = [np.float16([np.where(lane, value, 0)]).view(np.uint8) for value in (np.inf, x)]
        check(F16, *pair)
        check(F16, *reversed(pair))


@pytest.mark.parametrize("sign", [1, -1])
def test_the_longest_row_of_the_largest_terms(sign):
    largest = np.full((1, CORE.max_columns(BF16)), 255 * 2.0**20)
    check(BF16, bfloats(sign * largest), bfloats(largest))
