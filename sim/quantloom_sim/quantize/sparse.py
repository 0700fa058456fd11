"""2:4 structured sparsity: pruning by magnitude, and packing for the array."""

from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from quantloom.errors import InputError
from quantloom.mac.config import GROUP, KEPT

Scalar = TypeVar("Scalar", bound=np.generic)


def prune(matrix: NDArray[Scalar], axis: int = 0) -> NDArray[Scalar]:
    """Keep the two largest magnitudes in each four along `axis`, and the earlier of equal ones.

    `axis` is K's: 0 for the B of `A @ B`, and 1 for the W of `X @ W.T`.
    """
    along_last = np.moveaxis(np.asarray(matrix), axis, -1)
    groups = _groups(along_last)
    pruned = np.zeros_like(groups)
    kept = _largest(groups)
    np.put_along_axis(pruned, kept, np.take_along_axis(groups, kept, -1), -1)
    whole = pruned.reshape(*along_last.shape[:-1], -1)[..., : along_last.shape[-1]]
    return np.ascontiguousarray(np.moveaxis(whole, -1, axis))


def require_sparse(b: NDArray[Scalar]) -> None:
    """Refuse a B of shape (K, N) that is not 2:4, naming the first place."""
    with np.errstate(invalid="ignore"):  # a signalling NaN counts like any other
        counts = np.count_nonzero(_groups(b.T), axis=-1).T
    if (counts > KEPT).any():
        group, column = np.argwhere(counts > KEPT)[0]
        rows = f"{group * GROUP}:{min((group + 1) * GROUP, len(b))}"
        raise InputError(
            f"B is not {KEPT}:{GROUP} sparse: B[{rows}, {column}] has {counts[group, column]} "
            f"non-zeros, and each {GROUP} along K may have {KEPT}; "
            "run it dense, or prune it with quantloom_sim.prune"
        )


def pack_sparse(b: NDArray[Scalar]) -> tuple[NDArray[Scalar], NDArray[np.uint8]]:
    """Return two values for each four rows of a 2:4 B, and their positions among those four."""
    require_sparse(b)
    groups = _groups(b.T)
    positions = _largest(groups)
    values = np.take_along_axis(groups, positions, -1)
    columns = b.shape[1]
    return values.reshape(columns, -1).T, positions.reshape(columns, -1).T.astype(np.uint8)


def _groups(matrix: NDArray[Scalar]) -> NDArray[Scalar]:
    """The last axis, padded with zeros and split into fours."""
    padding = [(0, 0)] * (matrix.ndim - 1) + [(0, -matrix.shape[-1] % GROUP)]
    return np.pad(matrix, padding).reshape(*matrix.shape[:-1], -1, GROUP)


def _largest(groups: NDArray[Scalar]) -> NDArray[np.intp]:
    """The places to keep, in rising order. NaN counts as largest, so it is never hidden."""
    sizes = np.abs(groups.astype(np.float64))
    sizes[np.isnan(sizes)] = np.inf
    return np.sort(np.argsort(-sizes, axis=-1, kind="stable")[..., :KEPT], axis=-1)
