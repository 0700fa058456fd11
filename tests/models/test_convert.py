import gguf
import numpy as np
import pytest

from quantloom.formats import known_formats
from quantloom_sim.golden.weights import split_weights
from quantloom_sim.models.encodings import decode_weights
from quantloom_sim.models.gguf_file import open_model
from quantloom_sim.models.sample import SAMPLE_MODEL, sample_model

WEIGHTS = sample_model().matrix("F32").data.view(np.float32)
WRITABLE = "F32 F16 BF16 Q4_0 Q4_1 Q5_0 Q5_1 Q8_0 MXFP4 TQ1_0 TQ2_0"


def by_name(outcome):
    assert outcome.status == 0, outcome.err
    return {tensor["name"]: tensor for tensor in outcome.json["tensors"]}


def golden_weights(matrix):
    scaled, offset = split_weights(matrix.type, matrix.data)
    return scaled if offset is None else scaled - offset


def relative_error(values):
    return np.linalg.norm(values.astype(np.float64) - WEIGHTS) / np.linalg.norm(WEIGHTS)


@pytest.mark.parametrize("name", WRITABLE.split())
def test_gguf_types_are_the_gguf_package_s_bytes(cli, make_gguf, name):
    source = make_gguf({"w": WEIGHTS.astype(np.float64)})
    report = by_name(cli("convert", source, "--to", name.lower(), "-o", "out.gguf", "--json"))["w"]
    kind = gguf.GGMLQuantizationType[name]
    expected = gguf.quants.quantize(WEIGHTS, kind)
    (written,) = gguf.GGUFReader("out.gguf").tensors
    assert (written.tensor_type, written.data.tobytes()) == (kind, expected.tobytes())
    assert (report["type"], report["bytes"]) == (name, expected.nbytes)
    values = gguf.quants.dequantize(expected, kind)
    assert report["error"] == pytest.approx(relative_error(values), rel=1e-5)
    assert report["max_error"] == pytest.approx(np.abs(values - WEIGHTS).max())


@pytest.mark.parametrize(("name", "most"), [("BISE3", 0.6), ("BISE5", 0.4), ("PALETTE", 0.1)])
def test_shipped_formats(cli, make_gguf, name, most):
    source = make_gguf({"w": WEIGHTS})
    report = by_name(cli("convert", source, "--to", name, "-o", "out.gguf", "--json"))["w"]
    values = golden_weights(open_model("out.gguf").matrix("w"))
    assert report["error"] == pytest.approx(relative_error(values), rel=1e-5)
    assert report["error"] < most


def test_a_user_s_format_there_and_back(cli, make_gguf, format_file):
    source, described = make_gguf({"w": WEIGHTS}), ["--format-file", format_file(version=7)]
    assert cli("convert", source, "--to", "mine", "-o", "mine.gguf", *described).status == 0
    assert open_model("mine.gguf").matrix("w").version == 7
    back = ["convert", "mine.gguf", "--to", "F32", "-o", "back.gguf"]
    assert "--format-file" in cli(*back).err
    assert cli(*back, *described).status == 0
    model = open_model("back.gguf")
    assert 0 < relative_error(model.matrix("w").data.view(np.float32)) < 0.01
    assert list(model.metadata) == ["general.architecture"]


def test_the_format_file_is_never_replaced(cli, make_gguf, format_file):
    path = format_file()
    before = path.read_bytes()
    words = ["--to", "MINE", "--format-file", path, "-o", path]
    assert cli("convert", make_gguf({"w": WEIGHTS}), *words).status == 2
    assert path.read_bytes() == before


def test_every_type_is_a_source(cli):
    assert cli("convert", SAMPLE_MODEL, "--to", "F32", "-o", "out.gguf").status == 0
    for name in set(sample_model().tensors) - {"F32", "F16", "BF16"}:
        converted = open_model("out.gguf").matrix(name).data.view(np.float32)
        assert np.allclose(converted, golden_weights(sample_model().matrix(name)), 1e-6, 0)


