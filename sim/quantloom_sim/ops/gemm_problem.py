"""A matrix product as the user states it, checked and brought to its mode's types."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from quantloom.arith.term import MAX_PRODUCTS
from quantloom.errors import InputError, choose
from quantloom.mac import ACTIVATIONS, MODES, OUTPUTS, MacConfig
from quantloom.mac.config import TABLE_ACTIVATIONS
from quantloom_sim.golden.exact import Flags
from quantloom_sim.golden.gemm import FLOAT_DTYPES, float_gemm, integer_gemm
from quantloom_sim.golden.output_stage import output_stage
from quantloom_sim.ops.gemm_scaling import Shifts, fit_operands, round_operands, rounded
from quantloom_sim.ops.magnitudes import unscaled
from quantloom_sim.quantize.sparse import require_sparse

Array = NDArray[Any]


@dataclass(frozen=True)
class GemmProblem:
    """`D = A @ B + C` and what the output stage makes of it. Make one with `state_problem`."""

    a: Array
    b: Array
    c: Array | None
    """Broadcast to D's rows and columns."""
    mode: str
    sparse: bool
    activation: str
    output: str
    scales: Mapping[str, NDArray[np.float32]]
    """Those that were given, by port name, with one factor for each column."""
    shape: tuple[int, ...]
    """D's shape. As in numpy, a vector for A or B takes one dimension away."""
    shifts: Shifts | None = None
    """How `a`, `b` and `c` were scaled, if they were."""

    @property
    def needs_true_sums(self) -> bool:
        """Whether the output stage must wait until the host has undone the scaling."""
        stage_cares = self.activation in TABLE_ACTIVATIONS or self.output != "wide"
        return self.shifts is not None and stage_cares

    def config(self, **options: Any) -> MacConfig:
        """An array that has just what this problem needs, unless `options` say otherwise."""
        needs: dict[str, Any] = {
            "modes": (self.mode,),
            "addend": self.c is not None or self.needs_true_sums,
            "sparse": self.sparse,
            "activations": (self.activation,),
            "outputs": (self.output,),
        }
        return MacConfig(**(needs | options))

    def require_support(self, config: MacConfig) -> None:
        """Refuse an array that was generated without something that this problem needs."""
        for setting, codes in config.choices.items():
            if (name := getattr(self, setting)) not in codes:
                raise InputError(
                    f"{setting} {name} was not generated: the array has {', '.join(codes)}; "
                    f"add it to the array's {setting}s"
                )
        if self.c is not None and not config.addend:
            raise InputError("C needs an array generated with an addend")
        if self.needs_true_sums and not config.addend:
            raise InputError(
                f"these operands must be scaled to fit {self.mode}, and then only an array with"
                " an addend can pass their sums through its output stage"
            )
        if self.sparse and not config.sparse:
            raise InputError("a sparse product needs an array generated as sparse")

    def expected(self) -> tuple[Array, Flags]:
        """The golden model's results and flags, as rows and columns."""
        product = float_gemm if self.mode in FLOAT_DTYPES else integer_gemm
        sums, flags = product(self.a, self.b, self.c)
        return output_stage(sums, flags, self.activation, self.output, **self.scales)

    def row(self, index: int) -> "GemmProblem":
        """The problem of one row of D."""
        rows = slice(index, index + 1)
        c = None if self.c is None else self.c[rows]
        return replace(self, a=self.a[rows], c=c, shape=(1, self.b.shape[1]), shifts=None)


@np.errstate(invalid="ignore")  # A signalling NaN is a NaN like any other.
def state_problem(
    a: ArrayLike,
    b: ArrayLike,
    mode: str,
    *,
    add: ArrayLike | None = None,
    sparse: bool = False,
    activation: str = "none",
    output: str = "wide",
    scale: ArrayLike | None = None,
    sum_scale: ArrayLike | None = None,
    rescale: bool = True,
) -> GemmProblem:
    """Check the arguments of `gemm`, and bring its operands to their types.

    Without `rescale` they are only rounded, and meet the hardware's limits as on its ports.
    """
    mode = choose("mode", mode, MODES)
    left, right = _numbers("A", a), _numbers("B", b)
    shape = _result_shape(left, right)
    if sparse:
        require_sparse(right.reshape(len(right), -1))
    if mode in FLOAT_DTYPES:
        for name, array in (("A", left), ("B", right)):
            lost = np.isinf(array) & np.isnan(rounded(array, FLOAT_DTYPES[mode]))
            _refuse(name, array, lost, f"and {mode} has no infinity")
    else:
        left = _whole("A", left, np.int8, f"{mode} mode")
        right = _whole("B", right, np.int8, f"{mode} mode", trits=mode == "ternary")
    left, right = np.atleast_2d(left), right.reshape(len(right), -1)

    c = None
    if add is not None:
        c = _numbers("C", add)
        _require_broadcast("C", c, shape, "the result's shape")
        c = _within_fp32("C", c) if mode in FLOAT_DTYPES else _whole("C", c, np.int32, "INT32")
        c = np.broadcast_to(c, shape).reshape(len(left), -1)

    shifts = None
    if mode in FLOAT_DTYPES:
        fit = fit_operands if rescale else round_operands
        left, right = left.astype(np.float64), right.astype(np.float64)
        left, right, c, shifts = fit(left, right, c, mode)

    scales = {
        name: _scale(name, given, right.shape[1])
        for name, given in (("scale", scale), ("sum_scale", sum_scale))
        if given is not None
    }
    activation = choose("activation", activation, ACTIVATIONS)
    output = choose("output", output, OUTPUTS)
    problem = GemmProblem(left, right, c, mode, sparse, activation, output, scales, shape, shifts)
    for name in scales:
        if name not in problem.config().scales:
            raise InputError(f"{name} would have no effect: it applies to {_SCALE_USES[name]}")
    if rescale and "sum_scale" in scales and output == "wide":
        _require_scaled_sums_to_fit(problem)
    return problem


