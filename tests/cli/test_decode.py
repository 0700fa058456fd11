import shlex
from dataclasses import replace
from pathlib import Path

import gguf
import numpy as np
import pytest

from quantloom.formats import decode_blocks, encode_blocks, load_format_file
from quantloom_sim.gguf.matrix import PackedMatrix
from quantloom_sim.gguf.reference_weights import _say_that_it_checks_itself
from quantloom_sim.gguf.sample import SAMPLE_MODEL, sample_model
from quantloom_sim.gguf.writer import write_matrix
from quantloom_sim.ops import decode as runner

EXAMPLE = Path(__file__).parents[2] / "examples/formats/nf3.py"
NF3_ALONE = ("--formats", "nf3", "--sim", "icarus", "--json")


def dequantized(matrix):
    return gguf.quants.dequantize(matrix.data, gguf.GGMLQuantizationType[matrix.type])


@pytest.fixture
def nf3(cli):
    """A small matrix in the example's format, as nf3.gguf. Gives its weights."""
    [format] = load_format_file(EXAMPLE)
    data = encode_blocks(format, np.random.default_rng(0).standard_normal((3, 64)))
    write_matrix("nf3.gguf", PackedMatrix("w", "NF3", 3, 64, data))
    return decode_blocks(format, data)


def changed_example(old, new):
    assert old in EXAMPLE.read_text()
    Path("my file.py").write_text(EXAMPLE.read_text().replace(old, new))
    return "--format-file", "my file.py"


def test_a_tensor(cli):
    result = cli("decode", SAMPLE_MODEL, "--tensor", "Q4_K", "-o", "w.npy", "--json")
    assert result.status == 0
    assert result.json == {
        "mismatches": 0,
        "cycles": pytest.approx(864, abs=40),
        "roofline_cycles": 864,
        "flags": [],
        "simulator": "native",
        "checked_against": "golden",
    }
    expected = dequantized(sample_model().matrix("Q4_K"))
    np.testing.assert_array_equal(np.load("w.npy"), expected, strict=True)


def test_bare_blocks_give_flat_weights_and_flags(cli):
    matrix = sample_model().matrix("Q4_0")
    Path("blocks.bin").write_bytes(matrix.data.tobytes() + b"\x00\x7c" + bytes(16))
    result = cli("decode", "blocks.bin", "--type", "q4_0", "-o", "w.npy")
    assert result.status == 0
    weights = np.load("w.npy")
    assert "invalid" in result.out and f" {len(weights):,} of Q4_0, in w.npy" in result.out
    assert np.array_equal(weights[:-32], dequantized(matrix).ravel())
    assert set(weights[-32:].view(np.uint32)) == {0x7FC00000}


def test_weights_beyond_float32_overflow(cli):
    Path("blocks.bin").write_bytes(b"\xff" + b"\x0f" * 16)
    result = cli("decode", "blocks.bin", "--type", "mxfp4", "-o", "w.npy", "--json").json
    assert (result["flags"], result["mismatches"]) == (["overflow"], 0)
    assert np.load("w.npy").tolist() == [-np.inf] * 16 + [0] * 16


def test_a_scale_brings_weights_back_into_float32(cli):
    block = np.frombuffer(b"\xfe" + b"\x0f" * 16, np.uint8)[None]
    write_matrix("m.gguf", PackedMatrix("w", "MXFP4", 1, 32, block, scale=2.0**-127))
    assert cli("decode", "m.gguf", "--tensor", "w", "-o", "w.npy", "--json").json["flags"] == []
    assert np.load("w.npy").tolist() == [[-6] * 16 + [0] * 16]


@pytest.mark.parametrize("kind", ["NVFP4", "Q8_0"])
def test_a_scale_is_applied(cli, kind):
    matrix = replace(sample_model().matrix(kind), name="w.weight", scale=0.3)
    write_matrix("m.gguf", matrix)
    assert cli("decode", "m.gguf", "--tensor", "w.weight", "-o", "w.npy").status == 0
    assert np.array_equal(np.load("w.npy"), dequantized(matrix) * np.float32(0.3))


