"""`D = A @ B + C` as the MAC array must compute it."""

from collections.abc import Mapping

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from quantloom_sim.golden.exact import OVERFLOW, Flags, accumulate, round_with_addends

FLOAT_DTYPES: Mapping[str, np.dtype[np.generic]] = {
    "fp16": np.dtype(np.float16),
    "bf16": np.dtype(ml_dtypes.bfloat16),
    "e4m3": np.dtype(ml_dtypes.float8_e4m3fn),
    "e5m2": np.dtype(ml_dtypes.float8_e5m2),
}
"""The type of each float mode's operands."""

_TERMS_AT_ONCE = 1 << 18


def float_gemm(
    a: NDArray[np.generic], b: NDArray[np.generic], c: NDArray[np.generic] | None = None
) -> tuple[NDArray[np.float32], Flags]:
    """Results and flags for operands that are already of their mode's type, and a float32 C."""
    (rows, depth), columns = a.shape, b.shape[1]
    values, flags = np.empty(rows * columns, np.float32), np.empty(rows * columns, np.uint8)
    step = max(1, _TERMS_AT_ONCE // depth)
    with np.errstate(invalid="ignore"):
        left, right = a.astype(np.float64), np.ascontiguousarray(b.T).astype(np.float64)
        for start in range(0, len(values), step):
            places = np.arange(start, min(start + step, len(values)))
            row, column = np.divmod(places, columns)
            # No operand has more than 11 significant bits, so these products are exact.
            sums = accumulate(left[row] * right[column])
            values[places], flags[places] = (
                sums.rounded() if c is None else round_with_addends(sums, c[row, column])
            )
    return values.reshape(rows, columns), flags.reshape(rows, columns)


def integer_gemm(
    a: NDArray[np.generic], b: NDArray[np.generic], c: NDArray[np.generic] | None = None
) -> tuple[NDArray[np.int32], Flags]:
    """Results and flags for INT8 or ternary operands, and an int32 C."""
    # Sums stay far below 2^53, so float64's fast product is exact.
    total = a.astype(np.float64) @ b.astype(np.float64)
    if c is not None:
        total += c.astype(np.float64)
    limits = np.iinfo(np.int32)
    values = total.clip(limits.min, limits.max)
    return values.astype(np.int32), ((values != total) * OVERFLOW).astype(np.uint8)
