"""One tensor of a model: what it is, where it lies, and reading rows of it."""

import math
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from quantloom.errors import InputError
from quantloom_sim.gguf.header import TensorRecord
from quantloom_sim.gguf.input_files import open_input
from quantloom_sim.gguf.matrix import PackedMatrix
from quantloom_sim.gguf.tensor_types import REMOVED_TYPES, TYPES, TYPES_BY_CODE
from quantloom_sim.gguf.user_storage import CARRIER_TYPE, StoredAs

GGML_DIMENSIONS = 4
TRUE_SHAPE_KEY = "comfy.gguf.orig_shape."
"""Followed by a tensor's name. ComfyUI's files may cut weights of any shape into rows of 256."""


@dataclass(frozen=True)
class Tensor:
    """A tensor in the file `path`; `stored_as` is set if it is in a user's format.

    `true_shape` is what the metadata gives, for weights that are stored in another shape.
    """

    path: Path
    record: TensorRecord
    stored_as: StoredAs | None = None
    true_shape: tuple[int, ...] | None = None

    def __post_init__(self) -> None:
        if self.stored_as is None:
            return
        claim = f"tensor {self.name!r} is listed as {self.stored_as.format!r}"
        if self.record.code != TYPES[CARRIER_TYPE].code:
            raise InputError(f"{claim}, so it must be stored as {CARRIER_TYPE}")
        if self.stored_as.format.upper() in TYPES:
            raise InputError(f"{claim}, which is one of GGUF's own types")
        if self.stored_as.columns < 1:
            raise InputError(f"{claim} with rows of {self.stored_as.columns} weights")

    @property
    def name(self) -> str:
        """The name, as in the file."""
        return self.record.name

    @property
    def type(self) -> str:
        """The name of the type or the user's format; for an unknown one, such as "type 43"."""
        if self.stored_as:
            return self.stored_as.format
        if kind := TYPES_BY_CODE.get(self.record.code):
            return kind.name
        return REMOVED_TYPES.get(self.record.code, f"type {self.record.code}")

    @property
    def version(self) -> int:
        """The version of a user's format; GGUF's own types have only one."""
        return self.stored_as.version if self.stored_as else 1

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape in weights, in numpy's order: (experts, rows, columns)."""
        stored = self.record.shape
        if self.stored_as:
            stored = (*stored[:-1], self.stored_as.columns)
        true = self.true_shape
        return true if true and min(true) > 0 and math.prod(true) == math.prod(stored) else stored

    @property
    def in_stored_shape(self) -> "Tensor":
        """The same weights in the rows that the file has, which are always whole blocks."""
        return replace(self, true_shape=None)

    @property
    def splits_blocks(self) -> bool:
        """Whether the rows of its true shape start in the middle of blocks."""
        kind = TYPES_BY_CODE.get(self.record.code)
        if not kind or not self.size or self.shape != self.true_shape:
            return False
        return bool(self.columns % kind.weights or self.size % (self.experts * self.rows))

    @property
    def columns(self) -> int:
        """The weights in a row."""
        return self.shape[-1]

    @property
    def aligned_columns(self) -> int:
        """The most weights in the whole blocks that hold a row."""
        if not self.splits_blocks:
            return self.columns
        block = TYPES_BY_CODE[self.record.code].weights
        longest = block - math.gcd(self.columns, block) + self.columns
        return longest + -longest % block

    @property
    def rows(self) -> int:
        """The rows of one matrix. ggml writes a matrix of one row as a vector."""
        return self.shape[-2] if len(self.shape) > 1 else 1

    @property
    def experts(self) -> int:
        """The number of matrices."""
        return math.prod(self.shape[:-2])

    @property
    def weights(self) -> int:
        """The number of weights."""
        return math.prod(self.shape)

    @property
    def size(self) -> int:
        """The bytes in the file."""
        return self.record.size

    @property
    def row_bytes(self) -> int:
        """The bytes of one row of a readable tensor."""
        return self.size // (self.experts * self.rows)

    @property
    def unreadable(self) -> str | None:
        """Why no rows can be read, if that is so."""
        if self.record.code in REMOVED_TYPES:
            return f"{self.type} (type {self.record.code}) was removed from GGUF; quantize again"
        if self.record.code not in TYPES_BY_CODE:
            return f"{self.type} is unknown; it comes from a fork or a newer llama.cpp"
        if len(self.record.shape) > GGML_DIMENSIONS:
            return f"it has {len(self.record.shape)} dimensions, and ggml takes {GGML_DIMENSIONS}"
        if not self.size:
            return "it is empty"
        if self.true_shape not in (None, self.shape):
            return f"its {TRUE_SHAPE_KEY}* key is no shape of {self.weights:,} weights"
        if self.splits_blocks and (self.experts > 1 or self.stored_as):
            return (
                f"its true rows of {self.columns:,} weights start in the middle of {self.type}'s"
                " blocks; `quantloom convert --to F16` gives it rows that the engine can read"
            )
        return None

    def require_readable(self) -> None:
        """Refuse a tensor whose rows cannot be read."""
        if self.unreadable:
            raise InputError(f"cannot read tensor {self.name!r}: {self.unreadable}")

    def read_bytes(self, start: int, size: int) -> NDArray[np.uint8]:
        """Read part of the tensor's data, and nothing else of the file."""
        with open_input(self.path) as file:
            data = np.fromfile(file, np.uint8, size, offset=self.record.offset + start)
        if len(data) != size:
            raise InputError(f"{str(self.path)!r} was truncated while it was being read")
        return data

    def read_rows(self, first: int, count: int, scale: float | None = None) -> PackedMatrix:
        """Read `count` rows; each expert's rows follow those of the one before."""
        self.require_readable()
        assert not self.splits_blocks, "such rows are read through `in_stored_shape`"
        data = self.read_bytes(first * self.row_bytes, count * self.row_bytes).reshape(count, -1)
        return PackedMatrix(self.name, self.type, count, self.columns, data, scale, self.version)

    def pick_rows(self, rows: NDArray[np.int64]) -> PackedMatrix:
        """Read rows that need not be neighbours."""
        runs = np.split(rows, np.flatnonzero(np.diff(rows) != 1) + 1)
        parts = [self.read_rows(int(run[0]), len(run)) for run in runs]
        return replace(parts[0], rows=len(rows), data=np.vstack([part.data for part in parts]))
