import gguf
import numpy as np
import pytest

from quantloom.errors import InputError
from quantloom.formats import known_formats
from quantloom_sim.gguf.model import open_model
from quantloom_sim.gguf.sample import SAMPLE_MODEL, sample_model
from quantloom_sim.golden.weights import split_weights
from quantloom_sim.quantize.convert import convert_model
from quantloom_sim.quantize.encodings import decode_weights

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


def test_what_llama_quantize_spares_is_copied(cli, make_gguf):
    spared = [
        *("v.position_embd.weight", "v.patch_embd.weight", "v.patch_embd.weight.1"),
        *("mm.patch_merger.weight", "v.sam.pos_embd.weight", "v.sam.neck.0.weight"),
        *("v.sam.net_2.weight", "v.sam.blk.0.attn.rel_pos_h.weight", "resampler.query"),
        *("per_layer_model_proj.weight", "blk.0.time_mix_w1.weight", "blk.0.time_mix_a0.weight"),
        "blk.0.time_mix_decay_w2.weight",
    ]
    matrices = ["v.blk.0.attn_q.weight", "mm.0.weight", "blk.0.time_mix_key.weight"]
    tensors = {**dict.fromkeys(spared + matrices, WEIGHTS), "one_row.weight": WEIGHTS[:1]}
    words = ["convert", make_gguf(tensors), "--to", "Q8_0", "-o", "out.gguf", "--json"]
    assert [name for name, each in by_name(cli(*words)).items() if not each["kept"]] == matrices
    version = gguf.GGUFReader("out.gguf").fields["general.quantization_version"]
    assert (version.types, version.contents()) == ([gguf.GGUFValueType.UINT32], 2)
    assert by_name(cli(*words, "--tensor", "resampler.query"))["resampler.query"]["type"] == "Q8_0"


@pytest.mark.parametrize("name", ["F16", "Q8_0", "Q4_1", "TQ2_0", "BISE3", "PALETTE", "MINE"])
def test_weights_too_small_for_the_type_are_refused(cli, make_gguf, format_file, tmp_path, name):
    words = ["--to", name, "--format-file", format_file(), "-o", "out.gguf"]
    outcome = cli("convert", make_gguf({"w": WEIGHTS * np.float32(1e-8)}), *words)
    assert outcome.status == 2
    assert f"too small for {name}" in outcome.err
    assert not (tmp_path / "out.gguf").exists()


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("name", [*WRITABLE.split(), "BISE5", "PALETTE"])
def test_at_any_scale_a_tensor_is_about_as_accurate_as_near_1_or_refused(make_gguf, tmp_path, name):
    def error_at(exponent):
        weights = np.ldexp(WEIGHTS[:2].astype(np.float64), exponent)
        (result,) = convert_model(open_model(make_gguf({"w": weights})), name, tmp_path / "out")
        stored = decode_weights(open_model(tmp_path / "out").matrix("w"), known_formats().values())
        error = np.linalg.norm(np.ldexp(stored, -exponent) - WEIGHTS[:2]) / np.linalg.norm(
            WEIGHTS[:2]
        )
        assert result.error == pytest.approx(error, rel=1e-5)
        return error

    near_one, refused = error_at(0), []
    for exponent in [*range(-26, 0, 2), 14, 20, 120, -120, -130, -140, -160, -600, 600]:
        try:
            assert error_at(exponent) < min(max(2.1 * near_one, 2**-11), 0.95)
        except InputError:
            refused.append(exponent)
    assert {-160, -600, 600} <= set(refused)
    assert not {-8, -6, -4, -2} & set(refused)


@pytest.mark.parametrize("name", ["F16", "Q8_0", "Q4_0", "TQ2_0"])
def test_dead_rows_blocks_and_experts_are_converted(cli, make_gguf, name):
    weights = np.tile(WEIGHTS / 16, (4, 8, 1))
    weights[0, 3] *= 1e-7
    weights[1, :, :256] *= 1e-6
    weights[2] *= 1e-30
    source = make_gguf({"dead": weights, "live": WEIGHTS / 16, "zeros": 0 * WEIGHTS})
    report = by_name(cli("convert", source, "--to", name, "-o", "out.gguf", "--json"))
    assert report["dead"]["error"] == pytest.approx(report["live"]["error"], rel=0.1, abs=1e-5)
    assert (report["zeros"]["type"], report["zeros"]["error"]) == (name, 0)


@pytest.mark.parametrize("kind", ["NVFP4", "Q8_0"])
def test_scales_go_into_the_converted_weights(cli, make_gguf, kind):
    packed = sample_model().matrix(kind)
    tensors = {}
    for stem in ("w", "kept"):
        tensors[f"{stem}.weight"] = kind, packed.data.reshape(2, 4, -1)
        tensors[f"{stem}.scale"] = tensors[f"{stem}.input_scale"] = np.float32([2, 4])
    words = ["--to", "F32", "--keep", "kept.weight", "-o", "out.gguf"]
    assert cli("convert", make_gguf(tensors), *words).status == 0
    model = open_model("out.gguf")
    assert list(model.tensors) == ["w.weight", "kept.weight", "kept.scale", "kept.input_scale"]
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
