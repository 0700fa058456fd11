"""A palette as in texture compression: two end points, and indices of steps between them."""

import numpy as np
from numpy.typing import NDArray

from quantloom.formats.language import Block, Field, Table, Weight, block_format, f16

# In 64ths of the way from one end point to the other. Weights crowd the middle, so the steps do.
STEPS = Table([0, 7, 12, 17, 21, 24, 27, 30, 33, 36, 40, 43, 47, 52, 57, 64])
REFITS = 3

Floats = NDArray[np.float64]


def nearest_steps(weights: Floats, low: Floats, high: Floats) -> NDArray[np.intp]:
    """For each weight, the index of the step that comes closest."""
    steps = STEPS.rows[:, 0] / 64
    way = (weights - low) / np.where(high == low, 1, high - low)
    return np.searchsorted((steps[:-1] + steps[1:]) / 2, way)


def encode(floats: NDArray[np.float32]) -> NDArray[np.uint8]:
    """Start from each block's extremes, and move the end points to the least-squares fit."""
    weights = floats.astype(np.float64)
    mean = weights.mean(axis=1, keepdims=True)
    low, high = weights.min(axis=1, keepdims=True), weights.max(axis=1, keepdims=True)
    for _ in range(REFITS):
        way = STEPS.rows[nearest_steps(weights, low, high), 0] / 64
        middle = way.mean(axis=1, keepdims=True)
        spread = ((way - middle) ** 2).sum(axis=1, keepdims=True)
        span = ((way - middle) * weights).sum(axis=1, keepdims=True) / np.where(spread, spread, 1)
        low = mean - span * middle
        high = low + span

    scale = np.maximum(np.abs(low), np.abs(high)) / 127
    if scale.max(initial=0) > np.finfo(np.float16).max:
        raise ValueError(f"a weight of {np.abs(weights).max():g} needs a scale beyond FP16")
    d = scale.astype("<f2")
    unit = d.astype(np.float64)
    ends = np.clip(np.rint(np.hstack([low, high]) / np.where(unit, unit, np.inf)), -128, 127)
    indices = nearest_steps(weights, ends[:, :1] * unit, ends[:, 1:] * unit).astype(np.uint8)
    packed = indices[:, :32] | indices[:, 32:] << 4
    return np.hstack([d.view(np.uint8), ends.astype(np.int8).view(np.uint8), packed])


@block_format(
    code=66,
    weights=64,
    bytes=36,
    k=-6,
    fields={"d": Field(0, 2), "low": Field(2, 1), "high": Field(3, 1), "indices": Field(4, 32)},
    encoder=encode,
)
def palette(b: Block, i: int) -> Weight:
    """`d * (low + (high - low) * step / 64)`, with INT8 end points and 16 uneven steps."""
    low, high = b.low.signed(), b.high.signed()
    step = STEPS[b.indices.byte(i % 32).nibble(i // 32)]
    return Weight(d=f16(b.d), sc=high - low, q=step, dmin=-f16(b.d), m=low)
