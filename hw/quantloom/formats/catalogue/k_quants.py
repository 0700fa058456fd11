"""The K-quants: 256 weights under one float scale, with an integer scale for each 16 or 32."""

from quantloom.formats.language import Bits, Block, Field, Weight, block_format, cat, f16


def bit_pair(field: Bits, i: int) -> Bits:
    """Weight i's two bits, where 32 bytes hold 128 weights, a pair of bit planes at a time."""
    return field.byte(i // 128 * 32 + i % 32).part(2, i // 32 % 4)


def six_bit_scales(scales: Bits, j: int) -> tuple[Bits, Bits]:
    """`sc` and `m` of sub-block j. The last four borrow the top bits of the first four's bytes."""
    if j < 4:
        return scales.byte(j)[:6], scales.byte(j + 4)[:6]
    low = scales.byte(j + 4)
    return cat(low[:4], scales.byte(j - 4)[6:]), cat(low[4:], scales.byte(j)[6:])


@block_format(
    code=10,
    weights=256,
    bytes=84,
    fields={"scales": Field(0, 16), "qs": Field(16, 64), "d": Field(80, 2), "dmin": Field(82, 2)},
)
def q2_k(b: Block, i: int) -> Weight:
    """Two bits a weight, with a 4-bit scale and minimum for each 16."""
    scales = b.scales.byte(i // 16)
    return Weight(d=f16(b.d), sc=scales[:4], q=bit_pair(b.qs, i), dmin=f16(b.dmin), m=scales[4:])


@block_format(
    code=11,
    weights=256,
    bytes=110,
    fields={
        "hmask": Field(0, 32),
        "qs": Field(32, 64),
        "scales": Field(96, 12),
        "d": Field(108, 2),
    },
)
def q3_k(b: Block, i: int) -> Weight:
    """Three bits a weight, with a signed 6-bit scale for each 16."""
    j = i // 16
    sc = cat(b.scales.byte(j % 8).nibble(j // 8), b.scales.byte(8 + j % 4).part(2, j // 4))
    q = cat(bit_pair(b.qs, i), b.hmask.byte(i % 32)[i // 32])
    return Weight(d=f16(b.d), sc=sc - 32, q=q - 4)


@block_format(
    code=12,
    weights=256,
    bytes=144,
    fields={"d": Field(0, 2), "dmin": Field(2, 2), "scales": Field(4, 12), "qs": Field(16, 128)},
)
def q4_k(b: Block, i: int) -> Weight:
    """Four bits a weight, with a 6-bit scale and minimum for each 32."""
    sc, m = six_bit_scales(b.scales, i // 32)
    q = b.qs.byte(i // 64 * 32 + i % 32).nibble(i // 32 % 2)
    return Weight(d=f16(b.d), sc=sc, q=q, dmin=f16(b.dmin), m=m)


@block_format(
    code=13,
    weights=256,
    bytes=176,
    fields={
        "d": Field(0, 2),
        "dmin": Field(2, 2),
        "scales": Field(4, 12),
        "qh": Field(16, 32),
        "qs": Field(48, 128),
    },
)
def q5_k(b: Block, i: int) -> Weight:
    """Q4_K with a fifth bit for each weight."""
    sc, m = six_bit_scales(b.scales, i // 32)
    q = cat(b.qs.byte(i // 64 * 32 + i % 32).nibble(i // 32 % 2), b.qh.byte(i % 32)[i // 32])
    return Weight(d=f16(b.d), sc=sc, q=q, dmin=f16(b.dmin), m=m)


@block_format(
    code=14,
    weights=256,
    bytes=210,
    fields={
        "ql": Field(0, 128),
        "qh": Field(128, 64),
        "scales": Field(192, 16),
        "d": Field(208, 2),
    },
)
def q6_k(b: Block, i: int) -> Weight:
    """Six bits a weight, with a signed 8-bit scale for each 16."""
    q = cat(b.ql.byte(i // 128 * 64 + i % 64).nibble(i // 64 % 2), bit_pair(b.qh, i))
    return Weight(d=f16(b.d), sc=b.scales.byte(i // 16).signed(), q=q - 32)
