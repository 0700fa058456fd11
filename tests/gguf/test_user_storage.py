"""Files in users' formats must stay readable. Never write data/storage-v1.gguf again."""

from pathlib import Path

import gguf
import numpy as np
import pytest

from quantloom.errors import InputError
from quantloom.formats import EXTRAS, find_formats
from quantloom_sim.gguf.format_lookup import format_of
from quantloom_sim.gguf.matrix import PackedMatrix
from quantloom_sim.gguf.model import open_model
from quantloom_sim.gguf.writer import write_matrices
from quantloom_sim.quantize.encodings import decode_weights

KEPT = Path(__file__).with_name("data") / "storage-v1.gguf"
LISTING = {"tensors": ["w"], "formats": ["MINE"], "format_versions": [1], "columns": [64]}


@pytest.mark.parametrize("name", ["bise3", "bise5", "palette"])
def test_the_kept_file_decodes_as_it_did(name):
    model = open_model(KEPT)
    matrix = model.matrix(name)
    assert (matrix.type, matrix.version, matrix.rows, matrix.columns) == (name.upper(), 1, 2, 128)
    expected = model.matrix(f"{name}.decoded").data.view("<f8")
    assert np.array_equal(decode_weights(matrix, EXTRAS), expected)


def test_the_kept_file_is_what_the_writer_still_gives(tmp_path):
    model = open_model(KEPT)
    texts = {key: text for key in model.metadata if (text := model.text(key))}
    write_matrices(tmp_path / "again.gguf", map(model.matrix, model.tensors), texts)
    assert (tmp_path / "again.gguf").read_bytes() == KEPT.read_bytes()


def test_other_readers_see_the_documented_layout():
    reader = gguf.GGUFReader(KEPT)
    fields = {key: field.contents() for key, field in reader.fields.items() if "quantloom" in key}
    assert fields == {
        "quantloom.storage.version": 1,
        "quantloom.storage.tensors": ["bise3", "bise5", "palette"],
        "quantloom.storage.formats": ["BISE3", "BISE5", "PALETTE"],
        "quantloom.storage.format_versions": [1, 1, 1],
        "quantloom.storage.columns": [128, 128, 128],
    }
    (palette,) = (tensor for tensor in reader.tensors if tensor.name == "palette")
    assert (palette.tensor_type.name, palette.data.shape) == ("I8", (2, 72))


@pytest.mark.parametrize(
    ("version", "change", "cause"),
    [
        (2, {}, "version is 2, and this quantloom reads version 1"),
        (1, {"columns": [64, 64]}, "one item for each tensor"),
        (1, {"columns": ["64"]}, "columns must be an array of integers"),
        (1, {"columns": [0]}, "rows of 0 weights"),
        (1, {"formats": ["Q4_0"]}, "one of GGUF's own types"),
        (1, {"tensors": ["floats"]}, "must be stored as I8"),
    ],
)
def test_a_wrong_listing_is_refused(make_gguf, version, change, cause):
    def add_listing(writer):
        writer.add_uint32("quantloom.storage.version", version)
        for key, items in (LISTING | change).items():
            writer.add_array(f"quantloom.storage.{key}", items)

    tensors = {"w": np.zeros((2, 68), np.int8), "floats": np.zeros((2, 68), np.float32)}
    with pytest.raises(InputError, match=cause):
        open_model(make_gguf(tensors, prepare=add_listing))


def test_a_description_must_match_what_was_stored(format_file):
    def stored(columns=64, row_bytes=68):
        return PackedMatrix("w", "MINE", 1, columns, np.zeros((1, row_bytes), np.uint8))

    first, second = (find_formats(None, [format_file(version)]) for version in (1, 2))
    assert format_of(stored(), first).name == "MINE"
    for matrix, formats, cause in [
        (stored(), find_formats(), "give its --format-file"),
        (stored(), second, "written by version 1 of MINE, and the description is version 2"),
        (stored(columns=48), first, "rows of 48 are no multiple of MINE's block of 32"),
        (stored(row_bytes=70), first, "rows have 70 bytes, and MINE's would have 68"),
    ]:
        with pytest.raises(InputError, match=cause):
            format_of(matrix, formats)
