"""Jobs as beats of the decoder's streams, and its steps back as integers and scales."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from quantloom.decode import BlockDecoder, DecoderConfig
from quantloom.errors import CheckFailed, InputError, require_range
from quantloom.formats import GROUP, BlockFormat, DecodedGroups
from quantloom.formats.software import as_blocks, scale_values
from quantloom_sim.harness.packing import bus_words
from quantloom_sim.harness.simulation import Simulation
from quantloom_sim.harness.streams import run_streams


@dataclass(frozen=True, eq=False)
class DecodeJob:
    """Whole blocks of one format, sent so that the first byte is byte `offset` of its word."""

    format: BlockFormat
    data: NDArray[np.uint8]
    offset: int = 0

    @property
    def blocks(self) -> int:
        """How many there are."""
        return len(as_blocks(self.format, self.data))


@dataclass(frozen=True)
class JobsRun:
    """Each job's integers and scales as the RTL gave them, and the cycles that all took."""

    groups: list[DecodedGroups]
    cycles: int


def job_beats(
    config: DecoderConfig, jobs: Sequence[DecodeJob], seed: int = 0
) -> dict[str, dict[str, NDArray[np.integer]]]:
    """What to send on `job` and `i`, by field. The unused bytes of a job's words are noise."""
    if not jobs:
        raise InputError("there is no job to send")
    for job in jobs:
        _check(config, job)
    noise = np.random.default_rng(seed)
    words = [bus_words(job.data, config.bus_bytes, job.offset, noise) for job in jobs]
    return {
        "job": {
            "format": np.array([job.format.code for job in jobs]),
            "offset": np.array([job.offset for job in jobs]),
            "blocks": np.array([job.blocks for job in jobs]),
        },
        "i": {"data": np.concatenate(words)},
    }


def run_jobs(decoder: BlockDecoder, jobs: Sequence[DecodeJob], simulation: Simulation) -> JobsRun:
    """Send jobs one behind the other."""
    config = decoder.config
    inputs = job_beats(config, jobs, simulation.seed)
    ends = np.cumsum([job.blocks * job.format.weights // config.lanes for job in jobs])
    run = run_streams(decoder, inputs, {"o": int(ends[-1])}, simulation)
    steps = run.outputs["o"]
    if not np.array_equal(np.flatnonzero(steps["last"]) + 1, ends):
        raise CheckFailed("the decoder's `last` does not mark the final step of each job")
    spans = map(slice, [0, *ends[:-1]], ends)
    return JobsRun([_groups(steps, span, config.groups) for span in spans], run.cycles)


def _check(config: DecoderConfig, job: DecodeJob) -> None:
    if job.format not in config.formats:
        built = ", ".join(format.name for format in config.formats)
        raise InputError(f"{job.format.name} is not built into this decoder, which has {built}")
    require_range("offset", job.offset, 0, config.bus_bytes - 1)
    require_range("a job's count of blocks", job.blocks, 1, (1 << config.count_bits) - 1)


def _groups(steps: Mapping[str, NDArray[Any]], span: slice, groups: int) -> DecodedGroups:
    def field(name: str) -> NDArray[np.int64]:
        each = [steps[f"group_{group}_{name}"][span] for group in range(groups)]
        return np.stack(each, axis=1).ravel().astype(np.int64)

    def scale(name: str) -> NDArray[np.float64]:
        parts = ("significand", "exponent", "negative")
        return scale_values(*(field(f"{name}_{part}") for part in parts))

    return DecodedGroups(
        q=field("q").reshape(-1, GROUP),
        sc=field("sc"),
        m=field("m"),
        k=field("k"),
        d=scale("d"),
        dmin=scale("dmin"),
        finite=field("finite") != 0,
    )
