"""Cutting a matrix product into parts that the hardware takes in one job."""

from collections.abc import Iterator
from typing import NamedTuple


class Tile(NamedTuple):
    """Some rows of the matrix, times some of the input vectors."""

    rows: slice
    vectors: slice


def tiles(rows: int, vectors: int, most_rows: int, most_vectors: int) -> Iterator[Tile]:
    """Cover `rows` by `vectors`, in the C driver's order: all rows for the first vectors first."""
    for vector in range(0, vectors, most_vectors):
        for row in range(0, rows, most_rows):
            yield Tile(
                slice(row, min(row + most_rows, rows)),
                slice(vector, min(vector + most_vectors, vectors)),
            )
