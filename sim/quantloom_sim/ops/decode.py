"""A matrix through the simulated decoder, checked against its reference."""

from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from quantloom.decode import BlockDecoder, DecoderConfig
from quantloom.errors import InputError
from quantloom.formats import BF16, CATALOGUE, F16, BlockFormat
from quantloom.formats.software import as_blocks
from quantloom_sim.gguf.format_lookup import format_of
from quantloom_sim.gguf.input_files import open_input
from quantloom_sim.gguf.matrix import PackedMatrix
from quantloom_sim.gguf.reference_weights import Source, reference_source, reference_weights
from quantloom_sim.golden.exact import INVALID, OVERFLOW, flag_names
from quantloom_sim.golden.gather import rounded
from quantloom_sim.harness.compare import Mismatch, compare
from quantloom_sim.harness.simulation import Simulation
from quantloom_sim.ops.decoder_jobs import DecodeJob, run_jobs

_WEIGHTS_A_RUN = 1 << 22
"""A larger matrix goes through in parts, so that memory does not grow beyond the result."""


@dataclass(frozen=True, eq=False)
class DecodeResult:
    """A matrix as the RTL decoded it, and how it compares with `checked_against`."""

    values: NDArray[np.float32]
    """The weights, as [rows, columns]."""
    mismatches: int
    first_mismatch: Mismatch | None
    checked_against: Source
    flags: list[str]
    cycles: int
    roofline_cycles: int


def decode_matrix(
    matrix: PackedMatrix, config: DecoderConfig | None = None, simulation: Simulation | None = None
) -> DecodeResult:
    """Decode in RTL, and check each weight. It is multiplied by any `scale`, and rounded once."""
    config, simulation = config or DecoderConfig(CATALOGUE), simulation or Simulation()
    if matrix.type in (F16.name, BF16.name, "F32"):
        built = ", ".join(format.name for format in config.formats)
        raise InputError(
            f"tensor {matrix.name!r} is {matrix.type}, which has no blocks to decode; "
            f"the decoder takes {built}"
        )
    format = format_of(matrix, config.formats)
    assert isinstance(format, BlockFormat)
    decoder = BlockDecoder(config)
    blocks = as_blocks(format, matrix.data)
    weights = np.empty((len(blocks), format.weights), np.float32)
    mismatches, first, cycles = 0, None, 0
    per_run = min(_WEIGHTS_A_RUN // format.weights, (1 << config.count_bits) - 1)
    for start in range(0, len(blocks), per_run):
        part = blocks[start : start + per_run]
        expected = rounded(*reference_weights(format, part)).ravel()
        run = run_jobs(decoder, [DecodeJob(format, part)], simulation)
        scaled, offset = run.groups[0].split()
        got = rounded(scaled, offset).ravel()
        found = compare(got, expected)
        if matrix.scale is not None:
            # Before rounding, since the factor may bring a weight back into float32's range.
            factor = float(np.float32(matrix.scale))
            got = rounded(scaled * factor, offset * factor)
        weights[start : start + per_run] = got.reshape(len(part), -1)
        if first is None and found.first is not None:
            place = divmod(start * format.weights + found.first.place[0], matrix.columns)
            first = replace(found.first, place=place)
        mismatches += found.mismatches
        cycles += run.cycles
        simulation = replace(simulation, waves=None)  # The waveform shows the first part.

    flags = INVALID * bool(np.isnan(weights).any()) | OVERFLOW * bool(np.isinf(weights).any())
    return DecodeResult(
        values=weights.reshape(matrix.rows, matrix.columns),
        mismatches=mismatches,
        first_mismatch=first,
        checked_against=reference_source(format),
        flags=flag_names(flags),
        cycles=cycles,
        roofline_cycles=config.roofline_cycles(format, len(blocks)),
    )


def read_blocks(path: str | PathLike[str], format: BlockFormat) -> PackedMatrix:
    """A file of bare blocks, as a matrix with one block in each row."""
    with open_input(Path(path)) as file:
        data = np.fromfile(file, np.uint8)
    if data[:4].tobytes() == b"GGUF":
        raise InputError(f"{str(path)!r} is a GGUF model, not bare blocks; name a --tensor in it")
    try:
        blocks = as_blocks(format, data)
    except InputError as error:
        raise InputError(f"{str(path)!r}: {error}") from None
    name = Path(path).name
    return PackedMatrix(
        name, format.name, len(blocks), format.weights, blocks, None, format.version
    )
