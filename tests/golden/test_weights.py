import gguf
import numpy as np
import pytest

from quantloom_sim.gguf.sample import sample_model
from quantloom_sim.golden.weights import TYPES, split_weights

HALF, INFINITY, NAN = b"\x00\x38", b"\x00\x7c", b"\x01\x7e"
IN_GGUF = [name for name in TYPES if hasattr(gguf.quants, name)]


def split(type, data):
    return split_weights(type, np.frombuffer(data, np.uint8))


@pytest.mark.parametrize("type", IN_GGUF)
def test_real_weights_equal_those_of_gguf(type):
    data = sample_model().matrix(type).data
    scaled, offset = split_weights(type, data)
    expected = gguf.quants.dequantize(data, gguf.GGMLQuantizationType[type])
    assert np.array_equal(scaled if offset is None else scaled - offset, expected)


def test_codes_of_the_types_that_gguf_lacks_start_at_the_lowest_bit():
    assert split("Q1_0", HALF + b"\x06" * 16)[0][:4].tolist() == [-0.5, 0.5, 0.5, -0.5]
    assert split("Q2_0", HALF + b"\xe4" * 16)[0][:4].tolist() == [-0.5, 0, 0.5, 1]


def test_terms_stay_apart_where_their_difference_would_round():
    scaled, offset = split("Q4_1", b"\x01\x00" + b"\xff\x7b" + b"\x03" * 16)
    assert (scaled[0], offset[0]) == (3 * 2.0**-24, -65504)


def test_mxfp4_goes_past_float32():
    assert split("MXFP4", b"\xff" + b"\x07" * 16)[0][0] == 6 * 2.0**128


@pytest.mark.parametrize("scales", [INFINITY + HALF, HALF + INFINITY, NAN + HALF, HALF + NAN])
def test_a_scale_that_is_not_finite_spoils_its_own_block_alone(scales):
    codes = bytes(range(16))
    for term in split("Q4_1", scales + codes + HALF + HALF + codes):
        assert np.isnan(term[:32]).all()
        assert np.isfinite(term[32:]).all()


def test_unknown_types_and_broken_blocks_are_refused():
    with pytest.raises(ValueError, match=r"no golden model of 'Q9'.*Q4_0"):
        split("Q9", bytes(18))
    with pytest.raises(ValueError, match="blocks of 18 bytes"):
        split("Q4_0", bytes(19))
