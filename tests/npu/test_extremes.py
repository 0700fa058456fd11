"""The npu's core at the ends of its numbers and counts, which a model's own weights never reach."""

import numpy as np
import pytest

from quantloom.formats import find_format
from quantloom_sim import Simulation
from quantloom_sim.device.npu import SimulatedNpu
from tests.fixtures.hand_runs import MORE_CONSTANTS, ONE_BLOCK, compare, store_results
from tests.fixtures.npus import any_vectors

ROWS, STRIDE = 200, 1024
Q4_0, Q8_0 = find_format("Q4_0"), find_format("Q8_0")


def wild_blocks(rng, format, shape):
    """Scales of every finite size, over integers that are dense, sparse or at their ends."""
    blocks = rng.integers(0, 256, (*shape, format.bytes), np.uint8)
    zero, lowest = (0x88, 0) if format is Q4_0 else (0, 0x80)
    kinds = rng.integers(0, 4, (*shape, 1))
    sparse = np.where(rng.random(blocks.shape) < 0.05, blocks, zero)
    blocks[..., 2:] = np.select([kinds == 0, kinds == 1], [sparse, np.uint8(lowest)], blocks)[
        ..., 2:
    ]
    exponents = rng.choice([0, 1, 30, *range(31)], shape)
    blocks[..., 1] = blocks[..., 1] & 0x83 | exponents << 2
    return blocks


def products(build, config, format, weights, inputs):
    """Compare each vector's results. The weights reach the work area as bytes of whole numbers."""
    rows, vectors = len(weights), config.core.vectors
    columns, size = 32 * weights.shape[1], weights.size
    stride = max(STRIDE, -(-inputs[0].size // 16) * 16)
    constants = b"".join(each.tobytes().ljust(stride, b"\0") for each in inputs)
    at = MORE_CONSTANTS + len(constants)
    constants += weights.astype("<f4").tobytes() + bytes(-4 * size % 16)
    text = f"""
        r4 = 0x4B400000; count {size}; load_program {at}; store 4096
        vector memory * r1 + r4 -> store LOW_BYTE
        input_count {vectors}; input_stride {stride}; inputs_program {MORE_CONSTANTS}
        format {format.code}; rows {rows}; columns {columns}; multiply_work 4096
        count {rows}; store 0; {store_results(vectors)} end
    """
    header = {"buffer_bytes": config.core.buffer_bytes, "cycle_limit": 1 << 9}
    program = build(text, constants, more_tokens=vectors - 1, **header)
    _, work = compare(program, config=config)
    return work[: 4 * rows * vectors].view("<f4").reshape(vectors, rows)


@any_vectors
@pytest.mark.parametrize("format", [Q4_0, Q8_0], ids=lambda format: format.name)
def test_products_of_every_size_are_exact_for_each_vector(build, config, format):
    rng, exponents = np.random.default_rng(format.code), set()
    for blocks in [1, 2] * 8:
        weights = wild_blocks(rng, format, (ROWS, blocks))
        inputs = wild_blocks(rng, Q8_0, (config.core.vectors, blocks))
        exponents.update(np.frexp(products(build, config, format, weights, inputs))[1].ravel())
    assert len(exponents) > 60


@any_vectors
def test_low_bits_show_once_the_high_ones_cancel(build, config):
    """Each row is the same weights twice, and its inputs are all but opposite the second time."""
    rng = np.random.default_rng(0)
    for _ in range(8):
        weights = np.tile(wild_blocks(rng, Q8_0, (ROWS, 1)), (1, 2, 1))
        first = wild_blocks(rng, Q8_0, (config.core.vectors, 1))
        inputs = np.hstack([first, first ^ np.uint8([1, 0x80, *[0] * 32])])
        assert products(build, config, Q8_0, weights, inputs).any()


@any_vectors
@pytest.mark.parametrize("sign", [1, -1])
def test_the_longest_row_of_the_largest_terms(build, config, sign):
    blocks = config.core.max_columns(Q8_0) // 32

    def row(scale):
        return np.tile(np.uint8([*np.float16([scale]).tobytes(), *[0x80] * 32]), (1, blocks, 1))

    inputs = np.tile(row(65504), (config.core.vectors, 1, 1))
    found = products(build, config, Q8_0, row(sign * 65504), inputs)
    assert (found == np.float32(sign * blocks * 32 * (128 * 65504.0) ** 2)).all()


@any_vectors
def test_the_counters_of_a_long_pass_add_up(build, config):
    text = f"""
        count 5000; store 0; vector r0 * r0 + r0 -> store F32; r4 = 0
        format 8; columns 32; rows 140; inputs_program {ONE_BLOCK}; count 280
        again:; multiply_model EMBEDDING; multiply_work 0; vector core * r0 + r0 ->
        r4 = r4 + 1; if r4 < 600 goto again; end
    """
    with SimulatedNpu(build(text, cycle_limit=1 << 13), config, Simulation(), latency=300) as npu:
        run = npu.run(0, 0, with_logits=False)
    words = run.counters.pop("words_read")
    assert min(run.counters.values()) > 1 << 15
    assert 0 <= run.cycles - sum(run.counters.values()) < 20
    # Each job reads a block of inputs and its rows, and the rest is the program.
    assert 0 < words - 2 * 600 * (5 + 140 * 34 // 8) < 40
