"""The npu at the ends of its addresses, strides and sizes, and with its queues full."""

import numpy as np

from quantloom.core import MAX_ROWS
from quantloom_sim import Simulation
from quantloom_sim.device.npu import SimulatedNpu
from quantloom_sim.device.npu_host import Addresses
from tests.fixtures.hand_programs import CONSTANTS, WORK_BYTES
from tests.fixtures.hand_runs import compare, store_results
from tests.fixtures.npus import any_vectors


def aligned_below(rng, limit):
    return 16 * int(rng.integers(limit // 16))


def products_by_way_of(vectors, inputs, stride, weights):
    """Return code that stores inputs and weights at those offsets, and multiplies them."""
    places = [weights, *(inputs + n * stride for n in range(vectors))]
    stores = "".join(
        f"store {at}; load_program {CONSTANTS + 100 * n}; vector memory * r1 + r0 -> store Q8_0;"
        for n, at in enumerate(places)
    )
    return f"""
        count 256; {stores} input_count {vectors}; input_stride {stride}; inputs_work {inputs}
        format 8; rows 4; columns 64; multiply_work {weights}; multiply_model EMBEDDING
        count 8; store 0; {store_results(vectors)}
        store {weights}; vector r1 * r1 + r1 -> store F32; load_work {weights}
        store 512; vector memory * r1 + r0 -> store F32; end
    """


@any_vectors
def test_offsets_and_strides_of_every_size(build, config):
    rng, vectors = np.random.default_rng(0), config.core.vectors
    for bit in range(12, 31):
        stride = 288 + aligned_below(rng, (1 << bit) // 4 - 288)
        weights = (1 << bit) + 1024 + aligned_below(rng, 1 << bit - 1)
        inputs = 1024 + aligned_below(rng, (1 << bit) - 3 * stride - 1024)
        text = products_by_way_of(vectors, inputs, stride, weights)
        size = max(WORK_BYTES, weights + 272)
        program = build(text, more_tokens=vectors - 1, work_bytes=size)
        assert compare(program, config=config)[1][: 32 * vectors].view("<f4").all()


@any_vectors
def test_the_work_area_and_the_program_may_cross_large_powers_of_two(build, config):
    rng, vectors = np.random.default_rng(0), config.core.vectors
    program = build(products_by_way_of(vectors, 1024, 304, 4096), more_tokens=vectors - 1)
    for bit in range(17, 30):
        # The model takes over half of the addresses, so the others go below it or above it.
        model, free = [(0, 3 << 30), (1 << 30, 0)][bit % 2]
        boundary = free + ((int(rng.integers(1 << 30)) >> bit | 1) << bit)
        model += aligned_below(rng, 1 << 29)
        near = boundary - 2 * WORK_BYTES
        crossings = [(near, boundary - at) for at in (16, 1056, 1344, 4128)]
        for at in (*crossings, (boundary - CONSTANTS - 48, near)):
            assert compare(program, config=config, addresses=Addresses(model, *at))[1].any()


@any_vectors
def test_results_lie_any_stride_apart(build, config):
    for bit in range(3, 16):
        stride = (1 << bit) + 4 * (bit % 2)
        text = f"""
            count 5; load_program {CONSTANTS + 40}; store 4; stride {stride}
            vector memory * r1 + r0 -> store F32; count 1; store 0
            load_work {4 + 4 * stride}; vector memory * r1 + r0 -> store F32; end
        """
        assert compare(build(text, work_bytes=1 << 18), config=config)[1][:4].any()


@any_vectors
def test_a_large_job_reads_just_its_words(build, config):
    for rows, blocks in ((MAX_ROWS, 3), (21_845, 21)):
        text = f"""
            format 8; rows {rows}; columns {32 * blocks}; inputs_work 0; multiply_work 2
            count {rows}; TAKE; end
        """
        size = 2 + rows * blocks * 34
        program = build(text, work_bytes=size + 64, cycle_limit=1 << 16)
        with SimulatedNpu(program, config, Simulation()) as npu:
            words = npu.run(0, 0, with_logits=False).counters["words_read"]
        assert 0 < words - (size + blocks * 34) // 8 < 20  # The rest is the program.


@any_vectors
def test_the_core_waits_for_whichever_vector_is_behind(build, config):
    """Each vector in turn leaves its results untaken, while the vector unit is busy for long."""
    vectors, rows = config.core.vectors, 1500
    inputs = "".join(
        f"count 32; load_program {CONSTANTS + 128 * n}; store {60_000 + 48 * n};"
        "vector memory * r1 + r0 -> store Q8_0;"
        for n in range(vectors)
    )
    for last in range(vectors):
        order = [*range(last + 1, vectors), *range(last + 1)]
        pause = "count 2000; vector r0 * r0 + r0 ->"
        takes = [f"vector {n}; count 300; vector core * r1 + r0 -> store F32" for n in order]
        text = f"""
            r4 = 0x4B400020; r5 = 0x41400000; r6 = 0; store 24576
            weights:; count 500; load_program {CONSTANTS}; r5 = r5 + 0x1234
            vector memory * r5 + r4 -> store LOW_BYTE
            r6 = r6 + 1; if r6 < {-(-rows * 18 // 500)} goto weights
            {inputs}
            input_count {vectors}; input_stride 48; inputs_work 60000
            format 2; rows {rows}; columns 32; multiply_work 24576; store 0; r6 = 0
            again:; {"; ".join([*takes[:-1], pause, takes[-1]])}
            r6 = r6 + 300; if r6 < {rows} goto again; end
        """
        program = build(text, more_tokens=vectors - 1, work_bytes=1 << 16, cycle_limit=1 << 10)
        assert len(set(compare(program, config=config)[1][: 4 * rows].view("<f4"))) > 250


@any_vectors
def test_the_longest_pipeline_waits_for_a_slow_writer(build, config):
    for store, stride in (("F32", 12), ("F16", 6), ("LOW_BYTE", 3)):
        text = f"""
            count 500; load_program {CONSTANTS}; vector memory * r1 + r0 -> [0]
            vector [0] * r1 + r1 -> [500]; store 0; stride {stride}
            count 1000; vector exp2([0] * r1 + r0) -> store {store}; end
        """
        assert compare(build(text, cycle_limit=1 << 10), config=config)[1].any()
