import math

import gguf
import numpy as np
import pytest

from quantloom_sim import sample_model
from quantloom_sim.gguf.sample import SAMPLE_INPUTS, sample_inputs
from quantloom_sim.golden.weights import split_weights
from quantloom_sim.quantize.analysis import measure_errors
from quantloom_sim.quantize.ggml import GGML_TYPES
from tests.marks import slow

WEIGHTS = sample_model().matrix("F32").data.view(np.float32)


def round_trip(values, name):
    kind = gguf.GGMLQuantizationType[name]
    return gguf.quants.dequantize(gguf.quants.quantize(values, kind), kind).astype(np.float64)


def relative(values, exact):
    return np.linalg.norm(values - exact) / np.linalg.norm(exact)


def with_outliers(weights):
    spiked = weights.copy()
    spiked[:, ::32] *= 8
    return spiked


@pytest.mark.parametrize(
    ("precision", "row", "rounded"),
    [
        ("fp16", [1 + 2**-11, 1 + 2**-10], [1, 1 + 2**-10]),
        ("bf16", [1 + 2**-8, 1 + 2**-7], [1, 1 + 2**-7]),
        ("e4m3", [4.48, 0.1875], [4.48, 0.18]),
        ("e5m2", [57.344, 0.0205], [57.344, 0.02]),
        ("int8", [254, -2.8, 0.9], [254, -2, 0]),
        ("ternary", [6, -1.5, 0.5, 0], [2, -2, 0, 0]),
        ("2:4", [1, -4, 3, 2, 5, 0, 0, 0], [0, -4, 3, 0, 5, 0, 0, 0]),
    ],
)
def test_each_mode_on_a_row_worked_by_hand(precision, row, rounded):
    expected = relative(np.array(rounded), np.array(row))
    assert measure_errors([row], precisions=[precision]) == {precision: pytest.approx(expected)}


def test_inputs_are_rounded_as_the_engine_s_are():
    x = sample_inputs()
    exact = x.astype(np.float64) @ WEIGHTS.T
    expected = relative(round_trip(x, "Q8_0") @ round_trip(WEIGHTS, "Q4_0").T, exact)
    assert measure_errors(WEIGHTS, x, ["q4_0"]) == {"Q4_0": pytest.approx(expected)}


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_zeros_overflow_and_rows_that_fit_no_block():
    assert set(measure_errors(np.zeros((2, 256))).values()) == {0}
    errors = measure_errors(np.full((1, 33), 2.0**17), precisions=["fp16", "bf16", "Q4_0", "2:4"])
    assert errors == {"fp16": math.inf, "bf16": 0, "Q4_0": None, "2:4": math.inf}


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("exponent", [-600, 600])
def test_errors_of_weights_at_any_scale(exponent):
    scaled = ["int8", "e4m3", "ternary"]
    weights = np.ldexp(WEIGHTS.astype(np.float64), exponent)
    for x in (None, np.ldexp(sample_inputs().astype(np.float64), exponent)):
        assert measure_errors(weights, x, scaled) == pytest.approx(
            measure_errors(WEIGHTS, x, scaled)
        )
    assert measure_errors(weights, None, ["F16"]) == {"F16": 1 if exponent < 0 else math.inf}


@pytest.mark.parametrize("exponent", [-100, -24, 24, 100])
def test_the_engine_s_types_take_inputs_at_any_scale(exponent):
    types, x = ["Q8_0", "F16", "BF16"], sample_inputs()
    near_one = measure_errors(WEIGHTS, x, types)
    assert measure_errors(WEIGHTS, np.ldexp(x, exponent), types) == pytest.approx(near_one, 0.01)


def test_a_scale_tensor_counts(cli, make_gguf):
    model = make_gguf({"w.weight": WEIGHTS, "w.scale": np.float32([2**-20])})
    (tensor,) = cli("analyze", model, "--precisions", "F16", "--json").json["tensors"]
    assert tensor["errors"] == measure_errors(WEIGHTS * 2**-20, precisions=["F16"])


