"""A format of one's own, with an encoder and a reference decoder.

quantloom reference --format-file examples/formats/nf3.py
"""

import numpy as np

from quantloom.formats.language import Field, Table, Weight, block_format, f16

LEVELS = [-30, -19, -11, -3, 3, 11, 19, 30]
LEVEL = Table(LEVELS)


def encode(weights):
    """Floats [blocks, 32] to bytes [blocks, 14]."""
    d = (np.abs(weights).max(axis=1, keepdims=True) / 30).astype("<f2")
    codes = np.abs(weights[..., None] - d[..., None] * np.float32(LEVELS)).argmin(axis=2)
    bits = np.unpackbits(codes.astype(np.uint8)[..., None], axis=2, count=3, bitorder="little")
    packed = np.packbits(bits.reshape(-1, 96), axis=1, bitorder="little")
    return np.hstack([d.view(np.uint8), packed])


def decode(blocks):
    """Bytes [blocks, 14] to exact weights [blocks, 32], without the description."""
    d = blocks[:, :2].copy().view("<f2").astype(np.float64)
    bits = np.unpackbits(blocks[:, 2:], axis=1, bitorder="little").reshape(-1, 32, 3)
    return d * np.take(LEVELS, bits @ [1, 2, 4])


@block_format(
    code=128,
    weights=32,
    bytes=14,
    fields={"d": Field(at=0, bytes=2), "codes": Field(at=2, bytes=12)},
    encoder=encode,
    reference=decode,
)
def nf3(b, i):
    """Three bits a weight, on levels that suit a bell curve."""
    return Weight(d=f16(b.d), q=LEVEL[b.codes.part(3, i)])
