"""A `MemoryImage` as one array, for benches with a plain memory."""

import numpy as np


def whole(image, results=None):
    """Return the memory before a run, or as a run with these results leaves it."""
    tail = image.tail.copy()
    if results is not None:
        image.result_bytes(tail)[:] = results.view(np.uint8)
    return np.concatenate([image.head, image.weights.ravel(), tail])
