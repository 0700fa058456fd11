"""A matrix product laid out in the memory of a simulated engine."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from quantloom.bus.registers import WORD_BITS
from quantloom.bus.writer import RESULT_BYTES
from quantloom.core.config import MAX_ROWS
from quantloom.errors import CheckFailed
from quantloom.formats import Format

Bytes = NDArray[np.uint8]

COUNTERS = ("WORKING", "READ_WAIT", "WRITE_WAIT")
"""The registers behind `Counters`."""

_GUARD_BYTES = 64
_GUARD = 0xFD
"""What surrounds every buffer. Read as a float or as a scale, it is NaN."""


@dataclass(frozen=True)
class EngineJob:
    """The fields of the C driver's `ql_engine_job`, in its order."""

    format: int
    rows: int
    columns: int
    vectors: int
    weights: int
    inputs: int
    results: int
    input_stride: int
    result_stride: int

    def register_values(self) -> dict[str, int]:
        """Return what to write to the job registers, by name."""
        values: dict[str, int] = {}
        for field, value in asdict(self).items():
            if (name := field.upper()) in ("WEIGHTS", "INPUTS", "RESULTS"):
                high, low = divmod(value, 1 << WORD_BITS)
                values |= {f"{name}_LOW": low, f"{name}_HIGH": high}
            else:
                values[name] = value
        return values


@dataclass(frozen=True)
class Counters:
    """Where the engine says that its jobs' cycles went."""

    working: int
    read_wait: int
    write_wait: int


@dataclass(frozen=True)
class EngineReply:
    """What a bench saw of one product."""

    cycles: int
    """From the first start to the last interrupt."""
    flags: int
    counters: Counters


@dataclass(frozen=True, eq=False)
class MemoryImage:
    """A job, and the memory from `base` on that holds its buffers between guard bytes."""

    job: EngineJob
    bus_bytes: int
    base: int
    head: Bytes
    """The guard bytes before the weights."""
    weights: Bytes
    tail: Bytes
    """All that follows the weights."""

    @classmethod
    def of(
        cls,
        format: Format,
        weights: Bytes,
        inputs: Bytes,
        bus_bytes: int,
        *,
        base: int = 0,
        offset: int = 0,
    ) -> "MemoryImage":
        """Lay out `weights` [rows, bytes], `offset` bytes off the bus, and `inputs` [N, bytes]."""

        def padded(size: int) -> int:
            return size + -size % bus_bytes + _GUARD_BYTES

        (rows, row_bytes), (vectors, input_bytes) = weights.shape, inputs.shape
        input_stride, result_stride = padded(input_bytes), padded(RESULT_BYTES * rows)
        weights_at = _GUARD_BYTES + offset
        inputs_at = padded(weights_at + weights.size)
        results_at = inputs_at + vectors * input_stride
        tail_at = weights_at + weights.size
        tail = np.full(results_at + vectors * result_stride - tail_at, _GUARD, np.uint8)
        by_vector = tail[inputs_at - tail_at : results_at - tail_at].reshape(vectors, -1)
        by_vector[:, :input_bytes] = inputs
        columns = row_bytes // format.bytes * format.weights
        places = base + weights_at, base + inputs_at, base + results_at
        job = EngineJob(format.code, rows, columns, vectors, *places, input_stride, result_stride)
        return cls(job, bus_bytes, base, np.full(weights_at, _GUARD, np.uint8), weights, tail)

    @property
    def row_bytes(self) -> int:
        return int(self.weights.shape[1])

    @property
    def tail_at(self) -> int:
        return self.job.weights + self.weights.size

    @property
    def size(self) -> int:
        return self.head.size + self.weights.size + self.tail.size

    def parts(self, most_vectors: int) -> Iterator[EngineJob]:
        """Split the job as the C driver does, into those that an engine takes, each in place."""
        job = self.job
        # A part's results must end on a word of the bus, unless it is the last.
        step = MAX_ROWS - MAX_ROWS % (self.bus_bytes // RESULT_BYTES)
        starts = range(0, max(job.rows - MAX_ROWS, 0) + step, step)
        for vector in range(0, job.vectors, most_vectors):
            for row, end in pairwise([*starts, job.rows]):
                yield replace(
                    job,
                    rows=end - row,
                    vectors=min(most_vectors, job.vectors - vector),
                    weights=job.weights + row * self.row_bytes,
                    inputs=job.inputs + vector * job.input_stride,
                    results=job.results + vector * job.result_stride + RESULT_BYTES * row,
                )

    def results(self, tail: Bytes) -> NDArray[np.float32]:
        """Return the results [vectors, rows] in the `tail` after a run, which changed no more."""
        changed = tail != self.tail
        self.result_bytes(changed)[:] = False
        if changed.any():
            address = self.tail_at + int(changed.argmax())
            raise CheckFailed(f"the engine wrote outside its results, at 0x{address:X}")
        return self.result_bytes(tail).copy().view(np.float32)

    def result_bytes(self, tail: NDArray[Any]) -> NDArray[Any]:
        """Return the view [vectors, bytes] of the results' places in a tail."""
        by_vector = tail[self.job.results - self.tail_at :].reshape(self.job.vectors, -1)
        return by_vector[:, : RESULT_BYTES * self.job.rows]
