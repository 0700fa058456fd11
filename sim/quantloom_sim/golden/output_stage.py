"""What the array's output stage does to a result: scales, an activation and a conversion."""

from statistics import NormalDist

import numpy as np
from numpy.typing import ArrayLike, NDArray

from quantloom_sim.golden.exact import INVALID, OVERFLOW, QUIET_NAN, Flags

_KNOTS_A_UNIT = 32
_STEPS_A_SEGMENT = 4096
_GATE_ONE = 2**20
_DISTANCES = np.arange(16 * _KNOTS_A_UNIT + 1) / _KNOTS_A_UNIT
_TABLES = {
    "gelu": np.rint([NormalDist().cdf(-distance) * _GATE_ONE for distance in _DISTANCES]),
    "silu": np.rint((1 - np.tanh(_DISTANCES / 2)) / 2 * _GATE_ONE),
}


def output_stage(
    sums: NDArray[np.generic],
    flags: Flags,
    activation: str = "none",
    output: str = "wide",
    scale: ArrayLike = 1,
    sum_scale: ArrayLike = 1,
) -> tuple[NDArray[np.generic], Flags]:
    """Finish float32 or int32 `sums`. The scales hold one factor for each column."""
    is_integer = sums.dtype == np.int32
    if is_integer and output == "wide" and activation not in _TABLES:
        return (np.maximum(sums, 0) if activation == "relu" else sums), flags

    values = sums.astype(np.float32)
    if is_integer:
        values, flags = _multiply(values, sum_scale, flags)
    if activation == "relu":
        values = np.where(np.signbit(values), np.float32(0), values)
    elif activation in _TABLES:
        factor = gate(activation, values)
        values, flags = _multiply(np.where(factor == 0, np.float32(0), values), factor, flags)

    if output == "fp16":
        with np.errstate(over="ignore"):
            halves = values.astype(np.float16)
        return halves, _raised(flags, OVERFLOW, np.isinf(halves))
    if output == "int8":
        values, flags = _multiply(values, scale, flags)
        whole = np.where(np.isnan(values), 0, np.rint(values))
        clipped = whole.clip(np.iinfo(np.int8).min, np.iinfo(np.int8).max)
        return clipped.astype(np.int8), _raised(flags, OVERFLOW, clipped != whole)
    return values, flags


def gate(activation: str, x: NDArray[np.float32]) -> NDArray[np.float32]:
    """The factor by which `gelu` or `silu` multiplies `x`: straight lines between knots."""
    table = _TABLES[activation]
    distance = np.abs(x.astype(np.float64))
    near = distance < _DISTANCES[-1]
    steps = np.floor(np.where(near, distance, 0) * _KNOTS_A_UNIT * _STEPS_A_SEGMENT)
    segment, offset = np.divmod(steps.astype(np.int64), _STEPS_A_SEGMENT)
    fall = (table[segment] - table[segment + 1]) * offset // _STEPS_A_SEGMENT
    tail = np.where(near, table[segment] - fall, 0) / _GATE_ONE
    return np.where(np.signbit(x), tail, 1 - tail).astype(np.float32)


def _multiply(
    values: NDArray[np.float32], factor: ArrayLike, flags: Flags
) -> tuple[NDArray[np.float32], Flags]:
    """A float32 product, with subnormal factors and products taken as zero."""
    with np.errstate(over="ignore", invalid="ignore"):
        exact = _flushed(values) * _flushed(np.asarray(factor, np.float32))
        product = np.where(np.isnan(exact), QUIET_NAN, _flushed(exact).astype(np.float32))
    flags = _raised(flags, OVERFLOW, np.isinf(product))
    return product, _raised(flags, INVALID, np.isnan(product))


def _flushed(values: NDArray[np.floating]) -> NDArray[np.float64]:
    wide = values.astype(np.float64)
    return np.where(np.abs(wide) < np.finfo(np.float32).smallest_normal, wide * 0, wide)


def _raised(flags: Flags, bit: int, where: NDArray[np.bool_]) -> Flags:
    return np.where(where, flags | bit, flags).astype(np.uint8)
