"""Single weights of a matrix through the simulated gather unit, checked against their reference."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from quantloom.errors import InputError, require_range
from quantloom.formats import BF16, F16, BlockFormat
from quantloom.formats.software import as_blocks
from quantloom.gather import Gather, GatherConfig
from quantloom_sim.gguf.format_lookup import format_of
from quantloom_sim.gguf.matrix import PackedMatrix
from quantloom_sim.gguf.reference_weights import Source, reference_source, reference_weights
from quantloom_sim.golden.exact import INVALID, OVERFLOW, flag_names
from quantloom_sim.golden.gather import rounded
from quantloom_sim.harness.compare import Mismatch, compare
from quantloom_sim.harness.simulation import Simulation
from quantloom_sim.harness.stream_job import WordMemory
from quantloom_sim.harness.streams import StreamRun, run_streams

MAX_REQUESTS = 1 << 24
MAX_LATENCY = 10_000
DEFAULT_LATENCY = 4
_BLOCKS_AT_ONCE = 1 << 12


@dataclass(frozen=True, eq=False)
class GatherResult:
    """The weights that the RTL answered with, and how they compare with `checked_against`."""

    values: NDArray[np.float32]
    mismatches: int
    first_mismatch: Mismatch | None
    checked_against: Source
    flags: list[str]
    cycles: int
    words_read: int


def gather_weights(
    matrix: PackedMatrix,
    at: ArrayLike,
    config: GatherConfig | None = None,
    simulation: Simulation | None = None,
    *,
    latency: int = DEFAULT_LATENCY,
) -> GatherResult:
    """Read the weights at (N, 2) rows and columns in RTL. Any `scale` multiplies the answers."""
    config = config or GatherConfig()
    require_range("latency", latency, 1, MAX_LATENCY)
    if matrix.type in (F16.name, BF16.name, "F32"):
        raise InputError(f"tensor {matrix.name!r} is {matrix.type}, which has no blocks to read")
    format = format_of(matrix, config.formats)
    assert isinstance(format, BlockFormat)
    _check_sizes(matrix, config)
    (row, column), columns = _places(at, matrix.true_shape), matrix.true_shape[1]

    asked = {"format": format.code, "base": 0, "row_length": columns, "row": row, "column": column}
    run = run_gather(Gather(config), asked, matrix.data.tobytes(), simulation, latency)
    got = answers(config, run)
    found = compare(got, expected_weights(config, format, matrix.data, row * columns + column))
    with np.errstate(over="ignore"):
        values = got.astype(np.float32) * np.float32(1 if matrix.scale is None else matrix.scale)
    flags = INVALID * bool(np.isnan(values).any()) | OVERFLOW * bool(np.isinf(values).any())
    first = found.first and replace(
        found.first, place=(int(row[found.first.place]), int(column[found.first.place]))
    )
    checked = found.mismatches, first, reference_source(format), flag_names(flags)
    return GatherResult(values, *checked, run.cycles, len(run.times["address"]))


def run_gather(
    unit: Gather,
    requests: Mapping[str, ArrayLike],
    memory: bytes,
    simulation: Simulation | None = None,
    latency: int = DEFAULT_LATENCY,
) -> StreamRun:
    """Send the requests, by field, to a unit whose memory holds those bytes from address 0."""
    count = max(np.size(values) for values in requests.values())
    words = WordMemory("address", "word", memory, latency, count * unit.config.slot_count)
    inputs, outputs = {"request": requests}, {"o": count}
    return run_streams(unit, inputs, outputs, simulation or Simulation(), memory=words)


def answers(config: GatherConfig, run: StreamRun) -> NDArray[Any]:
    """Return a run's answers as floats."""
    size = config.answer_layout.size // 8
    return run.outputs["o"]["value"].astype(f"u{size}").view(f"f{size}")


def expected_weights(
    config: GatherConfig, format: BlockFormat, data: NDArray[np.uint8], numbers: NDArray[np.int64]
) -> NDArray[Any]:
    """Return the golden answers for the weights with those numbers, counted through `data`."""
    blocks, parts = as_blocks(format, data), []
    for start in range(0, len(numbers), _BLOCKS_AT_ONCE):
        block, index = np.divmod(numbers[start : start + _BLOCKS_AT_ONCE], format.weights)
        scaled, offset = reference_weights(format, blocks[block])
        own = np.arange(len(block)), index
        dtype = f"f{config.answer_layout.size // 8}"
        parts.append(rounded(scaled[own], None if offset is None else offset[own], dtype))
    return np.concatenate(parts)


def _check_sizes(matrix: PackedMatrix, config: GatherConfig) -> None:
    rows, columns = matrix.true_shape
    needs = {"addr_bits": matrix.data.size - 1, "row_bits": rows - 1, "column_bits": columns}
    for name, largest in needs.items():
        if largest.bit_length() > getattr(config, name):
            flag = f"--{name.replace('_', '-')} {largest.bit_length()}"
            raise InputError(f"tensor {matrix.name!r} is too large for this unit; give {flag}")


def _places(at: ArrayLike, shape: tuple[int, int]) -> NDArray[np.int64]:
    index = np.asarray(at)
    if index.dtype.kind not in "iu" or index.shape[1:] != (2,):
        raise InputError(
            "the index must be integers of shape (N, 2), rows and columns, "
            f"not {index.dtype} of shape {index.shape}"
        )
    require_range("the number of indices", len(index), 1, MAX_REQUESTS)
    outside = ((index < 0) | (index >= np.array(shape))).any(axis=1)
    if outside.any():
        place = int(outside.argmax())
        raise InputError(
            f"index {place:,} is row {index[place, 0]}, column {index[place, 1]}, which is outside "
            f"the tensor's {shape[0]:,} x {shape[1]:,}"
        )
    return index.astype(np.int64).T
