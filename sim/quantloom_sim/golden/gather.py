"""A weight as one float: the exact difference of its terms, rounded once."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray


def rounded(
    scaled: NDArray[np.float64], offset: NDArray[np.float64] | None, dtype: DTypeLike = np.float32
) -> NDArray[Any]:
    """`scaled - offset`, rounded once to float32 or float16."""
    total = scaled
    if offset is not None:
        # Scales far apart make even the float64 difference inexact. Moving it to its odd neighbour
        # on the side of the error keeps a tie from appearing where there was none.
        total = scaled - offset
        part = total - scaled
        error = (scaled - (total - part)) - (offset + part)
        moves = (np.abs(error) > 0) & (total.view(np.int64) % 2 == 0)
        total[moves] = np.nextafter(total[moves], np.copysign(np.inf, error[moves]))
    with np.errstate(over="ignore"):
        return np.where(np.isnan(total), np.nan, total).astype(dtype)
