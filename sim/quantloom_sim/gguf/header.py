"""Reads the header of one GGUF file, and checks every count and offset against the file's size.

The `gguf` package's reader takes up to 24 s and 1.4 GB on a real vocabulary, refuses a whole file
for one unknown type, and trusts its counts.
"""

import math
import mmap
import os
from dataclasses import dataclass
from pathlib import Path

from gguf import GGUF_DEFAULT_ALIGNMENT

from quantloom.errors import InputError
from quantloom_sim.gguf.fields import ARRAY, NUMBERS, STRING, U32, U64, Field, decode_text
from quantloom_sim.gguf.input_files import SIGNATURE_BYTES, open_input, wrong_kind
from quantloom_sim.gguf.tensor_types import TYPES_BY_CODE

MAGIC = b"GGUF"
VERSIONS = (2, 3)
ALIGNMENT_KEY = "general.alignment"

# Far beyond any real model, and low enough that a damaged count in a huge file fails in a moment.
MAX_HEADER_BYTES = 256 << 20
MAX_TENSORS = 1 << 17
MAX_KEYS = 1 << 16
MAX_STRINGS = 1 << 22
MAX_NESTED_ARRAYS = 1 << 16
MAX_NESTING = 8
MAX_NAME_BYTES = 1 << 12
MAX_DIMENSIONS = 64
MAX_VALUES = (1 << 63) - 1

_LEAST_KEY_BYTES = U64.size + U32.size + 1
_LEAST_TENSOR_BYTES = U64.size + U32.size + U32.size + U64.size


@dataclass(frozen=True)
class TensorRecord:
    """A tensor as the header lists it. `shape` is in numpy's order, so a row's length is last.

    For a type whose blocks are unknown, `size` reaches to the next tensor, padding included.
    """

    name: str
    code: int
    shape: tuple[int, ...]
    offset: int
    size: int


@dataclass(frozen=True)
class Header:
    """All that precedes the tensors' data. Offsets count from the start of the file."""

    version: int
    alignment: int
    metadata: dict[str, Field]
    tensors: list[TensorRecord]


def read_header(path: Path) -> Header:
    """Read a file's header, or raise `InputError` with what is wrong in it."""
    with open_input(path) as file:
        start = file.read(SIGNATURE_BYTES)
        if not MAGIC.startswith(start[: len(MAGIC)]):
            raise wrong_kind(path, "a GGUF file", start)
        size = os.fstat(file.fileno()).st_size
        with mmap.mmap(file.fileno(), min(size, MAX_HEADER_BYTES), access=mmap.ACCESS_READ) as view:
            return _Reader(path, view, size).header()


