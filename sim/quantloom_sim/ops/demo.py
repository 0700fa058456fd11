"""The shipped sample of real weights, in every type, through the simulated core."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from quantloom.core import CoreConfig
from quantloom.engine import roofline_cycles
from quantloom_sim.gguf.inspection import bus_share
from quantloom_sim.gguf.matrix import PackedMatrix
from quantloom_sim.gguf.sample import sample_inputs, sample_model
from quantloom_sim.harness.compare import Mismatch, compare
from quantloom_sim.harness.simulation import Simulation
from quantloom_sim.ops.core import CoreJob, run_core
from quantloom_sim.ops.matmul_operands import golden_matmul
from quantloom_sim.quantize.activations import activation_type, prepare_activations


@dataclass(frozen=True, eq=False)
class SampleRun:
    """One type's matrix times the input `x`."""

    matrix: PackedMatrix
    x: NDArray[np.float32]
    cycles: int
    """With the input already in the buffer."""
    roofline_cycles: int
    mismatches: int
    first_mismatch: Mismatch | None
    bus_share: float = 0.0

    @property
    def bits_per_weight(self) -> float:
        return 8 * self.matrix.row_bytes / self.matrix.columns


def run_sample(
    config: CoreConfig | None = None, simulation: Simulation | None = None
) -> list[SampleRun]:
    """Multiply one real input by the sample in each of the core's types, in one simulation."""
    config, simulation = config or CoreConfig(), simulation or Simulation()
    model, x = sample_model(), sample_inputs()[0]
    jobs, loaded = [], None
    for format in config.formats:
        weights, inputs = model.matrix(format.name).data, prepare_activations(x, format.name)
        if activation_type(format.name) != loaded:
            # The sample has so few rows that loading its input would hide each type's own speed.
            jobs.append(CoreJob(format, weights[:1], inputs))
            loaded = activation_type(format.name)
        jobs.append(CoreJob(format, weights, inputs, reuse=True))

    runs = []
    for job, result in zip(jobs, run_core(config, jobs, simulation), strict=True):
        if job.reuse:
            matrix = model.matrix(job.format.name)
            values, flags = golden_matmul(job.format, job.weights, job.inputs)
            roofline = roofline_cycles(config, job.format, matrix.rows, matrix.columns)
            found = compare(result.values, values, result.flags, flags)
            share = bus_share(config, matrix.data.size, result.cycles)
            runs.append(
                SampleRun(matrix, x, result.cycles, roofline, found.mismatches, found.first, share)
            )
    return runs
