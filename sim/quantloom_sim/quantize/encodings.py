"""Weights to bytes and back in software, for `convert` and `analyze`."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
from gguf import GGMLQuantizationType, quants
from numpy.typing import NDArray

from quantloom.errors import InputError, choose
from quantloom.formats import BlockFormat, Format, block_formats, decode_blocks, encode_blocks
from quantloom_sim.gguf.format_lookup import format_of
from quantloom_sim.gguf.matrix import PackedMatrix
from quantloom_sim.gguf.model import Model
from quantloom_sim.gguf.tensor import Tensor
from quantloom_sim.gguf.tensor_types import PLAIN_DTYPES, TYPES

Values = NDArray[np.float64]
Bytes = NDArray[np.uint8]
Rows = NDArray[np.int64]

_GGUF_WRITES = (
    *("F32", "F16", "BF16", "Q8_0", "Q5_1", "Q5_0", "Q4_1", "Q4_0", "MXFP4", "TQ2_0", "TQ1_0"),
)
# The `gguf` package decodes every other block type, and faster than a description does.
_GGUF_LACKS = ("Q1_0", "Q2_0")
# ggml uses these only for activations.
_NEVER_WEIGHTS = ("Q8_1", "Q8_K")
_WEIGHTS_AT_ONCE = 1 << 16


@dataclass(frozen=True)
class Encoding:
    """A type that weights can be written in. Its functions take and give whole rows."""

    name: str
    weights: int
    bytes: int
    version: int
    encode: Callable[[Values], Bytes]
    decode: Callable[[Bytes], Values]

    def row_bytes(self, columns: int) -> int:
        """Return the bytes of a row of `columns` weights."""
        return columns // self.weights * self.bytes

    def round_trip(self, rows: Values) -> Values:
        """Return what is left of `rows` once they are stored."""
        return self.decode(self.encode(rows))


# Overflow and NaN show in the decoded values, where callers look for them.
@np.errstate(over="ignore", invalid="ignore")
def _gguf_encode(name: str, rows: Values) -> Bytes:
    return quants.quantize(rows.astype(np.float32), GGMLQuantizationType[name]).view(np.uint8)


@np.errstate(over="ignore", invalid="ignore")
def _gguf_decode(name: str, data: Bytes) -> Values:
    if name in PLAIN_DTYPES:
        return data.view(PLAIN_DTYPES[name]).astype(np.float64)
    return quants.dequantize(data, GGMLQuantizationType[name]).astype(np.float64)


def gguf_encoding(name: str) -> Encoding:
    """Return one of the types that the `gguf` package writes."""
    kind = TYPES[name]
    coders = partial(_gguf_encode, name), partial(_gguf_decode, name)
    return Encoding(name, kind.weights, kind.bytes, 1, *coders)


def encodings(formats: Iterable[Format]) -> dict[str, Encoding]:
    """Return GGUF's writable types, and those of `formats` that have an encoder."""
    found = {name: gguf_encoding(name) for name in _GGUF_WRITES}
    for each in block_formats(formats):
        if each.encoder and each.name not in found:
            coders = partial(encode_blocks, each), partial(decode_blocks, each)
            found[each.name] = Encoding(each.name, each.weights, each.bytes, each.version, *coders)
    return found


def find_encoding(name: str, formats: Iterable[Format]) -> Encoding:
    """Return the encoding of this name, in any letter case, or say who else can write it."""
    described = {each.name.upper(): each for each in block_formats(formats)}
    writable, wanted = encodings(described.values()), name.strip().upper()
    if wanted not in writable:
        choices = f"convert writes {', '.join(writable)}"
        if wanted.startswith("IQ") or ("_K" in wanted and wanted.startswith("Q")):
            raise InputError(
                f"cannot write {wanted!r}: K- and I-types come from llama.cpp, with"
                f" `llama-quantize IN.gguf OUT.gguf TYPE`; {choices}"
            )
        if wanted in described:
            who = "try llama.cpp's llama-quantize" if wanted in TYPES else "give it one"
            raise InputError(f"cannot write {wanted}: it has no encoder here ({who}); {choices}")
    return writable[choose("type", name, writable)]


def require_decodable(tensor: Tensor, formats: Iterable[Format]) -> None:
    """Refuse a tensor that `read_weights` could not read, without reading it."""
    tensor = tensor.in_stored_shape
    tensor.require_readable()
    if tensor.type in _NEVER_WEIGHTS:
        raise InputError(f"cannot read tensor {tensor.name!r}: {tensor.type} has no decoder here")
    if tensor.type not in PLAIN_DTYPES:
        format_of(tensor, formats)


def decode_weights(matrix: PackedMatrix, formats: Iterable[Format]) -> Values:
    """Return a matrix's weights as [rows, columns], with its scale applied."""
    format = None if matrix.type in PLAIN_DTYPES else format_of(matrix, formats)
    if isinstance(format, BlockFormat) and (format.name in _GGUF_LACKS or format.name not in TYPES):
        weights = decode_blocks(format, matrix.data)
    else:
        weights = _gguf_decode(matrix.type, matrix.data)
    return weights if matrix.scale is None else weights * matrix.scale


def row_batches(rows: Rows, tensor: Tensor) -> Iterator[Rows]:
    """Split row numbers into batches that are small as floats."""
    at_once = max(1, _WEIGHTS_AT_ONCE // tensor.columns)
    return (rows[start : start + at_once] for start in range(0, len(rows), at_once))


def read_weights(model: Model, tensor: Tensor, rows: Rows, formats: Iterable[Format]) -> Values:
    """Return the weights of rising `rows`, counted across experts, with their scales applied."""
    stored = tensor.in_stored_shape
    if stored.columns == tensor.columns:
        weights = decode_weights(stored.pick_rows(rows), formats)
    else:
        places = rows[:, None] * tensor.columns + np.arange(tensor.columns)
        stored_rows, columns = np.divmod(places, stored.columns)
        needed = np.unique(stored_rows)
        weights = decode_weights(stored.pick_rows(needed), formats)
        weights = weights[np.searchsorted(needed, stored_rows), columns]
    experts = rows // tensor.rows
    for expert in np.unique(experts):
        if (scale := model.scale(tensor, int(expert))) is not None:
            weights[experts == expert] *= scale
    return weights