class _Reader:
    def __init__(self, path: Path, view: mmap.mmap, file_size: int) -> None:
        self._path = path
        self._view = view
        self._file_size = file_size
        self._place = 0
        self._reading = "the header"
        self._strings_left = MAX_STRINGS
        self._arrays_left = MAX_NESTED_ARRAYS

    def header(self) -> Header:
        self._take(len(MAGIC))
        version = self._version()
        tensor_count = self._count("tensors", _LEAST_TENSOR_BYTES, MAX_TENSORS)
        key_count = self._count("metadata keys", _LEAST_KEY_BYTES, MAX_KEYS)
        metadata = self._metadata(key_count)
        alignment = self._alignment(metadata)
        listed = [self._tensor(index, alignment) for index in range(tensor_count)]
        data_start = self._place + -self._place % alignment
        return Header(version, alignment, metadata, self._placed(listed, data_start))

    def _error(self, problem: str) -> InputError:
        return InputError(f"{str(self._path)!r} {problem}")

    def _cut_short(self, cause: str) -> InputError:
        return self._error(
            f"is truncated or damaged: {cause}, but the file has only {self._file_size:,} bytes"
        )

    def _skip(self, size: int) -> None:
        self._place += size
        if self._place > self._file_size:
            raise self._cut_short(f"{self._reading} reaches to byte {self._place:,}")
        if self._place > MAX_HEADER_BYTES:
            raise self._error(
                f"is damaged: {self._reading} reaches to byte {self._place:,},"
                f" and a header may have {MAX_HEADER_BYTES:,}"
            )

    def _take(self, size: int) -> bytes:
        self._skip(size)
        return self._view[self._place - size : self._place]

    def _u32(self) -> int:
        return int.from_bytes(self._take(U32.size), "little")

    def _u64(self) -> int:
        return int.from_bytes(self._take(U64.size), "little")

    def _count(self, what: str, least_bytes: int, most: int) -> int:
        count = self._u64()
        claim = f"{self._reading} claims {count:,} {what}"
        if self._place + count * least_bytes > self._file_size:
            raise self._cut_short(claim)
        if count > most:
            raise self._error(f"is damaged: {claim}, and the limit is {most:,}")
        return count

    def _name(self) -> str:
        return decode_text(self._take(self._count("bytes in its name", 1, MAX_NAME_BYTES)))

    def _version(self) -> int:
        raw = self._take(U32.size)
        if int.from_bytes(raw, "big") in VERSIONS:
            raise self._error("is big-endian; convert it with `gguf-convert-endian FILE little`")
        version = int.from_bytes(raw, "little")
        if version not in VERSIONS:
            raise self._error(f"has GGUF version {version}; versions 2 and 3 can be read")
        return version

    def _metadata(self, count: int) -> dict[str, Field]:
        metadata: dict[str, Field] = {}
        for index in range(count):
            self._reading = f"metadata key {index + 1} of {count}"
            key = self._name()
            if key in metadata:
                raise self._error(f"is damaged: it has the metadata key {key!r} twice")
            self._reading = f"metadata {key!r}"
            kind = self._u32()
            start = self._place
            self._skip_value(kind, depth=0)
            metadata[key] = Field(kind, self._view[start : self._place])
        return metadata

    def _skip_value(self, kind: int, depth: int) -> None:
        if kind == STRING:
            self._skip(self._u64())
        elif kind == ARRAY:
            self._skip_array(depth)
        else:
            self._skip(self._number_bytes(kind))

    def _number_bytes(self, kind: int) -> int:
        if kind not in NUMBERS:
            raise self._error(f"is damaged: {self._reading} has the unknown value type {kind}")
        return NUMBERS[kind].size

    def _skip_array(self, depth: int) -> None:
        kind = self._u32()
        if kind == STRING:
            self._skip_strings()
        elif kind == ARRAY:
            if depth == MAX_NESTING:
                raise self._error(f"is damaged: {self._reading} nests over {MAX_NESTING} arrays")
            count = self._count("arrays", U32.size + U64.size, self._arrays_left)
            self._arrays_left -= count
            for _ in range(count):
                self._skip_array(depth + 1)
        else:
            size = self._number_bytes(kind)
            self._skip(size * self._count("numbers", size, MAX_HEADER_BYTES))

    def _skip_strings(self) -> None:
        """Walk a vocabulary. Nearly all of a header's time goes here, so the loop is bare."""
        count = self._count("strings", U64.size, self._strings_left)
        self._strings_left -= count
        view, place, length_at, prefix = self._view, self._place, U64.unpack_from, U64.size
        last_start = len(view) - prefix
        for _ in range(count):
            if place > last_start:
                place += prefix
                break
            place += prefix + length_at(view, place)[0]
        self._skip(place - self._place)

    def _alignment(self, metadata: dict[str, Field]) -> int:
        if ALIGNMENT_KEY not in metadata:
            return GGUF_DEFAULT_ALIGNMENT
        alignment = metadata[ALIGNMENT_KEY].whole_number()
        if alignment is None or alignment < 1 or alignment.bit_count() != 1:
            found = "no whole number" if alignment is None else alignment
            raise self._error(f"is damaged: {ALIGNMENT_KEY} must be a power of two, but is {found}")
        return alignment

    def _tensor(self, index: int, alignment: int) -> TensorRecord:
        """Read one tensor's entry; its offset still counts from the start of the data."""
        self._reading = f"the entry of tensor {index + 1}"
        name = self._name()
        self._reading = f"the entry of tensor {name!r}"
        dimensions = self._u32()
        if dimensions > MAX_DIMENSIONS:
            raise self._error(
                f"is damaged: tensor {name!r} claims {dimensions:,} dimensions,"
                f" and the limit is {MAX_DIMENSIONS}"
            )
        shape = tuple(reversed([self._u64() for _ in range(dimensions)])) or (1,)
        code, offset = self._u32(), self._u64()
        if math.prod(max(length, 1) for length in shape) > MAX_VALUES:
            raise self._cut_short(f"tensor {name!r} claims the shape {shape}")
        if offset % alignment:
            raise self._error(
                f"is damaged: tensor {name!r} has the offset {offset:,},"
                f" which is no multiple of the alignment, {alignment:,}"
            )
        kind = TYPES_BY_CODE.get(code)
        if kind and shape[-1] % kind.weights:
            raise self._error(
                f"is damaged: tensor {name!r} has rows of {shape[-1]:,} weights,"
                f" which is no multiple of {kind.name}'s block of {kind.weights}"
            )
        # No type takes less than a bit a weight, which bounds the unknown ones too.
        size = kind.row_bytes(math.prod(shape)) if kind else math.prod(shape) // 8
        return TensorRecord(name, code, shape, offset, size)

    def _placed(self, listed: list[TensorRecord], data_start: int) -> list[TensorRecord]:
        """Give the tensors their places in the file, where they must fit and not overlap."""
        placed: dict[str, TensorRecord] = {}
        following: TensorRecord | None = None
        for tensor in sorted(listed, key=lambda each: (each.offset, each.size), reverse=True):
            name, start = tensor.name, data_start + tensor.offset
            end = start + tensor.size
            if name in placed:
                raise self._error(f"is damaged: it has two tensors named {name!r}")
            if end > self._file_size:
                raise self._cut_short(f"tensor {name!r} at offset {start:,} ends at byte {end:,}")
            if following and end > following.offset:
                raise self._error(f"is damaged: tensors {name!r} and {following.name!r} overlap")
            if tensor.code not in TYPES_BY_CODE:
                end = following.offset if following else self._file_size
            following = TensorRecord(name, tensor.code, tensor.shape, start, end - start)
            placed[name] = following
        return [placed[tensor.name] for tensor in listed]
