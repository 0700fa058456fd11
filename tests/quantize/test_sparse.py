import numpy as np
import pytest

from quantloom.errors import InputError
from quantloom_sim.quantize.sparse import pack_sparse, prune


def test_pruning_keeps_the_two_largest_and_the_earlier_of_equals():
    rows = np.int8([[1, -128, 127, 3, 5, -6, 7], [2, 2, -2, 2, 0, 0, 1]])
    expected = np.int8([[0, -128, 127, 0, 0, -6, 7], [2, 2, 0, 0, 0, 0, 1]])
    np.testing.assert_array_equal(prune(rows, axis=1), expected, strict=True)
    np.testing.assert_array_equal(prune(rows.T), expected.T, strict=True)


def test_pruning_never_hides_nan():
    np.testing.assert_array_equal(prune(np.array([1, 2, 3, np.nan])), [0, 0, 3, np.nan])


def test_packing_loses_nothing():
    rng = np.random.default_rng(0)
    b = prune(rng.integers(-1, 2, (22, 30)))
    values, positions = pack_sparse(b)
    rebuilt = np.zeros((24, 30), int)
    np.put_along_axis(rebuilt, positions + np.arange(12)[:, None] // 2 * 4, values, axis=0)
    np.testing.assert_array_equal(rebuilt[:22], b)
    assert (positions[::2] < positions[1::2]).all()


def test_a_dense_group_is_refused_with_its_place():
    b = np.zeros((7, 3))
    b[4:, 2] = 1
    with pytest.raises(InputError, match=r"B\[4:7, 2\] has 3 non-zeros"):
        pack_sparse(b)
