import shlex
from dataclasses import replace
from pathlib import Path

import gguf
import numpy as np
import pytest

from quantloom_sim.gguf.matrix import PackedMatrix
from quantloom_sim.gguf.sample import SAMPLE_INPUTS, SAMPLE_MODEL, sample_inputs, sample_model
from quantloom_sim.gguf.writer import write_matrix
from quantloom_sim.ops import matmul_operands as runner


def matmul(cli, *words, model=SAMPLE_MODEL, tensor="Q4_K", x=SAMPLE_INPUTS):
    return cli("matmul", model, "--tensor", tensor, "--input", x, "-o", "y.npy", "--json", *words)


def test_results_are_those_of_ggufs_weights(cli):
    outcome = matmul(cli)
    assert (outcome.status, outcome.json["mismatches"], outcome.json["flags"]) == (0, 0, [])
    assert (
        outcome.json["roofline_cycles"] == 4 * 8 * 1536 * 144 // 256 // 8 < outcome.json["cycles"]
    )
    assert outcome.json["simulator"] == "native"
    assert outcome.json["bus_share"] == pytest.approx(4 * 8 * 864 / (8 * outcome.json["cycles"]))
    kinds = gguf.GGMLQuantizationType
    weights = gguf.dequantize(sample_model().matrix("Q4_K").data, kinds.Q4_K).astype(np.float64)
    x = gguf.dequantize(gguf.quantize(sample_inputs(), kinds.Q8_0), kinds.Q8_0)
    # gguf's weights are exact here, and float64 has bits to spare for these sums.
    np.testing.assert_array_equal(np.load("y.npy"), (x @ weights.T).astype(np.float32), strict=True)


def test_one_vector_gives_one_vector_however_it_is_saved(cli):
    x, results = np.round(sample_inputs()[0] * 4), []
    for saved in (x, x.astype(">f8"), x.astype(np.float16), x.astype(np.int32)):
        np.save("x.npy", saved)
        assert matmul(cli, x="x.npy").status == 0
        results.append(np.load("y.npy"))
    assert results[0].shape == (8,) and (results == results[0]).all()


def test_nvfp4s_scale_multiplies_the_rounded_result(cli):
    assert matmul(cli, tensor="NVFP4").status == 0
    plain = np.load("y.npy")
    write_matrix(
        Path("w.gguf"), replace(sample_model().matrix("NVFP4"), name="w.weight", scale=0.3)
    )
    assert matmul(cli, model="w.gguf", tensor="w.weight").json["mismatches"] == 0
    np.testing.assert_array_equal(np.load("y.npy"), plain * np.float32(0.3))


def test_a_nan_scale_spoils_its_row_and_raises_the_flag(cli):
    matrix = sample_model().matrix("Q4_K")
    data = matrix.data.copy()
    data[3, 144:146] = 0xFF
    write_matrix(Path("w.gguf"), replace(matrix, data=data))
    outcome = matmul(cli, model="w.gguf")
    assert (outcome.status, outcome.json["flags"]) == (0, ["invalid"])
    assert (np.isnan(np.load("y.npy")) == (np.arange(8) == 3)).all()


def test_a_users_format_runs_through_its_file(cli):
    description = Path(__file__).parents[2] / "examples" / "formats" / "nf3.py"
    own = ["--format-file", description]
    source = PackedMatrix("w.weight", "F16", 2, 128, sample_model().matrix("F16").data[:2, :256])
    write_matrix(Path("f16.gguf"), source)
    assert cli("convert", "f16.gguf", "--to", "nf3", "-o", "w.gguf", *own).status == 0
    np.save("x.npy", sample_inputs()[0, :128])
    where = {"model": "w.gguf", "tensor": "w.weight", "x": "x.npy"}
    assert "--format-file" in matmul(cli, **where).err
    outcome = matmul(cli, *own, "--formats", "nf3", "--sim", "icarus", **where)
    assert (outcome.status, outcome.json["mismatches"]) == (0, 0)


def test_a_mismatch_shows_its_place_and_replays_from_one_row(cli, monkeypatch):
    golden, marked = runner.golden_matmul, sample_model().matrix("Q4_K").data[5]

    def wrong_for_one_row(format, weights, inputs):
        values, flags = golden(format, weights, inputs)
        values.view(np.uint32)[-1, (weights == marked).all(axis=1)] ^= 1
        return values, flags

    monkeypatch.setattr(runner, "golden_matmul", wrong_for_one_row)
    outcome = matmul(cli, "--preset", "small", "--latency", "9")
    bits = int(np.load("y.npy").view(np.uint32)[3, 5])
    values = f"the RTL gave 0x{bits:08X} and the golden model 0x{bits ^ 1:08X}"
    assert (outcome.status, outcome.json["mismatches"]) == (1, 1)
    assert f"at [3, 5] {values}" in outcome.err
    replayed = cli(*shlex.split(outcome.err.splitlines()[-1])[1:])
    assert replayed.status == 1 and f"at [0, 0] {values}" in replayed.err


def test_a_wrong_flag_is_a_mismatch(cli, monkeypatch):
    golden = runner.golden_matmul

    def with_a_flag(*operands):
        values, flags = golden(*operands)
        flags[2, 1] = 1
        return values, flags

    monkeypatch.setattr(runner, "golden_matmul", with_a_flag)
    outcome = matmul(cli)
    assert outcome.status == 1 and "at [2, 1] the RTL gave flags 0x0" in outcome.err


@pytest.mark.parametrize(
    ("words", "where", "message"),
    [
        ([], {"model": "none.gguf"}, "none.gguf"),
        ([], {"x": "none.npy"}, "none.npy"),
        ([], {"tensor": "Q9"}, "Q4_0"),
        ([], {"tensor": "F32"}, "stays on the host"),
        ([], {"x": "short.npy"}, "must be (1536,) or (N, 1536)"),
        ([], {"x": "nan.npy"}, "not finite"),
        (["--formats", "Q4_0,Q8_0"], {}, "available: Q4_0, Q8_0"),
        (["--buffer-bytes", "1024"], {}, "1,536 weights is longer than the 1,024"),
        (["--sim", "spice"], {}, "choose from icarus, verilator, native"),
        (["--sim", "icarus", "--latency", "5"], {}, "only the native memory"),
        (["--latency", "0"], {}, "from 1 to 10,000, not 0"),
        (["--waves", "none/w.fst"], {}, "no folder 'none'"),
        (["-o", "short.npy"], {"x": "short.npy"}, "it is an input"),
        (["--waves", "short.npy"], {"x": "short.npy"}, "it is an input"),
        (["-o", "none/y.npy"], {}, "no folder 'none'"),
    ],
)
def test_bad_input_gets_one_message_and_leaves_the_output_alone(words, where, message, cli):
    np.save("short.npy", np.ones(32))
    np.save("nan.npy", np.full(1536, np.nan))
    Path("y.npy").write_text("earlier")
    outcome = matmul(cli, *words, **where)
    assert outcome.status == 2 and message in outcome.err and outcome.err.count("\n") == 1
    assert Path("y.npy").read_text() == "earlier"
