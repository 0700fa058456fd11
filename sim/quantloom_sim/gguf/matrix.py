"""A weight matrix as it is stored."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import NDArray

from quantloom.errors import InputError
from quantloom_sim.gguf.tensor_types import TYPES


@dataclass(frozen=True, eq=False)
class PackedMatrix:
    """`rows` x `columns` weights of one type; `data` holds each row's bytes, untouched.

    `type` is a GGUF type such as "Q4_0", or the name of a user's format, whose `version` then says
    which description wrote it. `scale` is a factor for the whole matrix, from `NAME.scale`.
    With `true_columns`, the weights really form rows of that length, which split blocks.
    """

    name: str
    type: str
    rows: int
    columns: int
    data: NDArray[np.uint8] = field(repr=False)
    scale: float | None = None
    version: int = 1
    true_columns: int | None = None

    def __post_init__(self) -> None:
        if self.rows < 1 or self.columns < 1:
            raise InputError(f"tensor {self.name!r} is empty: {self.rows} x {self.columns}")
        if self.data.dtype != np.uint8 or self.data.ndim != 2 or len(self.data) != self.rows:
            raise InputError(
                f"the data of tensor {self.name!r} must be uint8 of shape ({self.rows}, row bytes),"
                f" not {self.data.dtype} of shape {self.data.shape}"
            )
        if kind := TYPES.get(self.type):
            self.require_blocks(kind.weights, kind.bytes)

    @property
    def row_bytes(self) -> int:
        """The bytes of one row."""
        return int(self.data.shape[1])

    @property
    def true_shape(self) -> tuple[int, int]:
        """The rows and columns of the matrix that the weights stand for."""
        columns = self.true_columns or self.columns
        return self.rows * self.columns // columns, columns

    def require_blocks(self, weights: int, size: int) -> None:
        """Refuse a matrix whose rows are not whole blocks of `weights` weights in `size` bytes."""
        if self.columns % weights:
            raise InputError(
                f"tensor {self.name!r} has rows of {self.columns:,} weights, which is no multiple"
                f" of {self.type}'s block of {weights}"
            )
        if self.row_bytes != self.columns // weights * size:
            raise InputError(
                f"tensor {self.name!r} has {self.row_bytes:,} bytes a row, but {self.columns:,}"
                f" weights of {self.type} take {self.columns // weights * size:,}"
            )

    def take_rows(self, start: int, stop: int) -> "PackedMatrix":
        """Return the matrix of rows `start` up to `stop`, sharing this one's bytes."""
        data = self.data[start:stop]
        return replace(self, rows=len(data), data=data)

    def aligned_parts(self) -> Iterator["AlignedPart"]:
        """Yield the true rows, gathered by where in a block they start."""
        if self.true_columns is None:
            yield AlignedPart(self, slice(None), 0, self.columns)
            return
        kind, (rows, columns) = TYPES[self.type], self.true_shape
        blocks = self.data.reshape(-1, kind.bytes)
        period = kind.weights // math.gcd(columns, kind.weights)
        for first in range(min(period, rows)):
            starts, skipped = np.divmod(np.arange(first, rows, period) * columns, kind.weights)
            count = -(-(int(skipped[0]) + columns) // kind.weights)
            data = blocks[starts[:, None] + np.arange(count)].reshape(len(starts), -1)
            width = count * kind.weights
            matrix = PackedMatrix(self.name, self.type, len(data), width, data, self.scale)
            yield AlignedPart(matrix, slice(first, None, period), int(skipped[0]), columns)


@dataclass(frozen=True)
class AlignedPart:
    """The whole blocks that hold some `rows`, whose `length` weights follow `skipped` others."""

    matrix: PackedMatrix
    rows: slice
    skipped: int
    length: int

    def inputs(self, vectors: NDArray[np.floating]) -> NDArray[np.floating]:
        """Return vectors (N, length) with zeros for the neighbouring rows' weights."""
        after = self.matrix.columns - self.skipped - self.length
        return np.pad(vectors, ((0, 0), (self.skipped, after)))
