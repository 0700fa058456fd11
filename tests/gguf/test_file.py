"""Files as people have them read the same as clean ones."""

import tracemalloc

import gguf
import numpy as np
import pytest

from quantloom.errors import InputError
from quantloom_sim.gguf.matrix import PackedMatrix
from quantloom_sim.gguf.model import open_model
from quantloom_sim.gguf.sample import SAMPLE_INPUTS, SAMPLE_MODEL, sample_inputs, sample_model
from quantloom_sim.gguf.writer import write_matrices, write_matrix

SAMPLE = {name: sample_model().matrix(name) for name in sample_model().tensors}
FEW = {name: SAMPLE[name].take_rows(0, 3) for name in ("Q4_0", "MXFP4", "F16", "Q6_K")}


def described(matrix):
    shape = matrix.rows, matrix.columns
    return matrix.type, shape, matrix.scale, matrix.version, matrix.data.tobytes()


def assert_holds(path, matrices):
    model = open_model(path)
    assert list(model.tensors) == list(matrices)
    for name, matrix in matrices.items():
        assert described(model.matrix(name)) == described(matrix)


def test_sample_is_small_and_has_every_type():
    assert SAMPLE_MODEL.stat().st_size + SAMPLE_INPUTS.stat().st_size <= 300_000
    assert len({matrix.type for matrix in SAMPLE.values()} - {"F32"}) == 27
    assert all((m.name, m.rows, m.columns) == (m.type, 8, 1536) for m in SAMPLE.values())
    assert sample_inputs().shape == (4, 1536)


def test_writer_agrees_with_the_gguf_package(tmp_path):
    known = [matrix for matrix in SAMPLE.values() if matrix.type != "Q2_0"]
    write_matrices(tmp_path / "out.gguf", known, {"general.name": "ours"})
    reader = gguf.GGUFReader(tmp_path / "out.gguf")
    assert reader.fields["general.name"].contents() == "ours"
    for tensor, matrix in zip(reader.tensors, known, strict=True):
        assert (tensor.name, tensor.tensor_type.name) == (matrix.name, matrix.type)
        assert list(tensor.shape) == [1536, 8]
        assert tensor.data.tobytes() == matrix.data.tobytes()


@pytest.mark.parametrize(
    "matrix",
    [
        PackedMatrix("a.weight", "NVFP4", 8, 1536, SAMPLE["NVFP4"].data, scale=0.375),
        PackedMatrix("a.weight", "Q8_0", 8, 1536, SAMPLE["Q8_0"].data, scale=0.5),
        PackedMatrix("mine", "MY_FORMAT", 1, 64, np.ones((1, 15), np.uint8), scale=2.0),
        PackedMatrix("mine", "MY_FORMAT", 2, 128, np.full((2, 30), 200, np.uint8), version=3),
        PackedMatrix("not UTF-8 \udcff", "Q2_0", 1, 1536, SAMPLE["Q2_0"].data[:1]),
    ],
)
def test_a_written_matrix_reads_back(tmp_path, matrix):
    write_matrix(tmp_path / "case.gguf", matrix)
    assert described(open_model(tmp_path / "case.gguf").matrix(matrix.name)) == described(matrix)


@pytest.mark.parametrize("alignment", [1, 2, 8, 64, 4096])
def test_any_power_of_two_alignment(make_gguf, alignment):
    assert_holds(make_gguf(FEW, prepare=lambda w: w.add_custom_alignment(alignment)), FEW)


def test_version_2(make_gguf):
    path = make_gguf(FEW)
    path.write_bytes(b"GGUF\x02" + path.read_bytes()[5:])
    assert open_model(path).version == 2
    assert_holds(path, FEW)


def test_last_tensor_needs_no_padding(make_gguf):
    path = make_gguf(FEW)
    path.write_bytes(path.read_bytes()[: -(-FEW["Q6_K"].data.size % 32)])
    assert_holds(path, FEW)


def test_names_with_spaces_and_other_scripts(make_gguf):
    named = dict(zip(["two words", "重み.weight", "вес", "a\x1b[2J\n"], FEW.values(), strict=True))
    assert_holds(make_gguf(named, name="моя модель.gguf"), named)


@pytest.mark.parametrize("small_first_shard", [False, True])
def test_shards(make_gguf, small_first_shard):
    first = make_gguf(FEW, split_max_tensors=2, small_first_shard=small_first_shard)
    assert len(open_model(first).paths) == 2 + small_first_shard
    assert_holds(first, FEW)


def test_faults_of_shards_are_named(make_gguf, tmp_path):
    make_gguf(FEW, split_max_tensors=1)
    first, second, third, _ = sorted(tmp_path.iterdir())
    with pytest.raises(InputError, match=r"shard 2 of 4; give the first, .*00001-of-00004"):
        open_model(second)
    third.write_bytes(second.read_bytes())
    with pytest.raises(InputError, match="should be shard 3 of 4, but says that it is shard 2"):
        open_model(first)
    third.unlink()
    with pytest.raises(InputError, match=r"shard 3 of 4 is missing: .*00003-of-00004"):
        open_model(first)
    with pytest.raises(InputError, match="one of 4 shards, but the others are missing"):
        open_model(first.rename(tmp_path / "renamed.gguf"))


