"""GGUF's metadata values. They stay as their bytes, so that a copy loses nothing."""

import struct
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeAlias

from gguf import GGUFValueType

Value: TypeAlias = "int | float | str | list[Value]"

U32 = struct.Struct("<I")
U64 = struct.Struct("<Q")
ARRAY_START = struct.Struct("<IQ")
STRING = int(GGUFValueType.STRING)
ARRAY = int(GGUFValueType.ARRAY)
NUMBERS: dict[int, struct.Struct] = {
    GGUFValueType.UINT8: struct.Struct("<B"),
    GGUFValueType.INT8: struct.Struct("<b"),
    GGUFValueType.UINT16: struct.Struct("<H"),
    GGUFValueType.INT16: struct.Struct("<h"),
    GGUFValueType.UINT32: U32,
    GGUFValueType.INT32: struct.Struct("<i"),
    GGUFValueType.UINT64: U64,
    GGUFValueType.INT64: struct.Struct("<q"),
    GGUFValueType.FLOAT32: struct.Struct("<f"),
    GGUFValueType.FLOAT64: struct.Struct("<d"),
    GGUFValueType.BOOL: struct.Struct("<?"),
}


def decode_text(raw: bytes) -> str:
    """Read a name. Bytes that are not UTF-8 survive as they do in a command line."""
    return raw.decode("utf-8", "surrogateescape")


def pack_text(text: str) -> bytes:
    """Return a GGUF string: its length, then its bytes."""
    raw = text.encode("utf-8", "surrogateescape")
    return U64.pack(len(raw)) + raw


@dataclass(frozen=True)
class Field:
    """One metadata value: GGUF's id of its type, and its bytes."""

    kind: int
    raw: bytes

    @classmethod
    def of(cls, value: float | str | Sequence[int] | Sequence[str]) -> "Field":
        """Make a string, a UINT32, a FLOAT32, or an array of at least one of them."""
        if isinstance(value, str):
            return cls(STRING, pack_text(value))
        if isinstance(value, int):
            return cls(GGUFValueType.UINT32, U32.pack(value))
        if isinstance(value, float):
            return cls(GGUFValueType.FLOAT32, NUMBERS[GGUFValueType.FLOAT32].pack(value))
        items = [cls.of(item) for item in value]
        start = ARRAY_START.pack(items[0].kind, len(items))
        return cls(ARRAY, start + b"".join(item.raw for item in items))

    @property
    def value(self) -> Value:
        """The value, decoded anew each time."""
        return self._decode(self.kind, 0)[0]

    def _decode(self, kind: int, place: int) -> tuple[Value, int]:
        if kind == STRING:
            start = place + U64.size
            end = start + U64.unpack_from(self.raw, place)[0]
            return decode_text(self.raw[start:end]), end
        if kind == ARRAY:
            item_kind, count = ARRAY_START.unpack_from(self.raw, place)
            place += ARRAY_START.size
            items = []
            for _ in range(count):
                item, place = self._decode(item_kind, place)
                items.append(item)
            return items, place
        return NUMBERS[kind].unpack_from(self.raw, place)[0], place + NUMBERS[kind].size

    def whole_number(self) -> int | None:
        """Return the value if it is an integer, of any width."""
        value = self.value if self.kind in NUMBERS else None
        return value if type(value) is int else None

    def flat_array(self, most_items: int) -> list[Value] | None:
        """Return the value if it is an array of at most that many numbers or strings."""
        if self.kind != ARRAY:
            return None
        item_kind, count = ARRAY_START.unpack_from(self.raw)
        value = self.value if item_kind != ARRAY and count <= most_items else None
        return value if isinstance(value, list) else None
