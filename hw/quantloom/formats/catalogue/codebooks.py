"""Types in which an index picks 4 or 8 weights from a codebook."""

import numpy as np
from gguf import quants

from quantloom.formats.language import (
    Bits,
    Block,
    Field,
    Number,
    Table,
    Weight,
    block_format,
    cat,
    f16,
)


def _grid(name: str) -> Table:
    quant = getattr(quants, name)
    quant.init_grid()
    return Table(quant.grid.reshape(quant.grid_shape).astype(np.int64))


IQ1_GRID = _grid("IQ1_S")
IQ2_XXS_GRID = _grid("IQ2_XXS")
IQ2_XS_GRID = _grid("IQ2_XS")
IQ2_S_GRID = _grid("IQ2_S")
IQ3_XXS_GRID = _grid("IQ3_XXS")
IQ3_S_GRID = _grid("IQ3_S")


def sign(bit: Bits) -> Number:
    """-1 where the bit is set, and +1 where it is not."""
    return 1 - 2 * bit


def even_sign(seven: Bits, n: int) -> Number:
    """Sign n of eight. The eighth is not stored: it makes the count of minus signs even."""
    return sign(cat(seven, seven.parity())[n])


@block_format(
    code=19,
    weights=256,
    bytes=50,
    k=-3,
    fields={"d": Field(0, 2), "qs": Field(2, 32), "qh": Field(34, 16)},
)
def iq1_s(b: Block, i: int) -> Weight:
    """Eight of -1, 0 and +1 for each 11-bit index, shifted by an eighth up or down for each 32."""
    high = b.qh.part(16, i // 32)
    index = cat(b.qs.byte(i // 8), high.part(3, i // 8 % 4))
    q = 8 * IQ1_GRID[index, i % 8] + sign(high[15])
    return Weight(d=f16(b.d), sc=2 * high[12:15] + 1, q=q)


@block_format(
    code=29,
    weights=256,
    bytes=56,
    k=-3,
    fields={"qs": Field(0, 32), "qh": Field(32, 16), "scales": Field(48, 8)},
)
def iq1_m(b: Block, i: int) -> Weight:
    """IQ1_S with a shift for each 8 and a scale for each 16. `d` is spread over four nibbles."""
    high = b.qh.nibble(i // 8)
    q = 8 * IQ1_GRID[cat(b.qs.byte(i // 8), high[:3]), i % 8] + sign(high[3])
    sc = b.scales.part(16, i // 64).part(3, i // 16 % 4)
    d = cat(*(b.scales.part(16, n)[12:] for n in range(4)))
    return Weight(d=f16(d), sc=2 * sc + 1, q=q)


@block_format(code=16, weights=256, bytes=66, k=-3, fields={"d": Field(0, 2), "qs": Field(2, 64)})
def iq2_xxs(b: Block, i: int) -> Weight:
    """Each 32 weights have 64 bits: four 8-bit indices, four times seven signs, and a scale."""
    word, n = b.qs.part(64, i // 32), i // 8 % 4
    q = IQ2_XXS_GRID[word.byte(n), i % 8] * even_sign(word[32:].part(7, n), i % 8)
    return Weight(d=f16(b.d), sc=2 * word[60:] + 1, q=q)


@block_format(
    code=17,
    weights=256,
    bytes=74,
    k=-3,
    fields={"d": Field(0, 2), "qs": Field(2, 64), "scales": Field(66, 8)},
)
def iq2_xs(b: Block, i: int) -> Weight:
    """Each 8 weights have a 9-bit index and seven signs, and each 16 a scale."""
    word = b.qs.part(16, i // 8)
    q = IQ2_XS_GRID[word[:9], i % 8] * even_sign(word[9:], i % 8)
    return Weight(d=f16(b.d), sc=2 * b.scales.nibble(i // 16) + 1, q=q)


@block_format(
    code=22,
    weights=256,
    bytes=82,
    k=-3,
    fields={
        "d": Field(0, 2),
        "qs": Field(2, 32),
        "signs": Field(34, 32),
        "qh": Field(66, 8),
        "scales": Field(74, 8),
    },
)
def iq2_s(b: Block, i: int) -> Weight:
    """Each 8 weights have a 10-bit index and eight signs, and each 16 a scale."""
    index = cat(b.qs.byte(i // 8), b.qh.part(2, i // 8))
    q = IQ2_S_GRID[index, i % 8] * sign(b.signs[i])
    return Weight(d=f16(b.d), sc=2 * b.scales.nibble(i // 16) + 1, q=q)


@block_format(
    code=18,
    weights=256,
    bytes=98,
    k=-2,
    fields={"d": Field(0, 2), "qs": Field(2, 64), "signs": Field(66, 32)},
)
def iq3_xxs(b: Block, i: int) -> Weight:
    """Each 4 weights have an 8-bit index; each 32 have four times seven signs, and a scale."""
    word = b.signs.part(32, i // 32)
    q = IQ3_XXS_GRID[b.qs.byte(i // 4), i % 4] * even_sign(word.part(7, i // 8 % 4), i % 8)
    return Weight(d=f16(b.d), sc=2 * word[28:] + 1, q=q)


@block_format(
    code=21,
    weights=256,
    bytes=110,
    fields={
        "d": Field(0, 2),
        "qs": Field(2, 64),
        "qh": Field(66, 8),
        "signs": Field(74, 32),
        "scales": Field(106, 4),
    },
)
def iq3_s(b: Block, i: int) -> Weight:
    """Each 4 weights have a 9-bit index and four signs, and each 32 a scale."""
    q = IQ3_S_GRID[cat(b.qs.byte(i // 4), b.qh[i // 4]), i % 4] * sign(b.signs[i])
    return Weight(d=f16(b.d), sc=2 * b.scales.nibble(i // 32) + 1, q=q)
