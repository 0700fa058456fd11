"""Short sequences that all parts of a program use, and the places that they agree on."""

import math

from quantloom.core.config import HALF_BYTES, INPUT_BLOCK
from quantloom.npu.config import TILE
from quantloom.npu.instructions import Opcode
from quantloom.vector.operation import Function
from quantloom_sim.compiler.assembler import ALIGNMENT, Assembler, Place, Register, Scratch, aligned

WORD = 4
FLOOR = 2.0**-100
"""What a peak starts from, which keeps every power of two that follows from it in FP32's range."""
LOG2_E = math.log2(math.e)
X, SPARE, THIRD, FOURTH = (Scratch(TILE * n) for n in range(4))

_TOPS = {"Q8_0": 21, "F16": 14, "BF16": 14, "squares": 1}
"""The highest exponent that a peak may have: for each type, and for a sum of squares."""
_EXPONENT_SHIFT, _BIAS = 23, 127


class WorkArea:
    """Hands out places, and hands out again those that were given back."""

    def __init__(self) -> None:
        self.size = 0
        self._sizes: dict[Place, int] = {}
        self._free: list[Place] = []

    def take(self, size: int, alignment: int = ALIGNMENT) -> Place:
        """Return a place of so many bytes."""
        if place := next((each for each in self._free if self._sizes[each] == size), None):
            self._free.remove(place)
            return place
        place = Place("work", aligned(self.size, alignment))
        self.size, self._sizes[place] = aligned(place.offset + size), size
        return place

    def give(self, *places: Place) -> None:
        """Take back places that no job or later instruction reads."""
        self._free += places


def narrow_bytes(type: str, count: int) -> int:
    """Return the size of so many inputs of the core."""
    blocks = -(-count // INPUT_BLOCK)
    return blocks * (INPUT_BLOCK + HALF_BYTES) if type == "Q8_0" else count * HALF_BYTES


def powers(
    asm: Assembler, peak: Register, use: str, up: Register, down: Register | None = None
) -> None:
    """Find the power of two that brings a peak to the top of that use's range, and its inverse."""
    top = _TOPS[use]
    with asm.registers(1) as [exponent]:
        asm.mask(exponent, peak, 0xFF << _EXPONENT_SHIFT)
        asm.move(up, 2 * _BIAS + top << _EXPONENT_SHIFT)
        asm.scalar(Opcode.SUB, up, up, exponent)
        if down:
            asm.add(down, exponent, -top << _EXPONENT_SHIFT)


def norm_floor(epsilon: float) -> float:
    """Return what a norm's peak starts from, so that epsilon stays in range when it is scaled."""
    return max(FLOOR, math.sqrt(epsilon))


def inverse_root(asm: Assembler, total: Register, size: int, up: Register, epsilon: float) -> None:
    """Turn the sum of the squares of `x * up` into the factor that then normalizes it."""
    with asm.registers(1) as [scaled]:
        asm.compute(scaled, up, float(epsilon))
        asm.compute(scaled, scaled, up)
        asm.compute(total, total, 1 / size, scaled, function=Function.RSQRT)
