"""Every word of the description language, for a format's file to import."""

from quantloom.formats.description import Block, Field, Weight, block_format
from quantloom.formats.expressions import Bits, Number, Table, cat
from quantloom.formats.scales import Scale, bf16, e8m0, f16, ue4m3

__all__ = [
    "Bits",
    "Block",
    "Field",
    "Number",
    "Scale",
    "Table",
    "Weight",
    "bf16",
    "block_format",
    "cat",
    "e8m0",
    "f16",
    "ue4m3",
]
