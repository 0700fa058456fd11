"""A weight matrix as it is stored."""

from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import NDArray

from quantloom.errors import InputError
from quantloom_sim.models.tensor_types import TYPES


@dataclass(frozen=True, eq=False)
class PackedMatrix:
    """`rows` x `columns` weights of one type; `data` holds each row's bytes, untouched.

    `type` is a GGUF type such as "Q4_0", or the name of a user's format, whose `version` then says
    which description wrote it. `scale` is a factor for the whole matrix, from `NAME.scale`.
    """

    name: str
    type: str
    rows: int
    columns: int
    data: NDArray[np.uint8] = field(repr=False)
    scale: float | None = None
    version: int = 1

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
