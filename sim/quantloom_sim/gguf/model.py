"""A GGUF model, in one file or in shards. Opening it reads only headers."""

import difflib
import math
import re
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path

from gguf import GGMLQuantizationType, dequantize

from quantloom.errors import InputError, require_range
from quantloom_sim.gguf.fields import STRING, Field
from quantloom_sim.gguf.header import MAX_DIMENSIONS, Header, read_header
from quantloom_sim.gguf.matrix import PackedMatrix
from quantloom_sim.gguf.tensor import TRUE_SHAPE_KEY, Tensor
from quantloom_sim.gguf.user_storage import read_storage

SHARD_INDEX_KEY = "split.no"
SHARD_COUNT_KEY = "split.count"
SHARD_TENSORS_KEY = "split.tensors.count"
SHARD_KEYS = (SHARD_INDEX_KEY, SHARD_COUNT_KEY, SHARD_TENSORS_KEY)

_SHARD_NAME = re.compile(r"(?P<stem>.*)-\d{5}-of-\d{5}\.gguf", re.DOTALL)
_FACTOR_TYPES = ("F32", "F16", "BF16")
_NAMES_LISTED = 32
_NAMES_SUGGESTED = 5
# Comparing names is slow, and a refusal must be quick.
_NAMES_COMPARED = 4096
_USUAL_NAME_LENGTH = 64


@dataclass(frozen=True)
class Model:
    """The metadata and tensors of a model; `paths` are its shards, or its one file."""

    paths: tuple[Path, ...]
    version: int
    alignment: int
    metadata: dict[str, Field]
    tensors: dict[str, Tensor]

    def text(self, key: str) -> str | None:
        """Return a metadata string, if the model has it."""
        field = self.metadata.get(key)
        return str(field.value) if field and field.kind == STRING else None

    def number(self, key: str) -> int | None:
        """Return a metadata integer, if the model has it."""
        return self.metadata[key].whole_number() if key in self.metadata else None

    def tensor(self, name: str) -> Tensor:
        """Return the tensor of exactly this name."""
        if name in self.tensors:
            return self.tensors[name]
        missing = f"{str(self.paths[0])!r} has no tensor {name!r}"
        if len(self.tensors) <= _NAMES_LISTED:
            raise InputError(f"{missing}; it has {', '.join(map(repr, self.tensors)) or 'none'}")
        usual = [each for each in self.tensors if len(each) < _USUAL_NAME_LENGTH][:_NAMES_COMPARED]
        nearest = difflib.get_close_matches(name[:_USUAL_NAME_LENGTH], usual, _NAMES_SUGGESTED, 0)
        raise InputError(
            f"{missing}; the nearest are {', '.join(map(repr, nearest))},"
            f" and `quantloom inspect` lists all {len(self.tensors):,}"
        )

    def matrix(self, name: str, expert: int | None = None) -> PackedMatrix:
        """Read one matrix. A tensor of three dimensions needs `expert`, counted from 0."""
        tensor = self.tensor(name)
        tensor.require_readable()
        if expert is None and tensor.experts > 1:
            raise InputError(
                f"tensor {name!r} holds {tensor.experts} experts;"
                f" choose one with --expert, from 0 to {tensor.experts - 1}"
            )
        if expert is not None:
            if len(tensor.shape) < 3:
                raise InputError(f"tensor {name!r} is one matrix, with no experts; drop --expert")
            require_range(f"the expert of {name!r}", expert, 0, tensor.experts - 1)
        index = expert or 0
        if tensor.splits_blocks:
            stored = tensor.in_stored_shape
            whole = stored.read_rows(0, stored.experts * stored.rows, self.scale(tensor, index))
            return replace(whole, true_columns=tensor.columns)
        return tensor.read_rows(index * tensor.rows, tensor.rows, self.scale(tensor, index))

    def scale_tensor(self, tensor: Tensor) -> Tensor | None:
        """Return the tensor that holds a tensor's factor, or one for each of its matrices."""
        scales = self.tensors.get(scale_name(tensor.name))
        scales = scales or self.tensors.get(tensor.name + ".scale")
        if scales is None or scales.weights in (1, tensor.experts):
            return scales
        # Others have other uses: Gemma 4's `ffn_gate_inp.scale` weighs the router's inputs.
        # But NVFP4 weights mean nothing without their factor.
        if tensor.type == "NVFP4":
            raise _no_factors(scales, tensor)
        return None

    def scale(self, tensor: Tensor, expert: int) -> float | None:
        """Return the factor of one matrix of a tensor, if it has one."""
        scales = self.scale_tensor(tensor)
        if scales is None:
            return None
        if scales.type not in _FACTOR_TYPES:
            raise _no_factors(scales, tensor)
        values = dequantize(scales.read_bytes(0, scales.size), GGMLQuantizationType[scales.type])
        scale = float(values[expert if len(values) > 1 else 0])
        if not math.isfinite(scale):
            raise InputError(f"the factor in tensor {scales.name!r} is {scale}, not finite")
        return scale


