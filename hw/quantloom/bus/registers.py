"""How a map of registers is described."""

from dataclasses import dataclass
from enum import Enum

WORD_BITS = 32
WINDOW_BITS = 12
"""The registers lie in a window of 4 KiB."""


class Access(Enum):
    """How software may use a register."""

    CONSTANT = "constant"
    READ = "read"
    READ_WRITE = "read, write"
    WRITE = "write"
    CLEAR = "read, write 1 to clear"


@dataclass(frozen=True)
class Field:
    """Some bits of a register. Fields follow each other from bit 0."""

    name: str
    meaning: str
    bits: int = 1


@dataclass(frozen=True)
class Register:
    """One 32-bit word, of which the low `bits` exist. The rest read as zero."""

    name: str
    offset: int
    access: Access
    meaning: str
    fields: tuple[Field, ...] = ()
    bits: int = WORD_BITS
    value: int = 0
    """What it reads after reset."""

    @property
    def width(self) -> int:
        return sum(field.bits for field in self.fields) if self.fields else self.bits

    def shift(self, name: str) -> int:
        """Return the lowest bit of a field."""
        index = [field.name for field in self.fields].index(name)
        return sum(field.bits for field in self.fields[:index])

    def mask(self, *names: str) -> int:
        """Return the bits of these fields."""
        return sum((1 << f.bits) - 1 << self.shift(f.name) for f in self.fields if f.name in names)


def constant(name: str, offset: int, meaning: str, value: int) -> Register:
    """Return a register that tells how the unit was built."""
    return Register(name, offset, Access.CONSTANT, meaning, value=value)


def setting(name: str, offset: int, meaning: str, bits: int = WORD_BITS) -> Register:
    """Return a register that keeps what is written."""
    return Register(name, offset, Access.READ_WRITE, meaning, bits=bits)


def address(name: str, offset: int, meaning: str, bits: int) -> list[Register]:
    """Return the two registers of an address."""
    low = min(bits, WORD_BITS)
    return [
        setting(f"{name}_LOW", offset, f"The address of {meaning}.", low),
        setting(f"{name}_HIGH", offset + 4, "Its bits from 32 up.", bits - low),
    ]
