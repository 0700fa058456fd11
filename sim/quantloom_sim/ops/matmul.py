"""`Y = X @ W.T` on the simulated engine, checked against the golden model."""

from collections.abc import Callable
from dataclasses import astuple, dataclass, replace

import numpy as np
from numpy.typing import ArrayLike, NDArray

from quantloom.core import CoreConfig
from quantloom.engine import EngineConfig, predict_cycles, roofline_cycles
from quantloom.tools.progress import progress
from quantloom_sim.device.engine import FilePlace, SimulatedEngine
from quantloom_sim.device.engine_job import Counters, EngineReply, MemoryImage
from quantloom_sim.gguf.format_lookup import format_of
from quantloom_sim.gguf.inspection import bus_share
from quantloom_sim.gguf.matrix import PackedMatrix
from quantloom_sim.golden.exact import Flags, flag_names
from quantloom_sim.harness.compare import Comparison, Mismatch, compare
from quantloom_sim.harness.simulation import Simulation
from quantloom_sim.ops.matmul_operands import Operands, fit_operands, require_shape
from quantloom_sim.quantize.activations import input_vectors


@dataclass(frozen=True, eq=False)
class MatmulResult:
    """A product as the RTL computed it."""

    values: NDArray[np.float32]
    """(rows) for an input of (K), and (N, rows) for one of (N, K)."""
    mismatches: int
    first_mismatch: Mismatch | None
    """Its place is (vector, row)."""
    flags: list[str]
    cycles: int
    """From the first start to the last interrupt; on a board, the sum of its counters."""
    roofline_cycles: int
    counters: Counters
    bus_share: float = 0.0
    """The weights' bytes, once for each pass, over all that the bus could carry in `cycles`."""


def matmul(
    matrix: PackedMatrix,
    x: ArrayLike,
    config: CoreConfig | None = None,
    simulation: Simulation | None = None,
    *,
    latency: int | None = None,
    show_progress: bool = True,
) -> MatmulResult:
    """Multiply `x` by the matrix's bytes as they are stored, in the engine's exported Verilog.

    The engine is `config`: by default the `small` preset, with a buffer that holds the rows.
    `latency` is that of the native simulator's memory, in cycles.
    """
    core = config or holding(CoreConfig(), matrix)
    with SimulatedEngine(EngineConfig(core), simulation or Simulation(), latency) as engine:
        return matmul_on(engine, matrix, x, show_progress=show_progress)


def matmul_on(
    engine: SimulatedEngine,
    matrix: PackedMatrix,
    x: ArrayLike,
    stored: FilePlace | None = None,
    *,
    show_progress: bool = False,
) -> MatmulResult:
    """The same on an engine that stays open. `stored` says where a file holds the matrix."""
    core = engine.config.core
    format = format_of(matrix, core.formats)

    def run(part: PackedMatrix, vectors: NDArray[np.floating]) -> MatmulResult:
        require_shape(core, format, part)
        operands = fit_operands(format, part, vectors)
        cycles = predict_cycles(core, format, part.rows, part.columns, len(vectors))
        image = MemoryImage.of(format, operands.weights, operands.inputs, core.bus_bytes)
        place = stored if operands.weights is matrix.data else None  # No file has rescaled rows.
        with progress("Simulating", cycles, "cycles", show_progress) as bar:
            values, reply = engine.run(image, place, bar.update)
        return checked_result(part, operands, core, values, reply)

    return in_parts(core, matrix, x, run)


def holding(config: CoreConfig, matrix: PackedMatrix) -> CoreConfig:
    """Return that core with a buffer that holds the matrix's rows."""
    longest = max(part.matrix.columns for part in matrix.aligned_parts())
    return config.holding(format_of(matrix, config.formats), longest)


def in_parts(
    core: CoreConfig,
    matrix: PackedMatrix,
    x: ArrayLike,
    run: Callable[[PackedMatrix, NDArray[np.floating]], MatmulResult],
) -> MatmulResult:
    """Have `run` multiply vectors by rows of whole blocks, and join its results."""
    rows, columns = matrix.true_shape
    vectors = input_vectors(x, columns)
    values, results, first = np.empty((len(vectors), rows), np.float32), [], None
    for part in matrix.aligned_parts():
        results.append(result := run(part.matrix, part.inputs(vectors)))
        values[:, part.rows] = result.values
        if not first and (found := result.first_mismatch):
            first = replace(found, place=(found.place[0], range(rows)[part.rows][found.place[1]]))
    cycles = sum(each.cycles for each in results)
    return MatmulResult(
        values=values[0] if np.ndim(x) == 1 else values,
        mismatches=sum(each.mismatches for each in results),
        first_mismatch=first,
        flags=list(dict.fromkeys(flag for each in results for flag in each.flags)),
        cycles=cycles,
        roofline_cycles=sum(each.roofline_cycles for each in results),
        counters=Counters(*map(sum, zip(*(astuple(r.counters) for r in results), strict=True))),
        bus_share=bus_share(core, matrix.data.size, cycles, len(vectors)),
    )


def checked_result(
    matrix: PackedMatrix,
    operands: Operands,
    config: CoreConfig,
    values: NDArray[np.float32],
    reply: EngineReply,
) -> MatmulResult:
    """Compare an engine's `values` [vectors, rows] with the golden model's, and then scale them."""
    comparison = _compare(values, reply.flags, operands.expected, operands.expected_flags)
    shape = matrix.rows, matrix.columns, len(values)
    return MatmulResult(
        values=operands.results(values),
        mismatches=comparison.mismatches,
        first_mismatch=comparison.first,
        flags=flag_names(reply.flags),
        cycles=reply.cycles,
        roofline_cycles=roofline_cycles(config, operands.format, *shape),
        counters=reply.counters,
    )


def _compare(
    values: NDArray[np.float32], flags: int, expected: NDArray[np.float32], expected_flags: Flags
) -> Comparison:
    """The engine reports only the OR of its flags, so a wrong one counts as one mismatch."""
    comparison = compare(values, expected)
    all_expected = int(np.bitwise_or.reduce(expected_flags, axis=None))
    if comparison.mismatches or flags == all_expected:
        return comparison
    missed = expected_flags & np.uint8(all_expected & ~flags)
    place = tuple(int(index) for index in np.unravel_index(missed.argmax(), missed.shape))
    return Comparison(1, Mismatch(place, f"flags 0x{flags:X}", f"flags 0x{all_expected:X}"))
