"""Types in which a nibble indexes a table of 16 values."""

from gguf import quants

from quantloom.formats.language import (
    Block,
    Field,
    Table,
    Weight,
    block_format,
    cat,
    e8m0,
    f16,
    ue4m3,
)

NON_LINEAR = Table(quants.IQ4_NL.kvalues)
DOUBLED_E2M1 = Table(quants.MXFP4.kvalues)


@block_format(code=20, weights=32, bytes=18, fields={"d": Field(0, 2), "qs": Field(2, 16)})
def iq4_nl(b: Block, i: int) -> Weight:
    """Q4_0's layout, with levels that lie closer together near zero."""
    return Weight(d=f16(b.d), q=NON_LINEAR[b.qs.byte(i % 16).nibble(i // 16)])


@block_format(
    code=23,
    weights=256,
    bytes=136,
    fields={
        "d": Field(0, 2),
        "scales_h": Field(2, 2),
        "scales_l": Field(4, 4),
        "qs": Field(8, 128),
    },
)
def iq4_xs(b: Block, i: int) -> Weight:
    """IQ4_NL's levels, with a signed 6-bit scale for each 32 weights."""
    j = i // 32
    sc = cat(b.scales_l.nibble(j), b.scales_h.part(2, j))
    q = NON_LINEAR[b.qs.byte(16 * j + i % 16).nibble(i // 16 % 2)]
    return Weight(d=f16(b.d), sc=sc - 32, q=q)


@block_format(code=39, weights=32, bytes=17, fields={"e": Field(0, 1), "qs": Field(1, 16)})
def mxfp4(b: Block, i: int) -> Weight:
    """4-bit floats under a power of two. `q` is twice the float, and `d` half the scale."""
    return Weight(d=e8m0(b.e) / 2, q=DOUBLED_E2M1[b.qs.byte(i % 16).nibble(i // 16)])


@block_format(code=40, weights=64, bytes=36, fields={"d": Field(0, 4), "qs": Field(4, 32)})
def nvfp4(b: Block, i: int) -> Weight:
    """4-bit floats, with an 8-bit float scale for each 16. `q` and `d` are as in MXFP4."""
    j = i // 16
    q = DOUBLED_E2M1[b.qs.byte(8 * j + i % 8).nibble(i // 8 % 2)]
    return Weight(d=ue4m3(b.d.byte(j)) / 2, q=q)
