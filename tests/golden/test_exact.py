"""The golden sum against rational arithmetic."""

from fractions import Fraction
from math import trunc

import numpy as np
import pytest

from quantloom_sim.golden.exact import accumulate, flag_names, sum_terms


def nearest_float32(units):
    """Round a whole number of 2^-51 to 24 bits; Python rounds fractions to even."""
    step = 1 << max(0, abs(units).bit_length() - 24)
    return np.float32(round(Fraction(units, step)) * step * 2.0**-51)


@pytest.mark.parametrize("bits", [1, 2, 24, 48])
def test_agrees_with_rational_arithmetic(bits):
    rng = np.random.default_rng(bits)
    shape = (2000, 4)
    exponents = rng.integers(-60, 56 - bits, (shape[0], 1))
    exponents = exponents - rng.choice([0, 0, 1, 23, 24, 25, 53, 60, 90], shape)
    terms = np.ldexp(rng.integers(1 - 2**bits, 2**bits, shape).astype(float), exponents)
    scaled = [[Fraction(term) * 2**51 for term in row] for row in terms]
    units = [sum(map(trunc, row)) for row in scaled]

    values, flags = sum_terms(terms)

    assert accumulate(terms).integers().tolist() == units
    assert values.tobytes() == np.array([nearest_float32(total) for total in units]).tobytes()
    assert flags.tolist() == [any(term.denominator > 1 for term in row) for row in scaled]


@pytest.mark.parametrize(
    ("terms", "bits", "flags"),
    [
        ([], 0, []),
        ([-0.0], 0, []),
        ([-1.5, 1.5], 0, []),
        ([2.0**24, 1], 0x4B800000, []),
        ([2.0**24, 3], 0x4B800002, []),
        ([2.0**55, 2.0**31, 2.0**-51], 0x5B000001, []),
        ([2.0**55, 2.0**31, 2.0**-52], 0x5B000000, ["inexact"]),
        ([-3 * 2.0**-52], 0xA6000000, ["inexact"]),
        ([2.0**55] * 65536, 0x63000000, []),
        ([2.0**56, -1], 0x7F800000, ["overflow"]),
        ([-np.inf, 2.0**-60], 0xFF800000, ["inexact", "overflow"]),
        ([2.0**56, -(2.0**56)], 0x7FC00000, ["invalid"]),
        ([-np.nan, np.inf], 0x7FC00000, ["invalid"]),
    ],
)
def test_corner_cases(terms, bits, flags):
    value, raised = sum_terms(terms)
    assert (int(value.view(np.uint32)), flag_names(raised)) == (bits, flags)
