"""ComfyUI's files cut a tensor into rows of 256, and give its true shape in the metadata."""

import gguf
import numpy as np
import pytest

from quantloom.errors import InputError
from quantloom_sim.gguf.model import open_model
from quantloom_sim.gguf.sample import sample_model
from quantloom_sim.quantize.analysis import analyze_model, measure_errors

SHAPE = (32, 384)
KEY = "comfy.gguf.orig_shape.w"


@pytest.fixture
def reshaped(make_gguf):
    def make(kind, shape=SHAPE):
        rows = sample_model().matrix(kind).data.reshape(48, -1)
        tensors = {"w": (kind, rows), "other": (kind, rows)}
        return make_gguf(tensors, prepare=lambda writer: writer.add_array(KEY, shape))

    return make


def true_weights(kind):
    data = sample_model().matrix(kind).data
    return gguf.dequantize(data, gguf.GGMLQuantizationType[kind]).reshape(SHAPE)


@pytest.mark.parametrize("kind", ["Q4_0", "F16"])
def test_a_matrix_has_its_true_shape(cli, reshaped, kind):
    matrix = open_model(reshaped(kind)).matrix("w")
    assert (matrix.rows, matrix.columns) == SHAPE
    weights = gguf.dequantize(matrix.data, gguf.GGMLQuantizationType[kind])
    assert np.array_equal(weights, true_weights(kind))
    listed = cli("inspect", reshaped(kind), "--json").json["tensors"][0]
    assert (listed["shape"], listed["runs"]) == (list(SHAPE), True)


@pytest.mark.parametrize("kind", ["Q4_0", "Q4_K"])
def test_analyze_takes_inputs_of_the_true_shape(reshaped, kind):
    x = np.random.default_rng(0).normal(size=(3, SHAPE[1]))
    model = open_model(reshaped(kind))
    (found,) = analyze_model(
        model, [x], tensors=["w"], precisions=["Q5_0"], max_weights=16 * SHAPE[1]
    ).tensors
    assert found.errors == pytest.approx(measure_errors(true_weights(kind)[::2], x, ["Q5_0"]))


def test_rows_that_split_blocks_are_decoded_and_converted(cli, reshaped):
    path = reshaped("Q4_K")
    assert cli("decode", path, "--tensor", "w", "-o", "w.npy").status == 0
    assert np.array_equal(np.load("w.npy"), true_weights("Q4_K"))
    assert cli("convert", path, "--to", "F16", "-o", "out.gguf").status == 0
    converted = open_model("out.gguf").matrix("w").data.view(np.float16)
    assert np.array_equal(converted, true_weights("Q4_K").astype(np.float16))


@pytest.mark.parametrize("shape", [SHAPE, (128, 96), (256, 48)])
def test_rows_that_split_blocks_are_multiplied(cli, reshaped, shape):
    path, x = reshaped("Q4_K", shape), np.random.default_rng(0).normal(size=(2, shape[1]))
    np.save("x.npy", x)
    outcome = cli("matmul", path, "--tensor", "w", "--input", "x.npy", "-o", "y.npy", "--json")
    wanted = x @ true_weights("Q4_K").reshape(shape).T
    assert outcome.json["mismatches"] == 0
    assert np.linalg.norm(np.load("y.npy") - wanted) < 0.01 * np.linalg.norm(wanted)
    assert cli("inspect", path, "--json").json["tensors"][0]["runs"]


def test_a_user_s_format_keeps_the_true_shape(cli, reshaped):
    assert cli("convert", reshaped("F16"), "--to", "PALETTE", "-o", "out.gguf").status == 0
    listed = cli("inspect", "out.gguf", "--json").json["tensors"][0]
    assert (listed["type"], listed["shape"], listed["runs"]) == ("PALETTE", list(SHAPE), True)


@pytest.mark.parametrize("shape", [(32, 32), (-32, -384), ("a", "b"), (32.0, 384.0)])
def test_a_wrong_shape_fails_only_its_own_tensor(reshaped, shape):
    model = open_model(reshaped("Q4_0", shape))
    assert model.matrix("other").columns == 256
    with pytest.raises(InputError, match="is no shape of 12,288 weights"):
        model.matrix("w")
