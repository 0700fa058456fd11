"""GGUF files made by the `gguf` package's writer, so that the reader is not its own witness."""

import gguf
import numpy as np
import pytest

from quantloom_sim.gguf.matrix import PackedMatrix


def _add_tensor(writer, name, tensor):
    if isinstance(tensor, PackedMatrix):
        tensor = tensor.type, tensor.data
    if isinstance(tensor, np.ndarray):
        writer.add_tensor(name, tensor)
    elif isinstance(tensor[0], str):
        writer.add_tensor(name, tensor[1], raw_dtype=gguf.GGMLQuantizationType[tensor[0]])
    else:
        # A type id that `gguf` does not know; the shape is taken as it is.
        writer.add_tensor(name, tensor[1].view(np.int8), raw_dtype=tensor[0])


@pytest.fixture
def make_gguf(tmp_path):
    """Write tensors: arrays, packed matrices, or (type name or id, bytes). Gives the first file."""

    def make(tensors, name="model.gguf", prepare=lambda writer: None, **writer_options):
        writer = gguf.GGUFWriter(tmp_path / name, "llama", **writer_options)
        prepare(writer)
        for tensor_name, tensor in tensors.items():
            _add_tensor(writer, tensor_name, tensor)
        first = writer.format_shard_names(tmp_path / name)[0]
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
        writer.close()
        return first

    return make


_BYTE_FORMAT = '''
import numpy as np
from quantloom.formats.language import Field, Weight, block_format, f16

def encode(rows):
    d = (np.abs(rows).max(axis=1, keepdims=True) / 127).astype("<f2")
    q = np.rint(rows / np.where(d, d, 1)).clip(-127, 127).astype(np.int8)
    return np.hstack([q.view(np.uint8), d.view(np.uint8)])

@block_format(
    code=100, weights=32, bytes=34, version={version}, encoder=encode,
    fields={{"qs": Field(0, 32), "d": Field(32, 2)}},
)
def mine(b, i):
    """Bytes, and then their scale."""
    return Weight(d=f16(b.d), q=b.qs.byte(i).signed())
'''


@pytest.fixture
def format_file(tmp_path):
    """Write the description of a user's format, MINE, in some version."""

    def write(version=1):
        path = tmp_path / f"mine_{version}.py"
        path.write_text(_BYTE_FORMAT.format(version=version))
        return path

    return write
