"""The precisions that `analyze` compares, each as the values that are left after a round trip."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial

import ml_dtypes
import numpy as np
from numpy.typing import DTypeLike

from quantloom.errors import choose
from quantloom.formats import Format
from quantloom_sim.quantize.activations import activation_type, rescale_activations
from quantloom_sim.quantize.encodings import Encoding, Values, encodings, gguf_encoding
from quantloom_sim.quantize.ggml import GGML_TYPES, ggml_encoding
from quantloom_sim.quantize.sparse import prune

SPARSE = "2:4"
_INT8_MAX = 127


@dataclass(frozen=True)
class Precision:
    """How rows of weights and input vectors are rounded. Rows are whole blocks of `block`."""

    name: str
    bits: float
    weights: Callable[[Values], Values]
    inputs: Callable[[Values], Values]
    block: int = 1


def _rounded(dtype: DTypeLike, values: Values) -> Values:
    return values.astype(dtype).astype(np.float64)


def _scaled(values: Values, steps: Values, rounding: Callable[[Values], Values]) -> Values:
    steps = np.where(steps > 0, steps, 1)
    return rounding(values / steps) * steps


def _fp8(dtype: DTypeLike, values: Values) -> Values:
    every_value = np.arange(256, dtype=np.uint8).view(dtype).astype(np.float64)
    steps = np.abs(values).max(axis=1, keepdims=True) / every_value[np.isfinite(every_value)].max()
    return _scaled(values, steps, partial(_rounded, dtype))


def _int8(values: Values) -> Values:
    return _scaled(values, np.abs(values).max(axis=1, keepdims=True) / _INT8_MAX, np.rint)


def _ternary(values: Values) -> Values:
    steps = np.abs(values).mean(axis=1, keepdims=True)
    return _scaled(values, steps, lambda scaled: np.rint(scaled).clip(-1, 1))


_fp16 = partial(_rounded, np.float16)
_bf16 = partial(_rounded, ml_dtypes.bfloat16)
_e4m3 = partial(_fp8, ml_dtypes.float8_e4m3fn)
_e5m2 = partial(_fp8, ml_dtypes.float8_e5m2)


def _sparse(values: Values) -> Values:
    return _fp16(prune(values, axis=1))


# The modes of the MAC array. A pruned pair is two FP16 values and two 2-bit positions.
MODES = (
    Precision("fp16", 16, _fp16, _fp16),
    Precision("bf16", 16, _bf16, _bf16),
    Precision("e4m3", 8, _e4m3, _e4m3),
    Precision("e5m2", 8, _e5m2, _e5m2),
    Precision("int8", 8, _int8, _int8),
    Precision("ternary", 2, _ternary, _int8),
    Precision(SPARSE, (2 * 16 + 2 * 2) / 4, _sparse, _fp16),
)


def _as_engine_input(encoding: Encoding, vectors: Values) -> Values:
    """The host moves a vector that is far from 1 by a power of two, and its results back."""
    moved, exponents = rescale_activations(vectors)
    return np.ldexp(encoding.round_trip(moved.astype(np.float64)), exponents[:, None])


def _stored(encoding: Encoding) -> Precision:
    # F32 matrices stay on the host, which leaves their inputs in float32.
    inputs = encoding if encoding.name == "F32" else gguf_encoding(activation_type(encoding.name))
    bits = 8 * encoding.bytes / encoding.weights
    block = int(np.lcm(encoding.weights, inputs.weights))
    round_inputs = partial(_as_engine_input, inputs)
    return Precision(encoding.name, bits, encoding.round_trip, round_inputs, block)


def find_precisions(names: Sequence[str], formats: Iterable[Format]) -> list[Precision]:
    """Return the precisions named, or else the array's modes and the types that `convert` writes.

    K- and I-types count only when they are named, since they need llama.cpp and are slow.
    """
    every = {each.name: each for each in [*MODES, *map(_stored, encodings(formats).values())]}
    usual = list(every)
    every |= {name: _stored(ggml_encoding(name)) for name in GGML_TYPES}
    # The mode bf16 and the type BF16 round alike, and differ only in their letters' case.
    chosen = [name if name in every else choose("precision", name, every) for name in names]
    return [every[name] for name in dict.fromkeys(chosen or usual)]
