"""Types whose `q` is a plain bit field, under one scale."""

from quantloom.formats.language import Block, Field, Weight, block_format, cat, f16


@block_format(code=2, weights=32, bytes=18, fields={"d": Field(0, 2), "qs": Field(2, 16)})
def q4_0(b: Block, i: int) -> Weight:
    """Four bits a weight. The low nibbles hold the first half of the block."""
    return Weight(d=f16(b.d), q=b.qs.byte(i % 16).nibble(i // 16) - 8)


@block_format(
    code=3,
    weights=32,
    bytes=20,
    fields={"d": Field(0, 2), "min": Field(2, 2), "qs": Field(4, 16)},
)
def q4_1(b: Block, i: int) -> Weight:
    """Four unsigned bits a weight, added to the block's minimum."""
    return Weight(d=f16(b.d), dmin=-f16(b.min), q=b.qs.byte(i % 16).nibble(i // 16))


@block_format(
    code=6,
    weights=32,
    bytes=22,
    fields={"d": Field(0, 2), "qh": Field(2, 4), "qs": Field(6, 16)},
)
def q5_0(b: Block, i: int) -> Weight:
    """Q4_0 with a fifth bit for each weight."""
    return Weight(d=f16(b.d), q=cat(b.qs.byte(i % 16).nibble(i // 16), b.qh[i]) - 16)


@block_format(
    code=7,
    weights=32,
    bytes=24,
    fields={"d": Field(0, 2), "min": Field(2, 2), "qh": Field(4, 4), "qs": Field(8, 16)},
)
def q5_1(b: Block, i: int) -> Weight:
    """Q4_1 with a fifth bit for each weight."""
    return Weight(d=f16(b.d), dmin=-f16(b.min), q=cat(b.qs.byte(i % 16).nibble(i // 16), b.qh[i]))


@block_format(code=8, weights=32, bytes=34, fields={"d": Field(0, 2), "qs": Field(2, 32)})
def q8_0(b: Block, i: int) -> Weight:
    """A signed byte for each weight."""
    return Weight(d=f16(b.d), q=b.qs.byte(i).signed())