def _require_scaled_sums_to_fit(problem: GemmProblem) -> None:
    """The output stage would make them infinite."""
    sums = integer_gemm(problem.a, problem.b, problem.c)[0].astype(np.float32)
    unscaled(sums * problem.scales["sum_scale"].astype(np.float64), np.zeros(1, np.int32))


_SCALE_USES = {
    "scale": "int8 output",
    "sum_scale": "int8 and ternary sums on their way to gelu, silu or fp16 output",
}


def _numbers(name: str, values: ArrayLike) -> Array:
    try:
        array = np.asarray(values)
    except ValueError as error:
        raise InputError(f"{name} is no array of numbers: {error}") from None
    if array.dtype in FLOAT_DTYPES.values():
        return array.astype(np.float32)
    if array.dtype.kind not in "biuf":
        raise InputError(f"{name} must hold real numbers, not {array.dtype}")
    return array


def _result_shape(a: Array, b: Array) -> tuple[int, ...]:
    for name, array, wanted in (("A", a, "(M, K)"), ("B", b, "(K, N)")):
        if array.ndim not in (1, 2) or not array.size:
            raise InputError(
                f"{name} has shape {array.shape}; it must be {wanted} or (K,), and not empty"
            )
    if a.shape[-1] != len(b):
        raise InputError(
            f"A has shape {a.shape} and B {b.shape}; A's columns must be as many as B's rows"
        )
    if len(b) > MAX_PRODUCTS:
        raise InputError(f"K is {len(b):,}, and a sum has at most {MAX_PRODUCTS:,} products")
    return (*a.shape[:-1], *b.shape[1:])


def _require_broadcast(name: str, array: Array, shape: tuple[int, ...], what: str) -> None:
    try:
        np.broadcast_to(array, shape)
    except ValueError:
        raise InputError(
            f"{name} has shape {array.shape}, which does not broadcast to {what}, {shape}"
        ) from None


def _refuse(name: str, array: Array, bad: NDArray[np.bool_], reason: str) -> None:
    if bad.any():
        place = tuple(int(index) for index in np.argwhere(bad)[0])
        others = f" (the first of {bad.sum():,})" if bad.sum() > 1 else ""
        raise InputError(f"{name}{list(place) or ''} is {array[place]!s}{others}, {reason}")


def _within_fp32(name: str, array: Array) -> Array:
    too_large = np.isfinite(array) & ~np.isfinite(rounded(array, np.dtype(np.float32)))
    _refuse(name, array, too_large, "too large for FP32, which ends at 3.4e38")
    return array.astype(np.float64)


def _whole(
    name: str, array: Array, dtype: type[np.signedinteger], user: str, trits: bool = False
) -> Array:
    low, high = (-1, 1) if trits else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    wide = array.astype(np.result_type(array, np.float64))
    fits = (wide >= low) & (wide <= high) & (wide == np.rint(wide))
    _refuse(name, array, ~fits, f"but {user} takes whole numbers from {low:,} to {high:,}")
    return array.astype(dtype)


def _scale(name: str, given: ArrayLike, columns: int) -> NDArray[np.float32]:
    array = _numbers(name, given)
    _require_broadcast(name, array, (1, columns), "one for each column")
    factors = _within_fp32(name, array).astype(np.float32)
    _refuse(name, array, ~np.isfinite(factors), "but a scale must be finite")
    tiny = (array != 0) & (np.abs(factors) < np.finfo(np.float32).smallest_normal)
    _refuse(name, array, tiny, "which is below FP32's normal range and would count as zero")
    return np.broadcast_to(factors, (1, columns)).ravel()
