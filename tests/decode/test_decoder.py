import re
from functools import cache

import numpy as np
import pytest

from quantloom.decode import BlockDecoder, DecoderConfig
from quantloom.errors import InputError
from quantloom.export import to_verilog
from quantloom.formats import CATALOGUE, F16, block_formats, find_format, find_formats
from quantloom_sim.gguf.sample import sample_model
from quantloom_sim.golden.groups import split_groups
from quantloom_sim.golden.weights import split_weights
from quantloom_sim.harness.simulation import Simulation
from quantloom_sim.ops.decode import DecodeJob, run_jobs
from tests.marks import slow

FAMILIES = "Q4_0,Q8_0,Q5_K,Q6_K,MXFP4,IQ2_XS,TQ1_0"
EXTRAS = "BISE3,BISE5,PALETTE"
NATIVE = Simulation("native")


@cache
def decoder(names="all", lanes=16, bus_bytes=8):
    return BlockDecoder(DecoderConfig(block_formats(find_formats(names)), lanes, bus_bytes))


def random_job(random, format, blocks, offset):
    return DecodeJob(format, random.integers(0, 256, (blocks, format.bytes), np.uint8), offset)


def mixed_jobs(unit, repeats, blocks):
    """Jobs in a random order, so that a format follows others and itself."""
    random, config = np.random.default_rng(0), unit.config
    formats = [*config.formats * repeats]
    random.shuffle(formats)
    return [
        random_job(
            random, format, random.integers(1, blocks + 1), random.integers(config.bus_bytes)
        )
        for format in [*formats, formats[-1]]
    ]


def check(unit, jobs, simulation):
    """Every integer and both exact terms must equal the golden model's. Gives the cycles."""
    run = run_jobs(unit, jobs, simulation)
    for job, groups in zip(jobs, run.groups, strict=True):
        scaled, offset = split_weights(job.format.name, job.data.ravel())
        expected = scaled, scaled * 0 if offset is None else offset
        for got, term in zip(groups.split(), expected, strict=True):
            np.testing.assert_array_equal(got.ravel(), term, err_msg=job.format.name)
        golden = split_groups(job.format.name, job.data)
        for name in ("q", "sc", "m", "k", "finite"):
            assert np.array_equal(getattr(groups, name), getattr(golden, name)), name
    return run.cycles


def check_roofline(unit, simulation, blocks):
    """Twice the blocks must add exactly their roofline, so there can be no gap between them."""
    random, config = np.random.default_rng(1), unit.config
    offset = config.bus_bytes - 1
    short, long = (
        check(
            unit,
            [random_job(random, format, count, offset) for format in config.formats],
            simulation,
        )
        for count in (blocks, 2 * blocks)
    )
    assert long - short == sum(config.roofline_cycles(format, blocks) for format in config.formats)


def test_real_weights_of_every_type():
    model = sample_model()
    check(decoder(), [DecodeJob(f, model.matrix(f.name).data) for f in CATALOGUE], NATIVE)


def test_random_bytes_at_every_offset():
    random = np.random.default_rng(2)
    jobs = [random_job(random, format, 40, offset) for format in CATALOGUE for offset in range(8)]
    check(decoder(), jobs, NATIVE)


def test_every_codebook_entry_in_every_lane():
    jobs = []
    for format in CATALOGUE:
        entries = [lane.entry for group in format.groups for lane in group.lanes]
        if entries[0] is None:
            continue
        rows = np.arange(len(entries[0].table.rows))
        bits = np.random.default_rng(3).integers(0, 2, (len(rows), 8 * format.bytes), np.uint8)
        for entry in entries:
            for position, (place,) in enumerate(entry.index.bits):
                bits[:, place] = rows >> position & 1
        # With its top exponent bit clear, `d` is finite and hides no weight.
        bits[:, format.groups[0].d.finite.sources()[-1][0]] = 0
        jobs.append(DecodeJob(format, np.packbits(bits, axis=1, bitorder="little")))
    assert len(jobs) == 8
    check(decoder(), jobs, NATIVE)


