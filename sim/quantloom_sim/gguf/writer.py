"""Writes GGUF files, a piece of a tensor at a time.

The `gguf` package's writer needs whole tensors, and cannot copy metadata byte for byte: it drops
empty arrays and guesses the types inside nested ones.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path

import numpy as np
from gguf import GGUF_DEFAULT_ALIGNMENT, GGUF_VERSION
from numpy.typing import NDArray

from quantloom.errors import InputError
from quantloom.tools.files import replacing
from quantloom_sim.gguf.fields import U32, U64, Field, pack_text
from quantloom_sim.gguf.header import ALIGNMENT_KEY, MAGIC
from quantloom_sim.gguf.matrix import PackedMatrix
from quantloom_sim.gguf.model import SHARD_KEYS, scale_name
from quantloom_sim.gguf.tensor import Tensor
from quantloom_sim.gguf.tensor_types import TYPES
from quantloom_sim.gguf.user_storage import CARRIER_TYPE, KEY_PREFIX, StoredAs, storage_fields

_BYTES_AT_ONCE = 1 << 22


@dataclass(frozen=True)
class OutputTensor:
    """A tensor to write: `pieces` is read only when its turn comes, and gives `size` bytes."""

    name: str
    code: int
    shape: tuple[int, ...]
    size: int
    pieces: Iterable[NDArray[np.uint8]]
    stored_as: StoredAs | None = None

    @classmethod
    def copy_of(cls, tensor: Tensor) -> "OutputTensor":
        """Describe a tensor of another file, whatever its type, byte for byte."""
        pieces = (
            tensor.read_bytes(start, min(_BYTES_AT_ONCE, tensor.size - start))
            for start in range(0, tensor.size, _BYTES_AT_ONCE)
        )
        record = tensor.record
        return cls(record.name, record.code, record.shape, record.size, pieces, tensor.stored_as)

    @classmethod
    def of_rows(
        cls,
        name: str,
        type_name: str,
        shape: tuple[int, ...],
        row_bytes: int,
        pieces: Iterable[NDArray[np.uint8]],
        version: int = 1,
    ) -> "OutputTensor":
        """Describe weights of a GGUF type, or of a user's format, which goes in as I8."""
        size = int(np.prod(shape[:-1])) * row_bytes
        if type_name in TYPES:
            return cls(name, TYPES[type_name].code, shape, size, pieces)
        stored_as = StoredAs(type_name, version, columns=shape[-1])
        return cls(
            name, TYPES[CARRIER_TYPE].code, (*shape[:-1], row_bytes), size, pieces, stored_as
        )


def write_matrix(path: str | PathLike[str], matrix: PackedMatrix) -> None:
    """Write a GGUF file from which `open_model(path).matrix(matrix.name)` reads `matrix` again."""
    write_matrices(path, [matrix])


def write_matrices(
    path: str | PathLike[str],
    matrices: Iterable[PackedMatrix],
    metadata: Mapping[str, str] | None = None,
) -> None:
    """Write a GGUF file of some matrices, with their scales, and text for its metadata."""
    tensors = []
    for each in matrices:
        shape = (each.rows, each.columns)
        tensors.append(
            OutputTensor.of_rows(
                each.name, each.type, shape, each.row_bytes, [each.data], each.version
            )
        )
        if each.scale is not None:
            scale = np.array([each.scale], "<f4").view(np.uint8)
            name = scale_name(each.name)
            tensors.append(OutputTensor.of_rows(name, "F32", (1,), scale.size, [scale]))
    texts = {"general.architecture": "quantloom", **(metadata or {})}
    write_gguf(Path(path), {key: Field.of(text) for key, text in texts.items()}, tensors)


def write_gguf(path: Path, metadata: Mapping[str, Field], tensors: Sequence[OutputTensor]) -> None:
    """Write a whole file or none. It is no shard, and lists its own tensors in users' formats."""
    stored = {tensor.name: tensor.stored_as for tensor in tensors if tensor.stored_as}
    outdated = (KEY_PREFIX, *SHARD_KEYS)
    fields = {key: field for key, field in metadata.items() if not key.startswith(outdated)}
    fields |= storage_fields(stored)
    stated = fields[ALIGNMENT_KEY].whole_number() if ALIGNMENT_KEY in fields else None
    alignment = stated or GGUF_DEFAULT_ALIGNMENT
    if len({tensor.name for tensor in tensors}) != len(tensors):
        raise InputError(f"cannot write {str(path)!r}: two of its tensors have the same name")

    with replacing(path) as draft, draft.open("wb") as file:
        file.write(MAGIC + U32.pack(GGUF_VERSION) + U64.pack(len(tensors)) + U64.pack(len(fields)))
        for key, field in fields.items():
            file.writelines([pack_text(key), U32.pack(field.kind), field.raw])
        offset = 0
        for tensor in tensors:
            file.write(pack_text(tensor.name) + U32.pack(len(tensor.shape)))
            file.writelines(U64.pack(length) for length in reversed(tensor.shape))
            file.write(U32.pack(tensor.code) + U64.pack(offset))
            offset += tensor.size + -tensor.size % alignment
        for tensor in tensors:
            file.write(bytes(-file.tell() % alignment))
            written = sum(file.write(piece.tobytes()) for piece in tensor.pieces)
            assert written == tensor.size, f"{tensor.name!r} gave {written} of {tensor.size} bytes"
        if tensors:
            file.write(bytes(-file.tell() % alignment))
