"""Comparing the hardware's results with the golden model's."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class Mismatch:
    """One result that differs. Values are bit patterns, followed by flags where there are any."""

    place: tuple[int, ...]
    got: str
    expected: str

    def __str__(self) -> str:
        return f"at {list(self.place)} the RTL gave {self.got} and the golden model {self.expected}"


@dataclass(frozen=True)
class Comparison:
    """How many results differ, and the first of them."""

    mismatches: int
    first: Mismatch | None


def compare(
    got: NDArray[Any],
    expected: NDArray[Any],
    got_flags: NDArray[Any] | None = None,
    expected_flags: NDArray[Any] | None = None,
) -> Comparison:
    """Compare by value, so -0 equals +0. A NaN equals only a NaN of the same bits."""
    if (got.shape, got.dtype) != (expected.shape, expected.dtype):
        raise ValueError(
            f"cannot compare {got.dtype}{got.shape} with {expected.dtype}{expected.shape}"
        )
    got_bits, expected_bits = got.view(f"u{got.itemsize}"), expected.view(f"u{got.itemsize}")
    differs = (got != expected) & (got_bits != expected_bits)
    if got_flags is not None:
        differs |= got_flags != expected_flags
    if not differs.any():
        return Comparison(0, None)
    place = tuple(int(index) for index in np.unravel_index(differs.argmax(), differs.shape))

    def describe(bits: NDArray[Any], flags: NDArray[Any] | None) -> str:
        value = f"0x{int(bits[place]):0{2 * got.itemsize}X}"
        return value if flags is None else f"{value} (flags {int(flags[place]):03b})"

    first = Mismatch(place, describe(got_bits, got_flags), describe(expected_bits, expected_flags))
    return Comparison(int(differs.sum()), first)