def scale_name(name: str, suffix: str = ".scale") -> str:
    """Return llama.cpp's name for the factor that goes with a tensor."""
    return name.removesuffix(".weight") + suffix


def _no_factors(scales: Tensor, tensor: Tensor) -> InputError:
    return InputError(
        f"tensor {scales.name!r} must hold one F32, F16 or BF16 factor for each matrix of"
        f" {tensor.name!r}, but is {scales.type!r} of shape {scales.shape}"
    )


def open_model(path: str | PathLike[str]) -> Model:
    """Open a model, given its file or its first shard."""
    path = Path(path)
    first = read_header(path)
    headers = {path: first, **_later_shards(path, first)}
    records = [(shard, record) for shard, header in headers.items() for record in header.tensors]
    try:
        stored = read_storage(first.metadata)
        tensors: dict[str, Tensor] = {}
        for shard, record in records:
            if record.name in tensors:
                raise InputError(f"tensor {record.name!r} is in two of its shards")
            true_shape = _true_shape(first, record.name)
            tensors[record.name] = Tensor(shard, record, stored.get(record.name), true_shape)
        promised = _number(first, SHARD_TENSORS_KEY)
        if len(headers) > 1 and promised not in (0, len(tensors)):
            raise InputError(f"its shards should hold {promised} tensors, but hold {len(tensors)}")
    except InputError as error:
        raise InputError(f"cannot use {str(path)!r}: {error}") from None
    return Model(tuple(headers), first.version, first.alignment, first.metadata, tensors)


def _true_shape(header: Header, name: str) -> tuple[int, ...] | None:
    """A value that is no shape gives one that fits no tensor, and so fails only its own."""
    field = header.metadata.get(TRUE_SHAPE_KEY + name)
    if field is None:
        return None
    lengths = field.flat_array(MAX_DIMENSIONS) or []
    return tuple(each if isinstance(each, int) else 0 for each in lengths)


def _number(header: Header, key: str) -> int:
    field = header.metadata.get(key)
    return (field.whole_number() if field else None) or 0


def _later_shards(path: Path, first: Header) -> dict[Path, Header]:
    count = _number(first, SHARD_COUNT_KEY)
    if count <= 1:
        return {}
    named = _SHARD_NAME.fullmatch(path.name)
    if not named:
        raise InputError(
            f"{str(path)!r} is one of {count} shards, but the others are missing: they are found"
            f" by names such as NAME-00001-of-{count:05}.gguf"
        )

    def shard_path(index: int) -> Path:
        return path.with_name(f"{named['stem']}-{index + 1:05}-of-{count:05}.gguf")

    if index := _number(first, SHARD_INDEX_KEY):
        raise InputError(
            f"{str(path)!r} is shard {index + 1} of {count}; give the first, {str(shard_path(0))!r}"
        )
    headers = {}
    for index in range(1, count):
        shard = shard_path(index)
        if not shard.exists():
            raise InputError(f"shard {index + 1} of {count} is missing: {str(shard)!r}")
        header = headers[shard] = read_header(shard)
        found = _number(header, SHARD_INDEX_KEY), _number(header, SHARD_COUNT_KEY)
        if found != (index, count):
            raise InputError(
                f"{str(shard)!r} should be shard {index + 1} of {count},"
                f" but says that it is shard {found[0] + 1} of {found[1]}"
            )
    return headers