def test_experts(make_gguf):
    whole = SAMPLE["Q4_K"]
    model = open_model(make_gguf({"up": ("Q4_K", whole.data.reshape(4, 2, -1)), "flat": whole}))
    assert model.tensor("up").shape == (4, 2, 1536)
    assert described(model.matrix("up", expert=2)) == described(whole.take_rows(4, 6))
    with pytest.raises(InputError, match="holds 4 experts; choose one with --expert, from 0 to 3"):
        model.matrix("up")
    for expert in (-1, 4):
        with pytest.raises(InputError, match=f"from 0 to 3, not {expert}"):
            model.matrix("up", expert)
    with pytest.raises(InputError, match="no experts"):
        model.matrix("flat", 0)


def test_nvfp4_scales(make_gguf):
    whole = SAMPLE["NVFP4"]
    tensors = {
        "bare.weight": whole,
        "a.weight": whole,
        "a.scale": np.float32([0.25]),
        "experts.weight": ("NVFP4", whole.data.reshape(2, 4, -1)),
        "experts.scale": np.float32([2, 3]),
        "long": whole,
        "long.scale": np.float32([1, 2]),
        "nan": whole,
        "nan.scale": np.float32([np.nan]),
    }
    model = open_model(make_gguf(tensors))
    assert model.matrix("bare.weight").scale is None
    assert model.matrix("a.weight").scale == 0.25
    assert [model.matrix("experts.weight", expert).scale for expert in (0, 1)] == [2, 3]
    with pytest.raises(InputError, match="one F32, F16 or BF16 factor for each matrix"):
        model.matrix("long")
    with pytest.raises(InputError, match="is nan, not finite"):
        model.matrix("nan")


@pytest.mark.parametrize("kind", ["Q8_0", "Q4_K", "F16"])
def test_any_type_has_a_scale_if_it_is_one_factor_for_each_matrix(make_gguf, kind):
    whole = SAMPLE[kind]
    tensors = {
        "a.weight": whole,
        "a.scale": ("BF16", np.uint8([0x00, 0x3F])),
        "experts.weight": (kind, whole.data.reshape(2, 4, -1)),
        "experts.scale": np.float16([2, 3]),
        "ffn_gate_inp.weight": whole,
        "ffn_gate_inp.scale": np.full(1536, 2, np.float32),
    }
    model = open_model(make_gguf(tensors))
    assert model.matrix("a.weight").scale == 0.5
    assert [model.matrix("experts.weight", expert).scale for expert in (0, 1)] == [2, 3]
    assert model.matrix("ffn_gate_inp.weight").scale is None


def test_five_dimensions_fail_only_their_own_tensor(cli, make_gguf):
    video = np.arange(2 * 3 * 2 * 32, dtype=np.float32).reshape(2, 3, 1, 2, 32)
    path = make_gguf({"video": video, **FEW})
    model = open_model(path)
    assert described(model.matrix("Q4_0")) == described(FEW["Q4_0"])
    with pytest.raises(InputError, match="'video': it has 5 dimensions"):
        model.matrix("video", 0)
    assert [each["runs"] for each in cli("inspect", path, "--json").json["tensors"]] == [
        False,
        *[True] * len(FEW),
    ]
    assert list(cli("analyze", path, "--precisions", "int8", "--json").json["skipped"]) == ["video"]
    assert cli("convert", path, "--to", "Q8_0", "-o", "out.gguf").status == 0
    assert np.array_equal(gguf.GGUFReader("out.gguf").tensors[0].data, video)


@pytest.mark.parametrize(
    ("code", "cause"), [(31, r"Q4_0_4_4 \(type 31\) was removed"), (43, "type 43 is unknown")]
)
def test_a_strange_type_fails_only_its_own_tensor(make_gguf, code, cause):
    model = open_model(make_gguf({"odd": (code, np.ones((4, 64), np.uint8)), **FEW}))
    assert described(model.matrix("Q4_0")) == described(FEW["Q4_0"])
    assert model.tensor("odd").size == 256
    with pytest.raises(InputError, match=cause):
        model.matrix("odd")


def test_a_missing_tensor_gets_choices(make_gguf):
    with pytest.raises(InputError, match="no tensor 'Q4'; it has 'Q4_0', 'MXFP4', 'F16', 'Q6_K'"):
        open_model(make_gguf(FEW)).matrix("Q4")
    many = {f"blk.{layer}.up.weight": np.float32([layer]) for layer in range(100)}
    with pytest.raises(InputError, match=r"the nearest are 'blk\.71\.up\.weight'"):
        open_model(make_gguf(many)).matrix("blk.71.up")


def test_a_matrix_is_read_without_the_rest_of_the_file(make_gguf):
    path = make_gguf({"large": np.zeros((2048, 1024), np.float32), **FEW})
    tracemalloc.start()
    open_model(path).matrix("Q4_0")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 200_000


def test_a_matrix_must_be_whole_blocks():
    with pytest.raises(InputError, match="rows of 48 weights, which is no multiple of Q4_0's"):
        PackedMatrix("w", "Q4_0", 1, 48, np.zeros((1, 27), np.uint8))
    with pytest.raises(InputError, match="19 bytes a row, but 32 weights of Q4_0 take 18"):
        PackedMatrix("w", "Q4_0", 1, 32, np.zeros((1, 19), np.uint8))
