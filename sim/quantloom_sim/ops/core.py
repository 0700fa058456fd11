"""Matrix products on the bare core, through its streams."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from quantloom.core import Core, CoreConfig
from quantloom.errors import CheckFailed
from quantloom.formats import Format
from quantloom_sim.device.engine_job import Bytes
from quantloom_sim.harness.packing import bus_words
from quantloom_sim.harness.simulation import Simulation
from quantloom_sim.harness.streams import run_streams


@dataclass(frozen=True, eq=False)
class CoreJob:
    """One pass over a matrix."""

    format: Format
    weights: Bytes
    """[rows, row bytes], as stored."""
    inputs: Bytes
    """[vectors, bytes], from `prepare_activations`."""
    offset: int = 0
    """Where the weights start in their first word."""
    reuse: bool = False
    """The inputs are in the buffer already, and are not sent."""

    @property
    def columns(self) -> int:
        return int(self.weights.shape[1]) // self.format.bytes * self.format.weights


@dataclass(frozen=True, eq=False)
class CoreResult:
    """What the simulated core gave for one job. Arrays are [vectors, rows]."""

    values: NDArray[np.float32]
    flags: Bytes
    cycles: int
    """From the last result of the job before, or from reset, to this one's last."""


@functools.cache
def core_for(config: CoreConfig) -> Core:
    """Return the one core of that shape, so that it is exported only once."""
    return Core(config)


def core_beats(
    config: CoreConfig, jobs: Sequence[CoreJob]
) -> dict[str, dict[str, NDArray[np.integer]]]:
    """Return the beats of the core's input streams, by stream and field."""
    noise, width = np.random.default_rng(0), config.bus_bytes
    fields = {
        "format": [job.format.code for job in jobs],
        "rows": [len(job.weights) for job in jobs],
        "columns": [job.columns for job in jobs],
        "vectors": [len(job.inputs) for job in jobs],
        "offset": [job.offset for job in jobs],
        "reuse": [job.reuse for job in jobs],
    }
    vectors = [vector for job in jobs if not job.reuse for vector in job.inputs]
    inputs = [bus_words(vector, width, 0, noise) for vector in vectors]
    weights = [bus_words(job.weights, width, job.offset, noise) for job in jobs]
    return {
        "job": {name: np.array(values) for name, values in fields.items()},
        "x": {"data": np.vstack(inputs)},
        "w": {"data": np.vstack(weights)},
    }


def run_core(
    config: CoreConfig, jobs: Sequence[CoreJob], simulation: Simulation
) -> list[CoreResult]:
    """Run jobs back to back on the core's exported Verilog."""
    for job in jobs:
        config.check_shape(job.format, job.columns)
    ends = np.cumsum([len(job.weights) for job in jobs])
    outputs = {"y": int(ends[-1]), "refused": 0}
    run = run_streams(core_for(config), core_beats(config, jobs), outputs, simulation)
    y = run.outputs["y"]
    if np.flatnonzero(y["last"]).tolist() != (ends - 1).tolist():
        raise CheckFailed("y_last does not mark the last row of each job, and no other")
    cycles = np.diff(run.times["y"][ends - 1], prepend=0)
    values, flags = (np.split(y[name].T, ends[:-1], axis=1) for name in ("value", "flags"))
    return [
        CoreResult(
            np.ascontiguousarray(values[n][: len(job.inputs)]).view(np.float32),
            flags[n][: len(job.inputs)],
            int(cycles[n]),
        )
        for n, job in enumerate(jobs)
    ]
