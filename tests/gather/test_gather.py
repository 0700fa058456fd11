"""The gather unit and the sampler against the golden model, bit for bit."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest

from quantloom import BlockSampler, Gather, GatherConfig, Style, find_block_formats
from quantloom.formats import CATALOGUE, EXTRAS
from quantloom.formats.language import Field, Table, Weight, bf16, block_format, f16
from quantloom_sim import Simulation, run_streams, sample_model
from quantloom_sim.gguf.reference_weights import reference_weights
from quantloom_sim.gguf.writer import write_matrix
from quantloom_sim.harness.compare import compare
from quantloom_sim.ops.gather import answers, expected_weights, run_gather
from quantloom_sim.testvectors.corners import corner_blocks
from quantloom_sim.testvectors.gather import corner_case
from tests.marks import slow

LEVELS = Table([[(7 * row + column) % 11 - 5 for column in range(2)] for row in range(32)])


@block_format(
    code=200,
    weights=48,
    bytes=37,
    k=-2,
    fields={"qs": Field(0, 30), "d": Field(30, 2), "sc": Field(32, 3), "dmin": Field(35, 2)},
)
def far_apart(b, i):
    """No power of two weights, bits that cross bytes, and scales too far apart to add in full."""
    sc = b.sc.byte(i // 16)
    q = LEVELS[b.qs.part(5, i), i % 2]
    return Weight(d=bf16(b.d), sc=sc[:5].signed(), q=q, dmin=bf16(b.dmin), m=sc[5:].signed())


@block_format(code=201, weights=80, bytes=12, fields={"d": Field(0, 2), "qs": Field(2, 10)})
def bits(b, i):
    return Weight(d=f16(b.d), q=b.qs[i])


THREE = GatherConfig(find_block_formats("Q4_K,IQ2_XS,TQ1_0"))
EVERY = GatherConfig((*CATALOGUE, *EXTRAS, far_apart, bits))
ODD = GatherConfig((far_apart, *find_block_formats("MXFP4,Q4_1")), "fp16", 1, 16, 12, 10, 4)
ONE_TERM = GatherConfig((bits, *find_block_formats("MXFP4")), "fp16", 32, 64, 32, 32, 100)
ICARUS = Simulation("icarus")
unit_for = cache(Gather)


def check(got, expected):
    assert compare(got, expected).first is None


@pytest.mark.parametrize(
    ("config", "simulation", "each"),
    [
        (EVERY, Simulation(stall=0.2, reset_at=50), 10_000),
        (THREE, Simulation("icarus", stall=0.4, reset_at=40), 60),
        (ODD, ICARUS, 150),
        slow(THREE, Simulation("icarus", style=Style(dsp="25x18")), 60),
        slow(ODD, Simulation(stall=0.5), 100_000),
        slow(ONE_TERM, Simulation(stall=0.1), 20_000),
        slow(replace(ONE_TERM, answer="fp32"), Simulation("verilator"), 500),
        slow(replace(EVERY, answer="fp16", bus_bytes=4), Simulation(), 20_000),
    ],
)
def test_mixed_requests_get_their_weights_in_order(config, simulation, each):
    case = corner_case(
        config, each=each, rows=max(7, min(each // 10, 1000)) if config != ODD else 400
    )
    run = run_gather(unit_for(config), case.requests, case.memory, simulation, latency=3)
    check(answers(config, run), case.answers)


def test_terms_that_cancel_or_tie_are_rounded_once():
    rng = np.random.default_rng(0)
    data = corner_blocks(rng, far_apart, 4000, 1)
    d = data[:, 30:32].copy().view("<u2") & 0xFF80
    apart = rng.choice([0, 0, 1, 2, 20, 23, 24, 25, 26, 27, 28, 40, 47, 60], d.shape)
    apart *= rng.choice([-1, 1], d.shape)
    data[:, 30:32], data[:, 35:37] = d.view("u1"), (d + (apart << 7)).astype("<u2").view("u1")
    number = np.arange(len(data) * 48)
    asked = {"format": 200, "base": 0, "row_length": 1, "row": number, "column": 0}
    run = run_gather(unit_for(EVERY), asked, data.tobytes())
    check(answers(EVERY, run), expected_weights(EVERY, far_apart, data, number))


@pytest.mark.parametrize("format", [*CATALOGUE, *EXTRAS], ids=lambda format: format.name)
def test_it_reads_just_the_words_that_can_change_the_golden_weight(format):
    blocks = corner_blocks(np.random.default_rng(0), format, 35, 1)[:-3]
    flipped = (
        blocks[:, None, None]
        ^ np.eye(format.bytes, dtype="u1") << np.arange(8, dtype="u1")[:, None, None]
    )

    def weights(data):
        scaled, offset = reference_weights(format, data.reshape(-1, format.bytes))
        return (scaled if offset is None else scaled - offset).reshape(*data.shape[:-1], -1)

    matters = (weights(flipped) != weights(blocks)[:, None, None]).any(axis=(0, 1))
    index = np.arange(format.weights)
    asked = {"format": format.code, "base": index % 7, "row_length": 0, "row": 0, "column": index}
    run = run_gather(unit_for(EVERY), asked, bytes(format.bytes + 7))
    words = [np.unique((np.flatnonzero(matters[:, i]) + i % 7) // 8) for i in index]
    assert run.outputs["address"]["word"].tolist() == np.concatenate(words).tolist()


@pytest.mark.parametrize("format", THREE.formats, ids=lambda format: format.name)
def test_a_weight_takes_three_words_at_most_and_a_cycle_for_each(format):
    def run(number):
        asked = {"format": format.code, "base": 32, "row_length": 1, "row": number, "column": 0}
        return run_gather(unit_for(EVERY), asked, bytes(1 << 11), latency=10)

    everything = run(np.arange(4 * format.weights))
    asks, answered = everything.times["address"], everything.times["o"]
    assert np.diff(answered).max() <= 3 and (np.diff(asks) == 1).all()
    assert answered[-1] - (asks[-1] + 10) == unit_for(EVERY).latency == 12


def test_a_format_that_is_not_built_in_reads_nothing_and_gives_nan():
    asked = {"format": [2, 34, 2, 2], "base": 0, "row_length": 0, "row": 0, "column": 5}
    run = run_gather(unit_for(THREE), asked, bytes(64), ICARUS)
    assert np.isnan(answers(THREE, run)).tolist() == [True, False, True, True]
    assert run.outputs["address"]["word"].tolist() == [0, 6]


def test_addresses_are_right_far_into_a_large_tensor():
    rng = np.random.default_rng(0)
    for format in EVERY.formats:
        # Up to the end of the address space, at both ends of blocks, where a quotient errs first.
        # Rows of every length, so that each bit of a row's number is used.
        size, count = format.bytes, 4000
        length = (2 ** rng.uniform(0, EVERY.column_bits, count)).astype(int)
        most = np.minimum(2**32 // size, (length << EVERY.row_bits) // format.weights)
        blocks = rng.integers(most) >> rng.integers(24, size=count) * rng.integers(2, size=count)
        places = rng.choice([0, format.weights - 1, *rng.integers(format.weights, size=2)], count)
        row, column = np.divmod(blocks * format.weights + places, length)
        block, index = np.divmod(row * length + column, format.weights)
        # The base wraps around, so that the block lies at address 0.
        asked = {"format": format.code, "base": -block * size % 2**32, "row_length": length}
        data = corner_blocks(rng, format, 4, 1)[:1]
        run = run_gather(unit_for(EVERY), {**asked, "row": row, "column": column}, data.tobytes())
        check(answers(EVERY, run), expected_weights(EVERY, format, data, index))
        assert run.outputs["address"]["word"].max() <= size // EVERY.bus_bytes


@pytest.mark.parametrize(
    ("config", "simulation"),
    [(GatherConfig(find_block_formats("IQ3_XXS,NVFP4")), ICARUS), slow(EVERY, Simulation())],
)
def test_the_sampler_gives_a_weight_a_cycle(config, simulation):
    case, unit = corner_case(config, each=200), BlockSampler(config)
    run = run_streams(unit, {"i": case.samples}, {"o": len(case.answers)}, simulation)
    check(answers(config, run), case.answers)
    assert run.cycles == len(case.answers) + unit.latency


WORDS = ["gather", "m.gguf", "--tensor", "Q4_K", "--at", "at.npy", "-o", "v.npy", "--sim", "icarus"]


@pytest.fixture
def matrix(cli, tmp_path):
    write_matrix(tmp_path / "m.gguf", matrix := replace(sample_model().matrix("Q4_K"), scale=0.5))
    return matrix


def test_the_command_gives_what_decode_would(cli, matrix):
    at = np.random.default_rng(0).integers((matrix.rows, matrix.columns), size=(40, 2))
    np.save("at.npy", at.astype(">u2"))
    data = cli(*WORDS, "--formats", "Q4_K,IQ2_XS,TQ1_0", "--json").json
    scaled, offset = reference_weights(THREE.formats[0], matrix.data)
    check(np.load("v.npy"), ((scaled - offset) / 2).astype(np.float32)[tuple(at.T)])
    assert (data["mismatches"], data["words_read"]) == (0, 120) and data["cycles"] == 120 + 30


@pytest.mark.parametrize(
    ("at", "flags", "message"),
    [
        ([[0, 0], [0, 1536]], [], "index 1 is row 0, column 1536, which is outside"),
        ([[-1, 0]], [], "index 0 is row -1"),
        (np.uint64([[2**64 - 1, 0]]), [], f"row {2**64 - 1}"),
        ([[0.0, 1.0]], [], "must be integers of shape (N, 2)"),
        ([0, 1], [], "not int64 of shape (2,)"),
        (np.zeros((0, 2), int), [], "number of indices"),
        ([[0, 0]], ["--column-bits", 10], "give --column-bits 11"),
        ([[0, 0]], ["--formats", "Q4_0"], "Q4_K is not built in"),
        ([[0, 0]], ["-o", "at.npy"], "it is an input"),
        ([[0, 0]], ["--answer", "bf16"], "fp32, fp16"),
    ],
)
def test_bad_input_is_refused(cli, matrix, at, flags, message):
    np.save("at.npy", at)
    outcome = cli(*WORDS, *flags)
    assert outcome.status == 2 and message in outcome.err