def test_one_expert(cli):
    matrix = sample_model().matrix("Q6_K")
    writer = gguf.GGUFWriter("m.gguf", "llama")
    kind = gguf.GGMLQuantizationType.Q6_K
    writer.add_tensor("experts", matrix.data.reshape(4, 2, -1), raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    assert cli("decode", "m.gguf", "--tensor", "experts", "--expert", 2, "-o", "w.npy").status == 0
    assert np.array_equal(np.load("w.npy"), dequantized(matrix)[4:6])


def test_a_later_shard_is_never_replaced(cli):
    writer = gguf.GGUFWriter("model.gguf", "llama", split_max_tensors=1)
    for name in "ab":
        writer.add_tensor(
            name, np.zeros((1, 18), np.uint8), raw_dtype=gguf.GGMLQuantizationType.Q4_0
        )
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    first, second = sorted(Path().glob("model-*.gguf"))
    result = cli("decode", first, "--tensor", "a", "-o", second)
    assert (result.status, second.read_bytes()[:4]) == (2, b"GGUF")


def test_a_large_matrix_goes_through_in_parts(cli, monkeypatch):
    monkeypatch.setattr(runner, "_WEIGHTS_A_RUN", 5000)
    assert cli("decode", SAMPLE_MODEL, "--tensor", "IQ3_S", "-o", "w.npy").status == 0
    assert np.array_equal(np.load("w.npy"), dequantized(sample_model().matrix("IQ3_S")))


def test_a_format_of_ones_own(cli, nf3):
    result = cli(
        "decode", "nf3.gguf", "--tensor", "w", "-o", "w.npy", "--format-file", EXAMPLE, *NF3_ALONE
    )
    assert (result.json["mismatches"], result.json["checked_against"]) == (0, "reference")
    assert np.array_equal(np.load("w.npy"), nf3)


def test_a_format_without_a_reference_says_what_was_checked(cli, nf3):
    _say_that_it_checks_itself.cache_clear()
    file = changed_example("reference=decode,", "")
    result = cli("decode", "nf3.gguf", "--tensor", "w", "-o", "w.npy", *file, *NF3_ALONE)
    assert (result.status, result.json["checked_against"]) == (0, "description")
    assert "NF3 has no `reference` decoder" in result.err


def test_a_wrong_description_is_a_mismatch_that_can_be_replayed(cli, nf3):
    file = changed_example("part(3, i)", "part(3, i ^ 1)")
    result = cli("decode", "nf3.gguf", "--tensor", "w", "-o", "w.npy", *file, *NF3_ALONE)
    swapped = nf3.reshape(3, -1, 2)[..., ::-1].reshape(3, -1)
    assert np.array_equal(np.load("w.npy"), swapped), "the file holds what the RTL gave"
    assert (result.status, result.json["mismatches"]) == (1, (swapped != nf3).sum())

    first = result.json["first_mismatch"]
    assert first["got"] in result.err
    again = cli(*shlex.split(first["replay"])[1:], "--json")
    assert (again.status, again.json["first_mismatch"]["got"]) == (1, first["got"])


def test_a_broken_reference_is_bad_input(cli, nf3):
    file = changed_example("reference=decode", "reference=lambda blocks: blocks")
    result = cli("decode", "nf3.gguf", "--tensor", "w", "-o", "w.npy", *file, *NF3_ALONE)
    assert result.status == 2
    assert "reference must return shape (6, 32), not (6, 14)" in result.err


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["absent.gguf", "--tensor", "w"], "no file 'absent.gguf'"),
        ([SAMPLE_MODEL], "--tensor --type is required"),
        ([SAMPLE_MODEL, "--tensor", "Q4_9"], "Q4_9"),
        ([SAMPLE_MODEL, "--tensor", "F16"], "no blocks to decode"),
        ([SAMPLE_MODEL, "--tensor", "Q8_0", "--formats", "Q4_0"], "Q8_0 is not built in"),
        ([SAMPLE_MODEL, "--tensor", "Q8_0", "--lanes", "24"], "16, 32, not 24"),
        ([SAMPLE_MODEL, "--type", "Q4_0"], "is a GGUF model"),
        (["nf3.gguf", "--tensor", "w"], "--format-file"),
        (["19.bin", "--type", "Q4_0"], "19 bytes are no whole number of Q4_0 blocks"),
        (["19.bin", "--type", "F16"], "unknown block format 'F16'; choose from Q4_0"),
        (["19.bin", "--type", "Q4_0", "--expert", "0"], "no experts"),
        (["0.bin", "--type", "Q4_0"], "is empty"),
        (["w.npy", "--type", "Q4_0"], "is an input"),
        (["19.bin", "--type", "Q4_0", "--waves", "19.bin"], "is an input"),
        (["nf3.gguf", "--tensor", "w", "--format-file", "w.npy"], "is an input"),
        (["nf3.gguf", "--tensor", "w", "--waves", "w.npy"], "both name"),
    ],
)
def test_bad_input_leaves_the_output_as_it_was(cli, nf3, words, message):
    Path("19.bin").write_bytes(bytes(19))
    Path("0.bin").touch()
    Path("w.npy").write_bytes(bytes(18))
    result = cli("decode", *words, "-o", "w.npy")
    assert result.status == 2
    assert message in result.err
    assert Path("w.npy").read_bytes() == bytes(18)
