"""`gemm`, `analyze` and the golden models leave rounding to ml_dtypes, which must round once."""

import ml_dtypes
import numpy as np
import pytest


@pytest.mark.parametrize(
    ("dtype", "step"),
    [(ml_dtypes.bfloat16, 2**-7), (ml_dtypes.float8_e4m3fn, 2**-3), (ml_dtypes.float8_e5m2, 2**-2)],
)
def test_a_float64_just_above_a_tie_rounds_up(dtype, step):
    assert np.float64([1 + step / 2 + 2**-40]).astype(dtype).tolist() == [1 + step]
