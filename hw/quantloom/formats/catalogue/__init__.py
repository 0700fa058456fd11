"""The GGUF types."""

from quantloom.formats.catalogue import codebooks, k_quants, linear, nibble_tables, ternary
from quantloom.formats.description import FloatFormat, formats_in

CATALOGUE = tuple(
    format
    for family in (linear, k_quants, nibble_tables, codebooks, ternary)
    for format in formats_in(vars(family))
)
"""The 25 block types, by family."""

F16 = FloatFormat("F16", code=1)
BF16 = FloatFormat("BF16", code=30)
