"""Opening the user's files, and naming what they are when they are not what was asked for."""

from io import BufferedReader
from pathlib import Path

from quantloom.errors import InputError

SIGNATURE_BYTES = 64

_SIGNATURES = {
    b"version https://git-lfs": "a Git LFS pointer; fetch the real file with `git lfs pull`",
    b"GGUF": "a GGUF model",
    b"\x93NUMPY": "a numpy array",
    b"PK\x03\x04": "a ZIP archive, such as a PyTorch checkpoint or an .npz file",
    b"\x1f\x8b": "compressed with gzip; unpack it first",
    b"<!doctype html": "a web page; download the file that it shows instead",
    b"<html": "a web page; download the file that it shows instead",
    **dict.fromkeys(
        [b"lmgg", b"fmgg", b"tjgg"], "in a GGML format from before GGUF; convert the model again"
    ),
    **dict.fromkeys(
        [b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05"], "a pickle, which is never loaded"
    ),
}
# A safetensors file starts with the 8-byte length of a JSON object.
_SAFETENSORS_JSON = slice(8, 10)


def open_input(path: Path) -> BufferedReader:
    """Open a regular file that is not empty."""
    try:
        if path.is_dir():
            raise InputError(f"{str(path)!r} is a folder, not a file")
        if not path.exists():
            raise InputError(f"there is no file {str(path)!r}")
        if not path.is_file():
            raise InputError(f"{str(path)!r} is not a regular file; save its content to one first")
        if not path.stat().st_size:
            raise InputError(f"{str(path)!r} is empty")
        return path.open("rb")
    except OSError as error:
        raise InputError(f"cannot read {str(path)!r}: {error.strerror}") from None


def wrong_kind(path: Path, wanted: str, start: bytes) -> InputError:
    """Say that a file that begins with `start` is not `wanted`, and what it seems to be."""
    found = f"it starts with {start[:8]!r}"
    for signature, kind in _SIGNATURES.items():
        if start.lower().startswith(signature.lower()):
            found = f"it is {kind}"
    if start[_SAFETENSORS_JSON] == b'{"':
        found = "it is safetensors, which llama.cpp's convert_hf_to_gguf.py turns into GGUF"
    return InputError(f"{str(path)!r} is not {wanted}: {found}")
