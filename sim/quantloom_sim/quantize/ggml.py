"""The K- and I-types, encoded by llama.cpp's own library, since no other encoder makes them."""

import ctypes
from functools import cache
from typing import Any

import numpy as np

from quantloom.tools import conda
from quantloom_sim.gguf.tensor_types import TYPES
from quantloom_sim.quantize.encodings import Bytes, Encoding, Values, gguf_encoding

GGML_TYPES = (
    *("Q6_K", "Q5_K", "Q4_K", "Q3_K", "Q2_K", "IQ4_NL", "IQ4_XS", "IQ3_S", "IQ3_XXS"),
    *("IQ2_S", "IQ2_XS", "IQ2_XXS", "IQ1_M", "IQ1_S"),
)


@cache
def _library() -> Any:
    library = ctypes.CDLL(str(next(conda.install(conda.LLAMA_CPP).glob("lib/libggml-base.so*"))))
    pointer, count = ctypes.c_void_p, ctypes.c_int64
    library.ggml_quantize_chunk.argtypes = [ctypes.c_int, pointer, pointer, *[count] * 3, pointer]
    library.ggml_quantize_requires_imatrix.restype = ctypes.c_bool
    return library


def ggml_encoding(name: str) -> Encoding:
    """Return one of `GGML_TYPES`. Those that need an importance matrix get an even one."""
    kind = TYPES[name]

    def encode(rows: Values) -> Bytes:
        # ggml ends the whole process if its sums overflow, and FP16 scales end long before that.
        values = np.ascontiguousarray(rows.clip(-(2.0**30), 2.0**30), np.float32)
        data = np.zeros((len(rows), rows.shape[1] // kind.weights * kind.bytes), np.uint8)
        even = np.ones(rows.shape[1], np.float32)
        importance = even.ctypes.data if _library().ggml_quantize_requires_imatrix(kind.code) else 0
        addresses = values.ctypes.data, data.ctypes.data
        _library().ggml_quantize_chunk(kind.code, *addresses, 0, *rows.shape, importance)
        return data

    return Encoding(name, kind.weights, kind.bytes, 1, encode, gguf_encoding(name).decode)
