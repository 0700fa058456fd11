import math
import re

import numpy as np
import pytest

from quantloom.core import Core, CoreConfig, Refusal
from quantloom.engine import roofline_cycles
from quantloom.errors import InputError
from quantloom.export import to_verilog
from quantloom.formats import BF16, F16, FloatFormat, find_format, find_formats
from quantloom_sim.golden.exact import INEXACT, INVALID, OVERFLOW
from quantloom_sim.harness.compare import compare
from quantloom_sim.harness.simulation import Simulation
from quantloom_sim.harness.streams import run_streams
from quantloom_sim.ops.core import CoreJob, core_beats, core_for, run_core
from quantloom_sim.ops.matmul_operands import golden_matmul
from tests.marks import slow

SMALL = CoreConfig()
ICARUS, VERILATOR = Simulation("icarus"), Simulation("verilator")
Q4_0, Q8_0, MXFP4 = map(find_format, ("Q4_0", "Q8_0", "MXFP4"))


def config(formats, preset="small", **changes):
    return CoreConfig.preset(preset, formats=find_formats(formats), **changes)


FEW_TYPES = config("Q8_0,MXFP4,F16,BF16", multipliers=4)


def check(config, jobs, simulation):
    results = run_core(config, jobs, simulation)
    for job, result in zip(jobs, results, strict=True):
        values, flags = golden_matmul(job.format, job.weights, job.inputs)
        comparison = compare(result.values, values, result.flags, flags)
        assert comparison.mismatches == 0, f"{job.format.name}: {comparison.first}"
    return results


def mixed_jobs(config, random_bytes, rounds, rows):
    """Each format in turn, with every offset, count of vectors and kind of bytes coming round."""
    jobs = []
    for number, format in enumerate(config.formats * rounds):
        if isinstance(format, FloatFormat):
            columns = 1 + 5 * number % 23
        else:
            columns = math.lcm(format.weights, 32) * (1 + number % 2)
        vectors, wild = 1 + number % config.vectors, number % 3 == 2
        weights, inputs = random_bytes(format, 1 + (rows + number) % rows, columns, vectors, wild)
        jobs.append(CoreJob(format, weights, inputs, offset=3 * number % config.bus_bytes))
    return jobs


def test_every_type_on_verilator_with_stalls_and_a_reset(random_bytes):
    jobs = mixed_jobs(SMALL, random_bytes, rounds=4, rows=7)
    check(SMALL, jobs, Simulation("verilator", stall=0.2, reset_at=700))


