"""ASTC's bounded integer sequences with no plain bits, unpacked by bit logic on whole arrays."""

import numpy as np
from numpy.typing import NDArray

Bytes = NDArray[np.uint8]


def _packs(data: Bytes, count: int, digits: int, width: int) -> Bytes:
    """Bits [width, sequences, packs]. Those past the end of a sequence read as zero."""
    stored = -(-count * width // digits)
    packs = -(-count // digits)
    bits = np.unpackbits(data, axis=1, count=stored, bitorder="little")
    padded = np.pad(bits, ((0, 0), (0, packs * width - stored)))
    return np.moveaxis(padded.reshape(len(data), packs, width), 2, 0)


def trits(data: Bytes, count: int) -> Bytes:
    """The first `count` base-3 digits in each row of bytes."""
    t = _packs(data, count, digits=5, width=8)
    both_two = t[2] & t[3] & t[4]
    last_two = t[5] & t[6]
    c = np.where(both_two, t[[0, 1, 5, 6, 7]], t[:5])
    fifth = np.where(both_two | last_two, 2, t[7])
    fourth = np.where(both_two, 2, np.where(last_two, t[7], t[5] + 2 * t[6]))

    low_full, middle_full = c[0] & c[1], c[2] & c[3]
    third = np.where(low_full | middle_full, 2, c[4])
    second = np.where(low_full, c[4], np.where(middle_full, 2, c[2] + 2 * c[3]))
    first = np.where(low_full, (c[2] & (1 - c[3])) + 2 * c[3], c[0] + 2 * c[1])
    return np.stack([first, second, third, fourth, fifth], axis=2).reshape(len(data), -1)[:, :count]


def quints(data: Bytes, count: int) -> Bytes:
    """The first `count` base-5 digits in each row of bytes."""
    q = _packs(data, count, digits=3, width=7)
    escaped = q[1] & q[2]
    two_fours = escaped & (1 - q[5]) & (1 - q[6])
    low = q[0] + np.where(escaped, 2 * (1 - q[5]) + 4 * (1 - q[6]), 2 * q[1] + 4 * q[2])
    high = q[3] + 2 * q[4]

    first = np.where(two_fours, 4, np.where(low == 5, high, low))
    second = np.where(two_fours | (low == 5), 4, high)
    third = np.where(two_fours, np.where(q[0], 4, high), np.where(escaped, 4, q[5] + 2 * q[6]))
    return np.stack([first, second, third], axis=2).reshape(len(data), -1)[:, :count]