def test_the_matrix_with_outliers_ranks_first(cli, make_gguf, tmp_path):
    tensors = {
        "a": WEIGHTS[:3],
        "$重\x1b$": with_outliers(WEIGHTS),
        "b": WEIGHTS[3:6],
        "short": WEIGHTS[:, :64].copy(),
        "norm": WEIGHTS[0],
        "odd": (43, np.zeros((2, 64), np.uint8)),
        "nan": np.full((2, 64), np.nan, np.float32),
    }
    model = make_gguf(tensors)
    report = cli("analyze", model, "--plot", "errors.png", "--json").json
    first, *others = report["tensors"]
    assert (first["name"], first["rank"]) == ("$重\x1b$", 1)
    assert first["sensitivity"] > 1.2 > max(each["sensitivity"] for each in others)
    spiked = with_outliers(WEIGHTS)
    assert first["errors"]["Q5_1"] == pytest.approx(relative(round_trip(spiked, "Q5_1"), spiked))
    assert len(first["errors"]) == 6 + 1 + 11 + 3
    assert sorted(each["name"] for each in others) == ["a", "b", "short"]
    assert list(report["skipped"]) == ["odd", "nan"]
    assert (tmp_path / "errors.png").read_bytes().startswith(b"\x89PNG")
    text = cli("analyze", model).out
    assert "$重\\x1b$" in text
    assert f"{100 * first['errors']['PALETTE']:.3f}" in text


def test_inputs_serve_the_matrices_of_their_length(cli, make_gguf):
    model = make_gguf({"long": WEIGHTS, "short": WEIGHTS[:, :64].copy()})
    report = cli("analyze", model, "--input", SAMPLE_INPUTS, "--precisions", "int8", "--json").json
    tensors = {each["name"]: each for each in report["tensors"]}
    assert (tensors["long"]["measured_on"], tensors["short"]["measured_on"]) == (
        "inputs",
        "weights",
    )
    assert tensors["long"]["errors"] == measure_errors(WEIGHTS, sample_inputs(), ["int8"])


def test_a_large_matrix_is_measured_on_spaced_rows(cli, make_gguf):
    model = make_gguf({"experts": WEIGHTS.reshape(2, 4, -1)})
    (tensor,) = cli("analyze", model, "--max-weights", 2 * 1536, "--json").json["tensors"]
    assert tensor["rows_measured"] == 2
    assert tensor["errors"] == measure_errors(WEIGHTS[::4])


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["--input", SAMPLE_INPUTS], "vectors of 1536 values, and the matrices take 64"),
        (["--precisions", "int4"], "unknown precision 'int4'"),
        (["--tensor", "odd"], "type 43 is unknown"),
        (["--tensor", "norm"], "no weight matrix"),
        (["--max-weights", "-1"], "not -1"),
        (["--plot", "errors.doc"], ".png, .svg, .pdf"),
    ],
)
def test_refusals(cli, make_gguf, words, cause):
    odd = 43, np.zeros((2, 64), np.uint8)
    model = make_gguf({"w": WEIGHTS[:, :64].copy(), "norm": WEIGHTS[0], "odd": odd})
    outcome = cli("analyze", model, *words)
    assert outcome.status == 2
    assert cause in outcome.err


@pytest.mark.parametrize("names", [["Q4_K", "Q2_K", "IQ4_XS", "IQ2_XXS"], slow(GGML_TYPES)])
def test_k_and_i_types_are_encoded_as_llama_cpp_does(names):
    """The sample's rows were encoded with an importance matrix, so theirs are near, not equal."""
    exact = sample_model().matrix("F32").data.view("<f4")
    errors = measure_errors(exact, precisions=[name.lower() for name in names])
    for name in names:
        stored = split_weights(name, sample_model().matrix(name).data)
        theirs = stored[0] if stored[1] is None else stored[0] - stored[1]
        expected = np.linalg.norm(theirs - exact) / np.linalg.norm(exact)
        assert errors[name] == pytest.approx(expected, rel=0.15), name
    for scale in (0, 1e-30, 1e30):
        extreme = measure_errors(exact[:1, :256] * scale, precisions=names)
        assert all(error == 0 if scale == 0 else error > 0.99 for error in extreme.values())
