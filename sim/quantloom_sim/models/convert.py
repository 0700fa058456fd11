"""Re-encodes a model's weight matrices. Memory holds only a few rows at a time."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path

import numpy as np
from gguf import Keys, LlamaFileType
from numpy.typing import NDArray

from quantloom.errors import InputError
from quantloom.formats import Format, known_formats
from quantloom.formats.registry import FormatFiles
from quantloom.tools.files import check_output_path
from quantloom.tools.progress import progress
from quantloom_sim.models.encodings import (
    Encoding,
    Values,
    find_encoding,
    read_weights,
    require_decodable,
    row_batches,
)
from quantloom_sim.models.gguf_fields import Field
from quantloom_sim.models.gguf_file import Model
from quantloom_sim.models.gguf_writer import OutputTensor, write_gguf
from quantloom_sim.models.selection import matches, not_weights, require_matches
from quantloom_sim.models.tensor import Tensor


@dataclass
class ConvertedTensor:
    """What became of a tensor. `kept` says why one was copied unchanged.

    `error` is the norm of the change over the norm of the weights; `max_error` the largest change.
    """

    name: str
    shape: tuple[int, ...]
    source_type: str
    source_bytes: int
    type: str
    bytes: int
    kept: str | None
    error: float = 0.0
    max_error: float = 0.0


def convert_model(
    model: Model,
    to: str,
    output: str | PathLike[str],
    *,
    tensors: Sequence[str] = (),
    keep: Sequence[str] = (),
    format_files: FormatFiles = (),
) -> list[ConvertedTensor]:
    """Write `model` as one file, with its weight matrices in the type `to`.

    `tensors` and `keep` are names or wildcard patterns, of the matrices to convert (by default
    all) and of those to leave. `format_files` describe users' formats, source or target.
    """
    output, format_files = Path(output), tuple(format_files)
    formats = tuple(known_formats(format_files).values())
    encoding = find_encoding(to, formats)
    check_output_path(output, *model.paths, *map(Path, format_files))
    require_matches(model, [*tensors, *keep])

    kept = {name: _why_kept(each, encoding, tensors, keep) for name, each in model.tensors.items()}
    chosen = [tensor for name, tensor in model.tensors.items() if not kept[name]]
    if not chosen and all(tensor.type != encoding.name for tensor in model.tensors.values()):
        reasons = "; ".join(sorted({str(reason) for reason in kept.values()})) or "there are none"
        raise InputError(f"no tensor can become {encoding.name}: {reasons}")
    for tensor in chosen:
        try:
            require_decodable(tensor, formats)
        except InputError as error:
            raise InputError(f"{error}; --keep leaves it as it is") from error
    # A factor is multiplied into the converted weights, so its own tensor must go.
    folded = {scales.name for scales in map(model.scale_tensor, chosen) if scales}

    results, outputs = [], []
    with progress("Converting", sum(tensor.weights for tensor in chosen), "weights") as bar:
        for name, tensor in model.tensors.items():
            if name in folded:
                continue
            source = tensor.type, tensor.size
            result = ConvertedTensor(name, tensor.shape, *source, *source, kept[name])
            if result.kept:
                outputs.append(OutputTensor.copy_of(tensor))
            else:
                pieces = _encode(model, tensor, encoding, formats, result, bar.update)
                row_bytes = encoding.row_bytes(tensor.columns)
                outputs.append(
                    OutputTensor.of_rows(
                        name, encoding.name, tensor.shape, row_bytes, pieces, encoding.version
                    )
                )
                result.type, result.bytes = encoding.name, outputs[-1].size
            results.append(result)
        write_gguf(output, _metadata(model, encoding, chosen), outputs)
    return results


def _why_kept(
    tensor: Tensor, encoding: Encoding, picked: Sequence[str], keep: Sequence[str]
) -> str | None:
    if reason := not_weights(tensor):
        return reason
    if matches(tensor.name, keep) or (picked and not matches(tensor.name, picked)):
        return "not chosen"
    if tensor.type == encoding.name:
        return f"already {encoding.name}"
    if tensor.columns % encoding.weights:
        return f"rows of {tensor.columns:,} are no multiple of the block of {encoding.weights}"
    return None


def _encode(
    model: Model,
    tensor: Tensor,
    encoding: Encoding,
    formats: Sequence[Format],
    result: ConvertedTensor,
    on_progress: Callable[[int], object],
) -> Iterator[NDArray[np.uint8]]:
    """Yield the tensor's new rows, and leave their error in `result`."""
    signal = noise = 0.0
    for rows in row_batches(np.arange(tensor.experts * tensor.rows), tensor):
        weights = read_weights(model, tensor, rows, formats)
        try:
            _require_finite(weights, weights, rows[0], encoding)
            encoded = encoding.encode(weights)
            change = encoding.decode(encoded) - weights
            _require_finite(change, weights, rows[0], encoding)
        except InputError as error:
            raise InputError(
                f"cannot convert tensor {tensor.name!r}: {error}; --keep leaves it as it is"
            ) from error
        signal += float(np.square(weights).sum())
        noise += float(np.square(change).sum())
        result.max_error = max(result.max_error, float(np.abs(change).max()))
        on_progress(weights.size)
        yield encoded
    result.error = math.sqrt(noise / signal) if signal else 0.0


def _require_finite(values: Values, weights: Values, first_row: int, encoding: Encoding) -> None:
    finite_rows = np.isfinite(values).all(axis=1)
    if not finite_rows.all():
        row = int(finite_rows.argmin())
        raise InputError(
            f"row {first_row + row} has a weight of magnitude {np.abs(weights[row]).max():g},"
            f" which {encoding.name} cannot hold"
        )


def _metadata(model: Model, encoding: Encoding, chosen: Sequence[Tensor]) -> Mapping[str, Field]:
    """Keep all of it, but let the label of the file's main type stay true."""
    metadata = dict(model.metadata)
    file_types = {kind.name.partition("_")[2]: kind for kind in LlamaFileType}
    file_types["MXFP4"] = LlamaFileType.MOSTLY_MXFP4_MOE
    converted = sum(tensor.weights for tensor in chosen)
    mostly = 2 * converted > sum(tensor.weights for tensor in model.tensors.values())
    if mostly and Keys.General.FILE_TYPE in metadata and encoding.name in file_types:
        metadata[Keys.General.FILE_TYPE] = Field.of(int(file_types[encoding.name]))
    return metadata
