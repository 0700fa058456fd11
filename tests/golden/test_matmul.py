"""The golden product against plain rational arithmetic."""

from fractions import Fraction

import numpy as np
import pytest

from quantloom_sim.gguf.sample import sample_inputs, sample_model
from quantloom_sim.golden.matmul import packed_matmul
from quantloom_sim.golden.weights import split_weights
from quantloom_sim.quantize.activations import prepare_activations


@pytest.mark.parametrize("type", ["Q4_1", "Q6_K", "Q8_0", "IQ4_XS"])
def test_each_result_is_the_float32_nearest_to_the_exact_sum(type):
    weights = sample_model().matrix(type).data[:3]
    inputs = prepare_activations(sample_inputs()[0], type)
    (values,), flags = packed_matmul(type, weights, inputs)
    scaled, offset = split_weights(type, weights)
    offset = np.zeros_like(scaled) if offset is None else offset
    (x,) = split_weights("Q8_0", inputs)[0]
    assert not flags.any()
    for value, *row in zip(values, scaled, offset, strict=True):
        exact = sum(
            (Fraction(a) - Fraction(b)) * Fraction(c) for a, b, c in zip(*row, x, strict=True)
        )
        neighbours = np.nextafter(value, np.float32([-np.inf, np.inf]))
        errors = [abs(Fraction(float(each)) - exact) for each in (value, *neighbours)]
        assert errors[0] == min(errors)
