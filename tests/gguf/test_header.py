"""A damaged file gets a clean refusal that names the cause, or a valid reading."""

import itertools
import os
import random
import struct

import gguf
import numpy as np
import pytest

from quantloom.errors import InputError
from quantloom_sim.gguf.matrix import PackedMatrix
from quantloom_sim.gguf.model import open_model
from quantloom_sim.gguf.writer import write_matrix

BLOCKS = np.arange(4 * 36, dtype=np.uint8).reshape(4, 36)
TENSORS = {"first": ("Q4_0", BLOCKS), "second": np.ones((2, 3, 8), np.float16)}


def add_metadata(writer):
    writer.add_custom_alignment(32)
    writer.add_token_list(["a", "bc", ""])
    writer.add_token_scores([0.5, 1.5, 2.5])
    writer.add_array("nested", [[1, 2], [3]])
    writer.add_bool("flag", True)


@pytest.fixture
def clean(make_gguf):
    return make_gguf(TENSORS, prepare=add_metadata)


def patch(path, after, skip, layout, value):
    """Overwrite the number that lies `skip` bytes past the text `after`."""
    data = bytearray(path.read_bytes())
    struct.pack_into(layout, data, data.index(after) + len(after) + skip, value)
    path.write_bytes(data)


def test_metadata_values(clean):
    values = {key: field.value for key, field in open_model(clean).metadata.items()}
    assert values == {
        "general.architecture": "llama",
        "general.alignment": 32,
        "tokenizer.ggml.tokens": ["a", "bc", ""],
        "tokenizer.ggml.scores": [0.5, 1.5, 2.5],
        "nested": [[1, 2], [3]],
        "flag": True,
    }


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "is empty"),
        (b"GG", "is truncated"),
        (b"hello, world", "not a GGUF file: it starts with b'hello, w'"),
        (struct.pack("<Q", 640) + b'{"__metadata__":{}}', "it is safetensors"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:0\n", "Git LFS pointer"),
        (b"<!DOCTYPE html><html>", "a web page"),
        (b"PK\x03\x04", "PyTorch checkpoint"),
        (b"tjgg\x03\0\0\0", "from before GGUF"),
    ],
)
def test_other_files_are_named(tmp_path, content, cause):
    (tmp_path / "model.gguf").write_bytes(content)
    with pytest.raises(InputError, match=cause):
        open_model(tmp_path / "model.gguf")


def test_paths_that_are_no_file(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    for name, cause in [("absent", "no file"), (".", "a folder"), ("pipe", "not a regular file")]:
        with pytest.raises(InputError, match=cause):
            open_model(tmp_path / name)


def test_big_endian(make_gguf):
    with pytest.raises(InputError, match="is big-endian"):
        open_model(make_gguf(TENSORS, endianess=gguf.GGUFEndian.BIG))


@pytest.mark.parametrize(
    ("after", "skip", "layout", "value", "cause"),
    [
        (b"GGUF", 0, "<I", 1, "has GGUF version 1"),
        (b"GGUF", 4, "<Q", 2**60, "claims 1,152,921,504,606,846,976 tensors"),
        (b"GGUF", 12, "<Q", 10**6, "claims 1,000,000 metadata keys"),
        (b"alignment", 4, "<I", 48, "power of two, but is 48"),
        (b"alignment", 4, "<I", 0, "power of two, but is 0"),
        (b"tokens", 0, "<I", 13, "'tokenizer.ggml.tokens' has the unknown value type 13"),
        (b"tokens", 8, "<Q", 2**40, "claims 1,099,511,627,776 strings"),
        (b"tokens", 16, "<Q", 2**64 - 1, "'tokenizer.ggml.tokens' reaches to byte"),
        (b"scores", 8, "<Q", 5000, "claims 5,000 numbers"),
        (b"first", 0, "<I", 500, "claims 500 dimensions"),
        (b"first", 4, "<Q", 48, "rows of 48 weights, which is no multiple of Q4_0's block of 32"),
        (b"first", 12, "<Q", 2**62, "claims the shape"),
        (b"first", 12, "<Q", 5, "tensors 'first' and 'second' overlap"),
        (b"second", 32, "<Q", 161, "no multiple of the alignment"),
        (b"second", 32, "<Q", 2**40, "tensor 'second' at offset"),
    ],
)
def test_damage_is_named(clean, after, skip, layout, value, cause):
    patch(clean, after, skip, layout, value)
    with pytest.raises(InputError, match=cause):
        open_model(clean)


def test_a_name_twice(make_gguf):
    path = make_gguf({"one": np.float32([1]), "two": np.float32([2])})
    path.write_bytes(path.read_bytes().replace(b"two", b"one"))
    with pytest.raises(InputError, match="two tensors named 'one'"):
        open_model(path)


@pytest.mark.parametrize(
    ("after", "skip", "value", "cause"),
    [
        (b"GGUF", 4, 10**8, "the limit is 131,072"),
        (b"tokens", 8, 10**8, "the limit is 4,194,304"),
        (b"tokens", 16, 3 << 30, "a header may have 268,435,456"),
    ],
)
def test_a_huge_file_does_not_make_huge_counts_believable(clean, after, skip, value, cause):
    patch(clean, after, skip, "<Q", value)
    os.truncate(clean, 4 << 30)
    with pytest.raises(InputError, match=cause):
        open_model(clean)


def test_every_truncation_is_refused(clean):
    for size in reversed(range(1, clean.stat().st_size)):
        os.truncate(clean, size)
        with pytest.raises(InputError, match="is truncated"):
            open_model(clean)


def damage(header, rng):
    place = rng.randrange(len(header))
    number = rng.choice([0, 1, 2, 8, 9, 24, 43, 2**31, 2**32 - 1, 2**63, 2**64 - 1])
    cut, put = rng.choice(
        [
            (1, bytes([header[place] ^ 1 << rng.randrange(8)])),
            (1, rng.randbytes(1)),
            (4, (number % 2**32).to_bytes(4, "little")),
            (8, number.to_bytes(8, "little")),
            (rng.randrange(9), rng.randbytes(rng.randrange(9))),
        ]
    )
    return header[:place] + put + header[place + cut :]


def assert_valid(model, data):
    spans = sorted((t.record.offset, t.record.offset + t.size) for t in model.tensors.values())
    assert all(
        end <= start for (_, end), (start, _) in itertools.pairwise([*spans, (len(data), 0)])
    )
    assert all(field.value is not None for field in model.metadata.values())
    for tensor in model.tensors.values():
        if not tensor.unreadable:
            last = model.matrix(tensor.name, tensor.experts - 1 if len(tensor.shape) > 2 else None)
            assert data[: tensor.record.offset + tensor.size].endswith(last.data.tobytes())


@pytest.mark.parametrize("user_format", [False, True])
def test_random_damage_gives_a_refusal_or_a_valid_reading(clean, user_format):
    if user_format:
        write_matrix(clean, PackedMatrix("first", "MINE", 4, 128, BLOCKS))
    original = clean.read_bytes()
    data_start = open_model(clean).tensor("first").record.offset
    rng, refused, trials = random.Random(1), 0, 2000
    for _ in range(trials):
        header = original[:data_start]
        for _ in range(rng.randint(1, 3)):
            header = damage(header, rng)
        data = header + original[data_start:]
        clean.write_bytes(data)
        try:
            model = open_model(clean)
        except InputError as error:
            assert str(error).isprintable()
            refused += 1
        else:
            assert_valid(model, data)
    assert trials // 2 < refused < trials - 50