@pytest.mark.parametrize("stall", [0, 0.1, 0.5, 0.9])
def test_short_jobs_in_any_order(stall):
    check(decoder(), mixed_jobs(decoder(), 40, 4), Simulation("native", stall=stall))


def test_reset_at_any_cycle():
    jobs = mixed_jobs(decoder(), 1, 2)[:4]
    for cycle in range(1, 70):
        check(decoder(), jobs, Simulation("native", reset_at=cycle, seed=cycle))


def test_every_type_holds_its_roofline():
    check_roofline(decoder(), NATIVE, blocks=64)


def test_a_change_of_format_costs_a_drain():
    random = np.random.default_rng(4)
    q4_0, iq4_nl = find_format("Q4_0"), find_format("IQ4_NL")
    first = random_job(random, q4_0, 8, 0)
    alone = check(decoder(), [first], NATIVE)
    same, changed = (
        check(decoder(), [first, random_job(random, format, 8, 0)], NATIVE) - alone
        for format in (q4_0, iq4_nl)
    )
    roofline = decoder().config.roofline_cycles(q4_0, 8)
    assert (same - roofline, changed - roofline) == (6, 22)


def test_no_unknown_value_leaves_any_format():
    check(decoder(), mixed_jobs(decoder(), 1, 2), Simulation("icarus", stall=0.2, reset_at=40))


@pytest.mark.slow
def test_under_cocotb_on_verilator():
    unit = decoder("Q4_0,Q6_K")
    check(unit, mixed_jobs(unit, 8, 5), Simulation("verilator", stall=0.3, reset_at=50))


@pytest.mark.parametrize(
    ("names", "lanes", "bus_bytes"),
    [
        slow(FAMILIES, 32, 16),
        slow(FAMILIES, 16, 4),
        (EXTRAS, 16, 8),
        slow(EXTRAS, 32, 32),
        slow("Q4_0", 16, 16),
        ("Q4_1", 32, 4),
        ("Q1_0,Q2_0", 16, 1),
    ],
)
def test_other_shapes(names, lanes, bus_bytes):
    unit = decoder(names, lanes, bus_bytes)
    check(unit, mixed_jobs(unit, 2, 3), Simulation("icarus", stall=0.3, reset_at=30))
    check_roofline(unit, Simulation("icarus"), blocks=max(bus_bytes, 4))


@pytest.mark.slow
@pytest.mark.parametrize(("lanes", "bus_bytes"), [(16, 4), (16, 16), (32, 4), (32, 8), (32, 16)])
def test_all_formats_in_other_shapes(lanes, bus_bytes):
    unit = decoder(f"all,{EXTRAS}", lanes, bus_bytes)
    check(unit, mixed_jobs(unit, 40, 20), Simulation("native", stall=0.3, reset_at=99))
    check_roofline(unit, NATIVE, blocks=64)


@pytest.mark.slow
@pytest.mark.parametrize("name", [format.name for format in CATALOGUE])
def test_each_type_alone(name):
    check(decoder(name), mixed_jobs(decoder(name), 4, 3), Simulation("icarus", stall=0.2))


def test_widths_follow_the_formats():
    assert [decoder(name).config.q_bits for name in ("TQ1_0", "Q4_0", "all")] == [2, 4, 8]


def test_no_multiplier_is_asked_for():
    assert not re.search(r"[^(/]\* ", re.sub(r"//.*", "", to_verilog(decoder(EXTRAS))))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"lanes": 8}, "lanes must be one of 16, 32, not 8"),
        ({"bus_bytes": 6}, "bus_bytes must be one of .* not 6"),
        ({"formats": ()}, "needs a block format.*Q4_0"),
        ({"formats": (F16,)}, "F16.* is no block format.* find_block_formats"),
        ({"formats": "Q4_0"}, r"give find_block_formats\('Q4_0'\)"),
    ],
)
def test_impossible_parameters(settings, message):
    with pytest.raises(InputError, match=message):
        DecoderConfig(**settings)
