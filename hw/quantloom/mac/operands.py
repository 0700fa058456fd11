"""Operands as the cells take them. Each is unpacked once, for its whole row or column.

An operand has a field for each datapath that was generated, and those of other modes are zero, so
that datapaths can join with an OR instead of a multiplexer.
"""

from collections.abc import Mapping, Sequence

from amaranth import Cat, Value, signed
from amaranth.hdl import ShapeLike, ValueLike
from amaranth.lib import data

from quantloom.arith.floats import OperandShape
from quantloom.arith.narrow import INTEGER_BITS
from quantloom.lib.logic import Struct, gated, pack, select
from quantloom.mac.config import FLOAT_TYPES, TRIT_BITS, MacConfig
from quantloom.mac.ports import POSITION_BITS


class Operands:
    """The layouts of A's and B's unpacked elements, and the logic that fills them."""

    def __init__(self, config: MacConfig) -> None:
        self._config = config
        types = [FLOAT_TYPES[mode] for mode in config.float_modes]
        self.floats = OperandShape(types) if types else None
        a: dict[str, ShapeLike] = {"real": self.floats.layout} if self.floats else {}
        b = dict(a)
        if config.integer_modes:
            a["integer"] = signed(INTEGER_BITS)
        if "int8" in config.modes:
            b["integer"] = signed(INTEGER_BITS)
        if "ternary" in config.modes:
            b["trit"] = TRIT_BITS
        if config.sparse:
            b["position"] = POSITION_BITS
        self.a_layout, self.b_layout = data.StructLayout(a), data.StructLayout(b)

    def a(self, word: Value, in_mode: Mapping[str, Value]) -> Struct:
        """Unpack an element of A, given a select for each generated mode."""
        is_integer = Cat(in_mode[mode] for mode in self._config.integer_modes).any()
        return pack(self.a_layout, real=self._real(word, in_mode), integer=gated(is_integer, word))

    def b(self, word: Value, position: ValueLike, in_mode: Mapping[str, Value]) -> Struct:
        """Unpack an element of B likewise."""
        return pack(
            self.b_layout,
            real=self._real(word, in_mode),
            integer=gated(in_mode.get("int8", 0), word),
            trit=gated(in_mode.get("ternary", 0), word),
            position=position,
        )

    def _real(self, word: Value, in_mode: Mapping[str, Value]) -> ValueLike:
        selects = [in_mode[mode] for mode in self._config.float_modes]
        return self.floats.unpack(word, selects) if self.floats else 0

    def pick(self, group: Sequence[Struct], position: Value) -> Struct:
        """The element of a group of A that meets a non-zero of a sparse B."""
        return data.View(self.a_layout, select(position, [Value.cast(a) for a in group]))


def skips_special(group: Sequence[Struct], positions: Sequence[Value]) -> Value:
    """Whether an infinity or NaN of A meets a zero that B left out; a dense product gives NaN."""
    skipped: list[Value] = [
        a.real.special & Cat(position != place for position in positions).all()
        for place, a in enumerate(group)
    ]
    return Cat(skipped).any()
