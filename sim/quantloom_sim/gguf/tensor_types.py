"""The tensor types of GGUF: their ids, and the bytes that a row of each takes."""

from dataclasses import dataclass

from gguf import GGML_QUANT_SIZES


@dataclass(frozen=True)
class TensorType:
    """A type whose blocks hold `weights` values in `bytes` bytes."""

    name: str
    code: int
    weights: int
    bytes: int

    def row_bytes(self, columns: int) -> int:
        """Return the bytes that `columns` values take."""
        return columns // self.weights * self.bytes


_FROM_GGUF = [TensorType(kind.name, kind.value, *size) for kind, size in GGML_QUANT_SIZES.items()]
# The `gguf` package lacks Q2_0, and gives Q8_1 the size that it had before its scales became FP16.
_FROM_GGML = [TensorType("Q2_0", 42, 64, 18), TensorType("Q8_1", 9, 32, 36)]

TYPES = {kind.name: kind for kind in _FROM_GGUF + _FROM_GGML}
TYPES_BY_CODE = {kind.code: kind for kind in TYPES.values()}

# ggml dropped these, but old files and forks still hold them.
REMOVED_TYPES = {
    4: "Q4_2",
    5: "Q4_3",
    31: "Q4_0_4_4",
    32: "Q4_0_4_8",
    33: "Q4_0_8_8",
    36: "IQ4_NL_4_4",
    37: "IQ4_NL_4_8",
    38: "IQ4_NL_8_8",
}

# Types that are one numpy number for each value.
PLAIN_DTYPES = {
    "F16": "<f2",
    "F32": "<f4",
    "F64": "<f8",
    "I8": "i1",
    "I16": "<i2",
    "I32": "<i4",
    "I64": "<i8",
}
