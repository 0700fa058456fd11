import numpy as np
import pytest

from quantloom.errors import InputError
from quantloom.formats import (
    BF16,
    CATALOGUE,
    EXTRAS,
    F16,
    decode_groups,
    decode_split,
    find_formats,
)
from quantloom_sim.gguf.sample import sample_model
from quantloom_sim.gguf.tensor_types import TYPES
from quantloom_sim.golden.groups import split_groups
from quantloom_sim.golden.weights import split_weights


def each(formats):
    return pytest.mark.parametrize("format", formats, ids=lambda format: format.name)


def random_blocks(format):
    return np.random.default_rng(format.code).integers(0, 256, (2000, format.bytes), np.uint8)


def assert_equals_golden(format, data):
    ours, golden = decode_split(format, data), split_weights(format.name, data)
    for our_term, golden_term in zip(ours, golden, strict=True):
        np.testing.assert_array_equal(our_term, golden_term, strict=True)


@each((*CATALOGUE, F16, BF16))
def test_codes_and_sizes_are_those_of_gguf(format):
    stored = TYPES[format.name]
    assert (format.code, format.weights, format.bytes) == (
        stored.code,
        stored.weights,
        stored.bytes,
    )


@each(CATALOGUE)
def test_real_weights(format):
    assert_equals_golden(format, sample_model().matrix(format.name).data)


@each(CATALOGUE + EXTRAS)
def test_random_bytes(format):
    assert_equals_golden(format, random_blocks(format))


@each(CATALOGUE + EXTRAS)
def test_each_groups_integers_and_scales(format):
    blocks = random_blocks(format)
    ours, golden = decode_groups(format, blocks), split_groups(format.name, blocks)
    for name in ("q", "sc", "m", "k", "finite"):
        np.testing.assert_array_equal(getattr(ours, name), getattr(golden, name), name, strict=True)
    for name in ("d", "dmin"):
        assert np.array_equal(getattr(ours, name)[ours.finite], getattr(golden, name)[ours.finite])


@each(CATALOGUE)
def test_ranges_are_reached_and_never_left(format):
    groups, ranges = decode_groups(format, random_blocks(format)), format.ranges
    products = groups.sc[:, None] * groups.q
    found = [(groups.q, ranges.q), (groups.sc, ranges.sc), (groups.m, ranges.m)]
    for values, span in [*found, (products, ranges.sc_q)]:
        assert (values.min(), values.max()) == (span[0], span[-1])


def test_the_default_is_every_gguf_type_and_no_extra():
    assert len(CATALOGUE) == 25
    assert find_formats() == find_formats("ALL") == (*CATALOGUE, F16, BF16)


def test_names_come_in_any_case_and_order():
    found = find_formats("bise3, q6_k,f16,Q4_0,q4_0")
    assert [format.name for format in found] == ["Q4_0", "Q6_K", "F16", "BISE3"]


@pytest.mark.parametrize(
    ("names", "message"), [("Q4_9", "unknown format 'Q4_9'"), (",", "no format")]
)
def test_a_wrong_name_lists_the_right_ones(names, message):
    with pytest.raises(InputError, match=f"{message}.*Q4_0.*PALETTE"):
        find_formats(names)
