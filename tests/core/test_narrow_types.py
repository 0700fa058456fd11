"""Types of three bits or fewer take wider steps, and give the same results to the bit."""

import numpy as np
import pytest

from quantloom import CoreConfig, decode_blocks, find_formats
from quantloom.engine import roofline_cycles
from quantloom.formats import find_format
from quantloom.formats.language import Field, Weight, block_format, cat, e8m0, f16
from quantloom_sim import Simulation
from quantloom_sim.harness.compare import compare
from quantloom_sim.ops.core import CoreJob, run_core
from quantloom_sim.ops.matmul_operands import golden_matmul
from tests.marks import slow

SMALL = CoreConfig()
NARROW = find_formats("Q1_0,TQ1_0,TQ2_0,Q2_0,Q2_K,Q3_K")
TERNARY = find_formats("TQ1_0,TQ2_0,Q1_0,Q2_0")


@block_format(code=100, weights=64, bytes=9, fields={"e": Field(0, 1), "qs": Field(1, 8)})
def wide_scale(b, i):
    """The window may cut its terms, so no two groups can be added before that."""
    return Weight(d=e8m0(b.e), q=1 - 2 * b.qs[i])


@block_format(
    code=101,
    weights=64,
    bytes=26,
    fields={"d": Field(0, 2), "low": Field(2, 16), "high": Field(18, 8)},
)
def planes(b, i):
    return Weight(d=f16(b.d), q=cat(b.low.part(2, i), b.high[i]).signed())


@block_format(
    code=102,
    weights=32,
    bytes=14,
    fields={"d": Field(0, 2), "dmin": Field(2, 2), "sc": Field(4, 2), "qs": Field(6, 8)},
)
def signed_scales(b, i):
    """It has four terms for 32 weights, and its two integer scales cannot be weighed in adders."""
    sc = b.sc.byte(i // 16).signed()
    return Weight(d=f16(b.d), sc=sc, dmin=f16(b.dmin), q=b.qs.part(2, i))


OWN = (wide_scale, planes, signed_scales)


def check(config, jobs, simulation):
    results = run_core(config, jobs, simulation)
    for job, result in zip(jobs, results, strict=True):
        values, flags = golden_matmul(job.format, job.weights, job.inputs)
        assert compare(result.values, values, result.flags, flags).first is None, job.format.name
    return results


def widths(config):
    return {format.name: width for format, width in config.steps.widths.items()}


def random_jobs(config, rows, blocks, rounds=1):
    """Any bytes, but scales that are mostly finite, so that few results are NaN."""
    rng, jobs = np.random.default_rng(0), []
    for number, format in enumerate(config.formats * rounds):
        columns = max(format.weights, 32) * (1 + number % blocks)
        pool = rng.integers(0, 256, (8 * rows * columns // format.weights, format.bytes), np.uint8)
        finite = pool[np.isfinite(decode_blocks(format, pool)).all(axis=1)]
        weights = finite[: rows * columns // format.weights].reshape(rows, -1)
        inputs = rng.integers(0, 256, (config.vectors, columns // 32, 34), np.uint8)
        inputs[..., 1] &= 0xBF
        offset = 3 * number % config.bus_bytes
        jobs.append(CoreJob(format, weights, inputs.reshape(config.vectors, -1), offset))
    return jobs


def test_each_type_takes_the_narrowest_step_that_keeps_up_with_the_bus():
    wide = {name: width for name, width in widths(SMALL).items() if width > 16}
    assert wide == {"Q1_0": 64, "TQ1_0": 64, "TQ2_0": 32, "Q2_0": 32, "Q2_K": 32, "Q3_K": 32}
    assert max(widths(CoreConfig(bus_bytes=4)).values()) == 32
    assert set(widths(CoreConfig(narrow_lanes=16)).values()) == {16}
    assert set(widths(CoreConfig(TERNARY)).values()) == {64}


def test_a_users_format_gains_where_its_terms_allow():
    config = CoreConfig((*OWN, *find_formats("BISE3,BISE5,PALETTE")))
    assert widths(config) == {
        "WIDE_SCALE": 32,
        "PLANES": 32,
        "SIGNED_SCALES": 16,
        "BISE3": 64,
        "BISE5": 32,
        "PALETTE": 16,
    }
    jobs = random_jobs(config, rows=6, blocks=2, rounds=2)
    check(config, jobs, Simulation("icarus", stall=0.2))


@pytest.mark.parametrize(
    "config",
    [
        CoreConfig(TERNARY, buffer_bytes=512),
        slow(CoreConfig(NARROW, bus_bytes=4, buffer_bytes=512)),
        slow(CoreConfig(NARROW, bus_bytes=16, vectors=2, buffer_bytes=512)),
        slow(CoreConfig(NARROW, narrow_lanes=32, multipliers=4, buffer_bytes=512)),
        slow(CoreConfig(NARROW, narrow_lanes=16, buffer_bytes=512)),
        slow(CoreConfig((*NARROW, *OWN), lanes=32, multipliers=32, buffer_bytes=512)),
        slow(CoreConfig((signed_scales,), lanes=32, bus_bytes=16, buffer_bytes=512)),
        slow(CoreConfig((signed_scales, find_format("Q1_0")), lanes=32, multipliers=32)),
        slow(CoreConfig(find_formats("Q4_K,TQ1_0"), bus_bytes=16, buffer_bytes=512)),
        slow(CoreConfig(find_formats("Q1_0"), buffer_bytes=256)),
    ],
    ids=lambda c: f"{c.lanes}-{c.narrow_lanes}-{c.bus_bytes}-{len(c.formats)}-{c.formats[0].name}",
)
def test_any_shape_with_stalls_and_a_reset(config):
    jobs = random_jobs(config, rows=3, blocks=2, rounds=2)
    check(config, jobs, Simulation("icarus", stall=0.3, reset_at=70))


@pytest.mark.parametrize("format", NARROW, ids=lambda format: format.name)
def test_the_largest_sums_fit(format):
    """Every block of one repeated byte, against inputs at each end of their range."""
    weights = np.repeat(np.arange(256, dtype=np.uint8)[:, None], format.bytes, axis=1)
    for name in {"d", "dmin"} & set(format.fields):
        weights[:, format.fields[name].at :][:, :2] = np.float16([65504]).view(np.uint8)
    if scales := format.fields.get("scales"):
        weights[:, scales.at :][:, : scales.bytes] = {"Q2_K": 0xFF, "Q3_K": 0}[format.name]
    block = [[0xFF, 0x7B, *[x] * 32] for x in (0x80, 0x7F)]
    jobs = [CoreJob(format, weights, np.uint8([each * (format.weights // 32)])) for each in block]
    check(SMALL, jobs, Simulation("verilator"))


def test_inputs_that_one_width_loaded_serve_every_other():
    rng = np.random.default_rng(1)
    inputs = rng.integers(0, 64, (1, 16 * 34), np.uint8)
    jobs = [
        CoreJob(
            f, rng.integers(0, 64, (2, 512 // f.weights * f.bytes), np.uint8), inputs, reuse=n > 0
        )
        for n, f in enumerate(find_formats("Q4_0") + NARROW)
    ]
    check(SMALL, jobs, Simulation("verilator"))


def test_with_32_lanes_the_codebook_types_keep_up_but_for_iq1():
    config = CoreConfig(lanes=32)
    for format in (each for each in config.formats if each.name.startswith("IQ")):
        cycles = roofline_cycles(config, format, 8, 256)
        assert cycles == (
            64 if format.name.startswith("IQ1") else 256 // format.weights * format.bytes
        )