def test_metadata_is_kept_and_shards_are_joined(cli, make_gguf):
    def add_metadata(writer):
        writer.add_file_type(gguf.LlamaFileType.ALL_F32)
        writer.add_token_list([b"\xff\xfe", "é".encode()])
        writer.add_array("nested", [[1.5], ["a", "b"]])
        writer.add_uint64("large", 2**63)

    source = make_gguf({"a": WEIGHTS, "b": WEIGHTS}, prepare=add_metadata, split_max_tensors=1)
    assert cli("convert", source, "--to", "Q8_0", "-o", "out.gguf").status == 0
    before, after = open_model(source), open_model("out.gguf")
    assert list(after.tensors) == ["a", "b"]
    assert after.number("general.file_type") == gguf.LlamaFileType.MOSTLY_Q8_0
    changed = {key for key, field in before.metadata.items() if after.metadata.get(key) != field}
    assert changed == {"general.file_type", "split.no", "split.count", "split.tensors.count"}


def test_what_cannot_or_should_not_change_is_copied(cli, make_gguf):
    tensors = {
        "blk.0.up.weight": WEIGHTS.reshape(2, 4, -1),
        "blk.0.norm.weight": WEIGHTS[0],
        "blk.0.ffn_gate_inp.weight": WEIGHTS,
        "short": WEIGHTS[:, :40].copy(),
        "same": sample_model().matrix("Q4_0"),
        "odd": (43, np.full((2, 256), 7, np.uint8)),
        "ids": np.ones((2, 32), np.int32),
    }
    source = make_gguf(tensors, prepare=lambda writer: writer.add_custom_alignment(256))
    report = by_name(cli("convert", source, "--to", "Q4_0", "--keep", "od?", "-o", "o", "--json"))
    assert [tensor["kept"] for tensor in report.values()] == [
        None,
        "a vector",
        "llama.cpp needs it as floats",
        "rows of 40 are no multiple of the block of 32",
        "already Q4_0",
        "not chosen",
        "plain integers",
    ]
    before, after = open_model(source), open_model("o")
    assert after.alignment == 256
    assert after.tensor("blk.0.up.weight").shape == (2, 4, 1536)
    for name in list(tensors)[1:]:
        old, new = before.tensor(name), after.tensor(name)
        assert (old.type, old.shape) == (new.type, new.shape)
        assert np.array_equal(old.read_bytes(0, old.size), new.read_bytes(0, new.size))


def test_nvfp4_scales_go_into_the_weights(cli, make_gguf):
    packed = sample_model().matrix("NVFP4")
    tensors = {"w.weight": ("NVFP4", packed.data.reshape(2, 4, -1)), "w.scale": np.float32([2, 4])}
    assert cli("convert", make_gguf(tensors), "--to", "F32", "-o", "out.gguf").status == 0
    model = open_model("out.gguf")
    assert list(model.tensors) == ["w.weight"]
    converted = decode_weights(model.matrix("w.weight", 1), known_formats().values())
    assert np.array_equal(converted, 4 * golden_weights(packed)[4:])


@pytest.mark.parametrize(
    ("tensor", "words", "cause"),
    [
        (WEIGHTS, "--to q4_k_m", "llama-quantize"),
        (WEIGHTS, "--to IQ2_XS", "llama-quantize"),
        (WEIGHTS, "--to Q2_0", "no encoder"),
        (WEIGHTS, "--to int3", "unknown type 'int3'; choose from F32, F16"),
        (WEIGHTS, "--to Q4_0 --tensor x*", "no tensor 'x*'"),
        (WEIGHTS, "--to Q4_0 -o model.gguf", "it is an input"),
        (WEIGHTS[:, :64].copy(), "--to TQ1_0", "no multiple of the block of 256"),
        ((43, np.zeros((2, 64), np.uint8)), "--to Q4_0", "type 43 is unknown"),
        ((4, np.zeros((2, 64), np.uint8)), "--to Q4_0", "--keep leaves it"),
        (("Q8_K", np.zeros((1, 292), np.uint8)), "--to Q4_0", "Q8_K has no decoder"),
        (np.float32([[1] * 64, [np.nan] * 64]), "--to Q4_0", "row 1 has a weight of magnitude nan"),
        (np.float32([[1] * 64, [1e5] * 64]), "--to F16", "100000, which F16 cannot hold"),
        (np.float32([[1e30] * 64]), "--to PALETTE", "cannot convert tensor 'w'"),
    ],
)
def test_a_refusal_leaves_the_old_output(cli, make_gguf, tmp_path, tensor, words, cause):
    source = make_gguf({"w": tensor})
    (tmp_path / "out.gguf").write_text("old")
    files = {path: path.read_bytes() for path in tmp_path.iterdir()}
    outcome = cli("convert", source, "-o", "out.gguf", *words.split())
    assert outcome.status == 2
    assert cause in outcome.err
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == files
