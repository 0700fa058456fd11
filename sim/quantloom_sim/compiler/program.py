"""A compiled program: its header, and the file and the hardware that it belongs to."""

import struct
import zlib
from collections.abc import Iterable, Sequence
from dataclasses import astuple, dataclass
from pathlib import Path

import numpy as np

from quantloom.errors import InputError
from quantloom.npu.instructions import ENTRY_OFFSET
from quantloom.npu.registers import VERSION
from quantloom_sim.compiler.assembler import aligned

MAGIC = b"QLPG"
_START = struct.Struct("<4sIII")
"""The magic, the version, the program's size, and the CRC-32 of all that follows."""
_FIELDS = struct.Struct("<Q9I4x32s")
_MODEL_START, _HEADER_END, _MODEL_SAMPLES = 2048, 16384, 1024
"""A header has the sizes at its start and the tensors at its end; between lies the vocabulary."""


@dataclass(frozen=True)
class Header:
    """`model_crc` is over both ends of the file's header, and samples of all of it."""

    model_bytes: int
    model_header_bytes: int
    model_crc: int
    work_bytes: int
    cycle_limit: int
    context: int
    vocabulary: int
    logits_offset: int
    buffer_bytes: int
    prompt_offset: int
    """Of a prompt and the vocabulary's text, for firmware; or 0."""
    format_bits: bytes

    @property
    def format_codes(self) -> list[int]:
        """Those that the hardware must have."""
        bits = np.unpackbits(np.frombuffer(self.format_bits, np.uint8), bitorder="little")
        return [int(code) for code in np.flatnonzero(bits)]


def format_bits(codes: Iterable[int]) -> bytes:
    """Return what `Header.format_bits` holds for these formats."""
    return sum(1 << code for code in set(codes)).to_bytes(32, "little")


def seal(image: bytes | bytearray, header: Header) -> bytes:
    """Return the image with its header in place."""
    rest = _FIELDS.pack(*astuple(header)).ljust(ENTRY_OFFSET - _START.size, b"\0")
    rest += image[ENTRY_OFFSET:]
    return _START.pack(MAGIC, VERSION, _START.size + len(rest), zlib.crc32(rest)) + rest


def read_header(image: bytes) -> Header:
    """Check a program, and return its header."""
    if len(image) < ENTRY_OFFSET or not image.startswith(MAGIC):
        raise InputError("this is no program of the npu; `quantloom compile` writes one")
    _, version, size, crc = _START.unpack_from(image)
    if version != VERSION:
        raise InputError(f"the program has version {version}, and this quantloom reads {VERSION}")
    if not ENTRY_OFFSET <= size <= len(image) or zlib.crc32(image[_START.size : size]) != crc:
        raise InputError("the program is damaged; compile it again")
    return Header(*_FIELDS.unpack_from(image, _START.size))


def lay_out(paths: Sequence[Path]) -> tuple[dict[Path, int], int]:
    """Return each shard's offset in the model, where it follows the one before, and their end."""
    offsets, end = {}, 0
    for path in paths:
        offsets[path] = aligned(end)
        end = offsets[path] + path.stat().st_size
    return offsets, end


def model_crc(paths: Sequence[Path], header_bytes: int) -> int:
    """Return a checksum that tells models apart, and that a small CPU finds in a moment."""
    offsets, end = lay_out(paths)
    start, table = min(_MODEL_START, header_bytes), max(0, header_bytes - _HEADER_END)
    places = np.r_[:start, table:header_bytes, : end : end // _MODEL_SAMPLES | 1]
    samples = np.zeros(len(places), np.uint8)
    for path, offset in offsets.items():
        content = np.memmap(path, np.uint8, "r")
        inside = (places >= offset) & (places < offset + len(content))
        samples[inside] = content[places[inside] - offset]
    return zlib.crc32(samples.tobytes())
