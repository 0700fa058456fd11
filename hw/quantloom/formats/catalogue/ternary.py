"""Ternary and binary types."""

from quantloom.formats.catalogue.k_quants import bit_pair
from quantloom.formats.language import Block, Field, Table, Weight, block_format, f16

# A byte is a fraction of 256, and column n is its n-th base-3 digit after the point.
BASE_3_DIGITS = Table([[(byte * 3**n % 256 * 3) >> 8 for n in range(5)] for byte in range(256)])


@block_format(
    code=34,
    weights=256,
    bytes=54,
    fields={"qs": Field(0, 48), "qh": Field(48, 4), "d": Field(52, 2)},
)
def tq1_0(b: Block, i: int) -> Weight:
    """Five base-3 digits a byte, and four in `qh`. Digit n is `((byte * 3^n & 255) * 3) >> 8`."""
    if i < 160:
        byte, n = b.qs.byte(i % 32), i // 32
    elif i < 240:
        byte, n = b.qs.byte(32 + i % 16), (i - 160) // 16
    else:
        byte, n = b.qh.byte(i % 4), (i - 240) // 4
    return Weight(d=f16(b.d), q=BASE_3_DIGITS[byte, n] - 1)


@block_format(code=35, weights=256, bytes=66, fields={"qs": Field(0, 64), "d": Field(64, 2)})
def tq2_0(b: Block, i: int) -> Weight:
    """A ternary weight in two bits. Code 3, which no encoder writes, means +2."""
    return Weight(d=f16(b.d), q=bit_pair(b.qs, i) - 1)


@block_format(code=41, weights=128, bytes=18, fields={"d": Field(0, 2), "qs": Field(2, 16)})
def q1_0(b: Block, i: int) -> Weight:
    """One bit a weight: -1 or +1."""
    return Weight(d=f16(b.d), q=2 * b.qs[i] - 1)


@block_format(code=42, weights=64, bytes=18, fields={"d": Field(0, 2), "qs": Field(2, 16)})
def q2_0(b: Block, i: int) -> Weight:
    """Two bits a weight, in order: -1, 0, +1 or +2."""
    return Weight(d=f16(b.d), q=b.qs.part(2, i) - 1)
