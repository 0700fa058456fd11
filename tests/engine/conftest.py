import numpy as np
import pytest

from quantloom.formats import FloatFormat
from quantloom_sim.golden.weights import split_weights


def _random_floats(rng, format, shape, wild):
    if wild:
        return rng.integers(0, 256, (shape[0], 2 * shape[1]), np.uint8)
    values = (rng.normal(size=shape) * 2.0 ** rng.integers(-12, 8, shape)).astype(np.float32)
    if format.name == "F16":
        return values.astype(np.float16).view(np.uint8)
    return (values.view(np.uint32) >> 16).astype(np.uint16).view(np.uint8)


def _random_blocks(rng, name, size, count, wild):
    blocks = rng.integers(0, 256, (count, size), np.uint8)
    while not wild:
        tame = (np.abs(split_weights(name, blocks)[0]) < 2.0**28).all(axis=1)
        if tame.all():
            break
        blocks[~tame] = rng.integers(0, 256, ((~tame).sum(), size), np.uint8)
    return blocks


@pytest.fixture
def random_bytes():
    """Make random weights and inputs. Unless `wild`, no scale is NaN or near overflow."""
    rng = np.random.default_rng(7)

    def make(format, rows, columns, vectors=1, wild=False):
        if isinstance(format, FloatFormat):
            return tuple(_random_floats(rng, format, (n, columns), wild) for n in (rows, vectors))
        count = rows * columns // format.weights
        weights = _random_blocks(rng, format.name, format.bytes, count, wild)
        inputs = _random_blocks(rng, "Q8_0", 34, vectors * columns // 32, wild)
        return weights.reshape(rows, -1), inputs.reshape(vectors, -1)

    return make
