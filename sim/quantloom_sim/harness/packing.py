"""Arrays to and from the bytes of a port."""

import math

import numpy as np
from numpy.typing import ArrayLike, NDArray

from quantloom.errors import InputError
from quantloom.export import Port

_WIDEST_ELEMENT = 64


def pack(port: Port, values: ArrayLike, beats: int) -> NDArray[np.uint8]:
    """Return each beat's bytes, lowest first. Values are signed numbers or plain bit patterns."""
    width, dtype = port.element.width, _dtype(port)
    array = np.asarray(values)
    if array.dtype.kind not in "biu":
        raise InputError(f"port {port.name} takes integers, not {array.dtype}")
    if array.size and not -(1 << width - 1) <= int(array.min()) <= int(array.max()) < 1 << width:
        raise InputError(
            f"port {port.name} has elements of {width} bits, "
            f"which cannot hold {array.min()} to {array.max()}"
        )
    elements = np.broadcast_to(array.astype(dtype), (beats, *port.dimensions))
    count = math.prod(port.dimensions)
    raw = np.ascontiguousarray(elements).reshape(beats, count, 1).view(np.uint8)
    if width % 8 == 0:
        return raw[..., : width // 8].reshape(beats, port.width // 8)
    bits = np.unpackbits(raw, axis=-1, count=width, bitorder="little")
    return np.packbits(bits.reshape(beats, port.width), axis=-1, bitorder="little")


def unpack(port: Port, raw: NDArray[np.uint8]) -> NDArray[np.integer]:
    """Return beats as the narrowest integer type that holds the port's elements."""
    width, dtype = port.element.width, _dtype(port)
    shape = (len(raw), math.prod(port.dimensions))
    if width % 8 == 0:
        elements = raw.reshape(*shape, width // 8)
    else:
        bits = np.unpackbits(raw, axis=-1, count=port.width, bitorder="little")
        elements = np.packbits(bits.reshape(*shape, width), axis=-1, bitorder="little")
    padded = np.zeros((*shape, dtype.itemsize), np.uint8)
    padded[..., : elements.shape[-1]] = elements
    spare_bits = 8 * dtype.itemsize - width
    extended: NDArray[np.integer] = padded.view(dtype) << spare_bits >> spare_bits
    return extended.reshape(len(raw), *port.dimensions)


def bus_words(
    data: NDArray[np.uint8], bus_bytes: int, offset: int, noise: np.random.Generator
) -> NDArray[np.uint8]:
    """Return the words that hold `data` from byte `offset` on, amid noise for a unit to ignore."""
    end = offset + data.size
    words = noise.integers(0, 256, end + -end % bus_bytes, np.uint8)
    words[offset:end] = data.ravel()
    return words.reshape(-1, bus_bytes)


def _dtype(port: Port) -> np.dtype[np.integer]:
    if port.element.width > _WIDEST_ELEMENT:
        raise InputError(f"port {port.name} has elements of more than {_WIDEST_ELEMENT} bits")
    size = next(size for size in (1, 2, 4, 8) if 8 * size >= port.element.width)
    return np.dtype(f"<{'i' if port.element.signed else 'u'}{size}")
