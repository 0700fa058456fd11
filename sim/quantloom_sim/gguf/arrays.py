"""Arrays in .npy files."""

import math
import os
import tokenize
from os import PathLike
from pathlib import Path
from typing import BinaryIO

import numpy as np
from numpy.lib import format as npy
from numpy.typing import ArrayLike, NDArray

from quantloom.errors import InputError
from quantloom.tools.files import replacing
from quantloom_sim.gguf.input_files import SIGNATURE_BYTES, open_input, wrong_kind

REAL_KINDS = "biuf"


def load_array(path: str | PathLike[str]) -> NDArray[np.generic]:
    """Read an array of real numbers. It keeps its type, and gets C order and native bytes."""
    path = Path(path)
    with open_input(path) as file:
        start = file.read(SIGNATURE_BYTES)
        if not start.startswith(npy.MAGIC_PREFIX):
            raise wrong_kind(path, "an .npy file from numpy.save", start)
        try:
            _check_header(file)
            file.seek(0)
            array = npy.read_array(file, allow_pickle=False)
        except InputError as error:
            raise InputError(f"{str(path)!r} {error}") from None
        # numpy evaluates the header as a Python literal, which can fail in all these ways.
        except (ValueError, TypeError, SyntaxError, OverflowError, tokenize.TokenError) as error:
            cause = str(error).partition("\n")[0]
            raise InputError(f"{str(path)!r} is truncated or damaged: {cause!r}") from None
    return np.asarray(array, array.dtype.newbyteorder("="), order="C")


def save_array(path: str | PathLike[str], array: ArrayLike) -> None:
    """Write an .npy file under exactly this name, whole or not at all."""
    with replacing(Path(path)) as draft, draft.open("wb") as file:
        np.save(file, array, allow_pickle=False)


def _check_header(file: BinaryIO) -> None:
    """Refuse what is no array of numbers before numpy sets memory aside for it."""
    file.seek(0)
    is_first_version = npy.read_magic(file) == (1, 0)
    read = npy.read_array_header_1_0 if is_first_version else npy.read_array_header_2_0
    shape, _, dtype = read(file)
    if dtype.hasobject:
        raise InputError(
            "holds pickled Python objects, which are never loaded; save an array of numbers"
        )
    if dtype.kind not in REAL_KINDS:
        raise InputError(
            f"holds values of type {dtype.str!r}; save real numbers, such as `x.astype('float32')`"
        )
    needed, held = math.prod(shape) * dtype.itemsize, os.fstat(file.fileno()).st_size - file.tell()
    if not 0 <= needed <= held:
        raise InputError(f"is truncated: shape {shape} needs {needed:,} bytes, and it has {held:,}")
