"""A matrix product as beats of the array's streams, and its results back as a matrix."""

from collections.abc import Mapping

import numpy as np

from quantloom.mac import MacConfig
from quantloom.mac.config import GROUP, KEPT, TABLE_ACTIVATIONS
from quantloom.mac.ports import setting_fields
from quantloom_sim.golden.gemm import FLOAT_DTYPES
from quantloom_sim.ops.gemm_problem import Array, GemmProblem
from quantloom_sim.quantize.sparse import pack_sparse


class Tiling:
    """Cuts D into tiles of the array's rows and columns, numbered row by row, padded with zeros."""

    def __init__(self, problem: GemmProblem, config: MacConfig) -> None:
        self._problem, self._config = problem, config
        a, b, positions = _operands(problem, config)
        self._a = _tiles(_bits(a), config.rows, config.a_lanes)
        self._b = _tiles(_bits(b).T, config.cols, config.lanes)
        self._positions = _tiles(positions.T, config.cols, config.lanes)
        self.tiles = len(self._a) * len(self._b)
        self.steps = self._b.shape[1]
        """The input beats of a tile."""

        self._c = None
        if config.addend:
            c = np.zeros((len(a), b.shape[1]), np.int32) if problem.c is None else problem.c
            self._c = _tiles(_bits(c), config.rows, config.cols)
        ones = np.ones(b.shape[1], np.float32)
        self._scales = {
            name: _tiles(_bits(problem.scales.get(name, ones))[None], 1, config.cols)[0, :, 0]
            for name in config.scales
        }

    def beats(self, tiles: range) -> dict[str, Array]:
        """The fields of stream `i` for those tiles."""
        problem, config = self._problem, self._config
        row, column = np.divmod(np.repeat(tiles, self.steps), len(self._b))
        step = np.tile(np.arange(self.steps), len(tiles))
        fields = {"a": self._a[row, step], "b": self._b[column, step], "last": step == step[-1]}
        if config.sparse:
            fields["position"] = self._positions[column, step]
        if self._c is not None:
            fields["c"] = self._c[row, column]
        for name, factors in self._scales.items():
            fields[name] = factors[column]
        for name in setting_fields(config):
            fields[name] = np.full(
                len(step), config.choices[name][getattr(problem, name)], np.uint8
            )
        return fields

    def results(self, beats: Mapping[str, Array]) -> tuple[Array, Array]:
        """D's values and flags, as rows and columns, from stream `o`'s fields for all tiles."""
        words, flags = self._matrix(beats["value"]), self._matrix(beats["flags"])
        dtype = _result_dtype(self._problem)
        return words.astype(f"u{dtype.itemsize}").view(dtype), flags

    def _matrix(self, field: Array) -> Array:
        config, problem = self._config, self._problem
        tiles = field.reshape(len(self._a), len(self._b), config.rows, config.cols)
        whole = tiles.swapaxes(1, 2).reshape(len(self._a) * config.rows, -1)
        return np.ascontiguousarray(whole[: len(problem.a), : problem.b.shape[1]])


def _operands(problem: GemmProblem, config: MacConfig) -> tuple[Array, Array, Array]:
    """A, B and B's positions, as they are sent."""
    a, b = problem.a, problem.b
    if problem.sparse:
        return a, *pack_sparse(b)
    positions = np.broadcast_to((np.arange(len(b)) % KEPT).astype(np.uint8)[:, None], b.shape)
    if not config.sparse:
        return a, b, positions
    # A sparse array takes a dense product in the first two places of each four.
    group, place = np.divmod(np.arange(len(b)), KEPT)
    spread = np.zeros((len(a), (group[-1] + 1) * GROUP), a.dtype)
    spread[:, group * GROUP + place] = a
    return spread, b, positions


def _bits(values: Array) -> Array:
    """Floats as their bit patterns. Integers keep their sign, so that trits fit two bits."""
    return values if values.dtype.kind == "i" else values.view(f"u{values.itemsize}")


def _tiles(matrix: Array, height: int, width: int) -> Array:
    """Indexed [tile row, tile column, row, column]."""
    padded = np.pad(matrix, [(0, -len(matrix) % height), (0, -matrix.shape[1] % width)])
    return padded.reshape(len(padded) // height, height, -1, width).swapaxes(1, 2)


def _result_dtype(problem: GemmProblem) -> np.dtype[np.generic]:
    if problem.output != "wide":
        return np.dtype({"fp16": np.float16, "int8": np.int8}[problem.output])
    is_real = problem.mode in FLOAT_DTYPES or problem.activation in TABLE_ACTIVATIONS
    return np.dtype(np.float32 if is_real else np.int32)