@pytest.mark.parametrize(
    "core",
    [
        config("Q4_0,Q8_0,Q4_K,Q6_K,IQ2_XS,TQ1_0,F16"),
        slow(config("Q4_0,Q8_0,Q4_K,Q6_K,IQ2_XS,TQ1_0,F16", "full")),
        config("MXFP4,PALETTE,BF16", bus_bytes=4, buffer_bytes=256),
        slow(config("TQ1_0,TQ2_0,Q1_0,BISE5", bus_bytes=16)),
        config("Q2_0,F16", lanes=32, vectors=3),
        slow(config("F16,BF16", "full")),
        slow(config("Q3_K,Q5_K", bus_bytes=4, multipliers=0)),
    ],
    ids=lambda core: f"{core.lanes}-{core.bus_bytes}-{'-'.join(f.name for f in core.formats)}",
)
def test_no_unknown_value_on_icarus_with_stalls_and_a_reset(core, random_bytes):
    rounds = -(-7 // len(core.formats))
    jobs = mixed_jobs(core, random_bytes, rounds, rows=3)
    check(core, jobs, Simulation("icarus", stall=0.2, reset_at=90))


@pytest.mark.slow
@pytest.mark.parametrize("preset", ["small", "full"])
@pytest.mark.parametrize("simulator", ["icarus", "native"])
def test_every_type_on_both_presets(preset, simulator, random_bytes):
    core = CoreConfig.preset(preset)
    rounds, rows = (2, 3) if simulator == "icarus" else (32, 40)
    check(core, mixed_jobs(core, random_bytes, rounds, rows), Simulation(simulator, stall=0.2))


def halves(*rows):
    return np.array(rows, np.float16).view(np.uint8)


def bfloats(*rows):
    return (np.array(rows, np.float32).view(np.uint32) >> 16).astype(np.uint16).view(np.uint8)


def q8_0(scale, *values):
    return np.frombuffer(
        np.float16(scale).tobytes() + np.resize(np.int8(values), 32).tobytes(), np.uint8
    )


def mxfp4(exponent):
    return np.uint8([exponent] + [0x22] * 16)  # 32 weights of 2^(exponent - 127)


TINY, INF, NAN = 2.0**-24, math.inf, math.nan
CORNERS = {
    "subnormals": (F16, halves([TINY, 3 * TINY]), halves([TINY, TINY]), 2.0**-46, 0),
    "cancellation": (F16, halves([65504, TINY, -65504]), halves([65504, TINY, 65504]), TINY**2, 0),
    "zero is positive": (F16, halves([-1, 1, -0.0]), halves([1, 1, 1]), 0.0, 0),
    "tie down to even": (F16, halves([4096, 1]), halves([4096, 1]), 2.0**24, 0),
    "tie up to even": (F16, halves([4096, 3]), halves([4096, 1]), 2.0**24 + 4, 0),
    "tie broken": (F16, halves([4096, 1, TINY]), halves([4096, 1, TINY]), 2.0**24 + 2, 0),
    "infinity": (F16, halves([INF, 1]), halves([-1, 1]), -INF, OVERFLOW),
    "infinity times zero": (F16, halves([INF]), halves([0]), NAN, INVALID),
    "both infinities": (F16, halves([INF, 0, 0, 0, -INF]), halves([1] * 5), NAN, INVALID),
    "NaN input": (F16, halves([0]), halves([NAN]), NAN, INVALID),
    "below the window": (BF16, bfloats([1.5 * 2.0**-51]), bfloats([-1]), -(2.0**-51), INEXACT),
    "above the window": (BF16, bfloats([2.0**28]), bfloats([2.0**28]), INF, OVERFLOW),
    "-128 x -128": (Q8_0, [q8_0(65504, -128)], [q8_0(65504, -128)], 2**19 * 65504.0**2, 0),
    "subnormal scales": (Q8_0, [q8_0(-TINY, 1, 0)], [q8_0(TINY, 1)], -16 * TINY**2, 0),
    "infinite scale": (Q8_0, [q8_0(INF, 0)], [q8_0(1, 0)], NAN, INVALID),
    "infinite input scale": (Q8_0, [q8_0(1, 1)], [q8_0(INF, 1)], NAN, INVALID),
    "group cut": (MXFP4, [mxfp4(0)], [q8_0(1, 1)], 0.0, INEXACT),
    "group too large": (MXFP4, [mxfp4(255)], [q8_0(-1, 1)], -INF, OVERFLOW),
    "huge scale on nothing": (MXFP4, [mxfp4(255)], [q8_0(1, 1, -1)], 0.0, 0),
}


@pytest.mark.parametrize(
    ("core", "simulation"),
    [(SMALL, VERILATOR), (FEW_TYPES, ICARUS)],
)
def test_corner_cases_have_the_contracts_values(core, simulation):
    jobs = [CoreJob(f, np.array(w), np.array(x)) for f, w, x, _, _ in CORNERS.values()]
    results = check(core, jobs, simulation)
    got = [(int(r.values.view(np.uint32)[0, 0]), int(r.flags[0, 0])) for r in results]
    wanted = [(int(np.float32(v).view(np.uint32)), flags) for *_, v, flags in CORNERS.values()]
    assert dict(zip(CORNERS, got, strict=True)) == dict(zip(CORNERS, wanted, strict=True))


def test_a_nan_scale_spoils_only_its_own_row():
    weights = np.array([q8_0(1, 1), q8_0(NAN, 1), q8_0(2, 1)])
    (result,) = check(SMALL, [CoreJob(Q8_0, weights, np.array([q8_0(1, 1)]))], VERILATOR)
    np.testing.assert_array_equal(result.values, [[32, NAN, 64]])
    assert result.flags.tolist() == [[0, INVALID, 0]]


def test_the_longest_rows_of_the_largest_terms_fit_the_accumulator():
    core = config("Q8_0,BF16", buffer_bytes=256)
    largest = bfloats([255 * 2.0**20] * 128)
    blocks = np.tile(q8_0(65504, -128), (1, 8))
    results = check(core, [CoreJob(BF16, largest, largest), CoreJob(Q8_0, blocks, blocks)], ICARUS)
    assert [result.values[0, 0] for result in results] == [255**2 * 2.0**47, 2**22 * 65504.0**2]


def test_rows_follow_each_other_at_the_roofline(random_bytes):
    """More rows cost just their roofline, even one block long, and formats change in a drain."""
    jobs = []
    for format in SMALL.formats:
        weights, inputs = random_bytes(format, 24, max(32, format.weights))
        jobs += [
            CoreJob(format, weights[:8], inputs),
            CoreJob(format, weights[:8], inputs, reuse=True),
            CoreJob(format, weights, inputs, reuse=True),
        ]
    results = check(SMALL, jobs, VERILATOR)
    for job, short, long in zip(jobs[2::3], results[1::3], results[2::3], strict=True):
        extra = roofline_cycles(SMALL, job.format, 16, job.columns)
        assert long.cycles - short.cycles == extra, job.format.name


def test_results_wait_for_a_slow_reader(random_bytes):
    weights, inputs = random_bytes(F16, 400, 1)
    beats = core_beats(FEW_TYPES, [CoreJob(F16, weights, inputs)])
    run = run_streams(core_for(FEW_TYPES), beats, {"y": 400}, Simulation("icarus", stall=0.8))
    assert (
        run.outputs["y"]["value"].T.tolist()
        == golden_matmul(F16, weights, inputs)[0].view(np.uint32).tolist()
    )


def test_bad_jobs_are_refused_and_the_next_one_runs(random_bytes):
    core = config("Q4_0,Q4_K,F16", vectors=2, buffer_bytes=512)
    good = CoreJob(Q4_0, *random_bytes(Q4_0, 2, 64))
    beats = core_beats(core, [good])
    changes = [
        ({"format": Q8_0.code}, Refusal.FORMAT),
        ({"rows": 0}, Refusal.SHAPE),
        ({"columns": 0}, Refusal.SHAPE),
        ({"columns": 48}, Refusal.SHAPE),
        ({"columns": 544}, Refusal.SHAPE),
        ({"format": F16.code, "columns": 257}, Refusal.SHAPE),
        ({"format": find_format("Q4_K").code, "columns": 384}, Refusal.SHAPE),
        ({"vectors": 0}, Refusal.SHAPE),
        ({"vectors": 3}, Refusal.SHAPE),
    ]
    beats["job"] = {
        name: [*(change.get(name, int(value[0])) for change, _ in changes), int(value[0])]
        for name, value in beats["job"].items()
    }
    run = run_streams(core_for(core), beats, {"y": 2, "refused": len(changes)}, ICARUS)
    assert run.outputs["refused"]["reason"].tolist() == [reason.value for _, reason in changes]
    expected = golden_matmul(Q4_0, good.weights, good.inputs)[0].view(np.uint32)
    assert run.outputs["y"]["value"].T.tolist() == [expected[0].tolist(), [0, 0]]


def multipliers(formats, **changes):
    """Count the products in the Verilog, but for those by a constant."""
    verilog = to_verilog(Core(config(formats, **changes)))
    return len(re.findall(r"(?m)^ *assign .* \* (?!\d+'h)", verilog))


def test_ternary_and_binary_cores_have_no_lane_multipliers():
    assert multipliers("TQ1_0,TQ2_0,Q1_0,Q2_0") == 2 * 3  # for the two terms' scales
    assert multipliers("Q4_0") == 3 + 16


@pytest.mark.parametrize(
    ("formats", "allowed", "lanes"), [slow("Q4_0", 0, 0), ("Q4_0", 8, 8), ("Q4_0,F16", 0, 4)]
)
def test_lanes_have_only_the_multipliers_allowed_or_lent_by_floats(formats, allowed, lanes):
    assert multipliers(formats, multipliers=allowed) == 3 + lanes


def test_every_weight_meets_the_extreme_inputs_in_a_lane_without_a_multiplier():
    weights = np.array([q8_0(1, q) for q in range(-128, 128)])
    inputs = np.array([q8_0(1, x) for x in (-128, 127)])
    jobs = [CoreJob(Q8_0, weights, each[None]) for each in inputs]
    lowest, highest = check(config("Q8_0", multipliers=0), jobs, ICARUS)
    assert lowest.values[0].tolist() == [32 * q * -128 for q in range(-128, 128)]
    assert highest.values[0].tolist() == [32 * q * 127 for q in range(-128, 128)]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"lanes": 24}, "lanes must be one of 16, 32, not 24"),
        ({"bus_bytes": 2}, "bus_bytes must be one of 4, 8, 16, not 2"),
        ({"vectors": 0}, "vectors must be a whole number from 1 to 4, not 0"),
        ({"buffer_bytes": 1000}, "not 1000"),
        ({"multipliers": 12}, "multipliers must be one of 0, 4, 8, 16, 32, not 12"),
        ({"formats": ()}, "one or more"),
        ({"formats": ("Q4_0",)}, "find_formats"),
    ],
)
def test_impossible_parameters_are_refused(changes, message):
    with pytest.raises(InputError, match=message):
        CoreConfig(**changes)
