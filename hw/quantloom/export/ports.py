"""A unit's signature as flat Verilog ports, one for each field."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from fnmatch import fnmatchcase

from amaranth import Const, Shape
from amaranth.hdl import ShapeLike
from amaranth.lib import data, wiring

from quantloom.export.style import DEFAULT_STYLE, Style
from quantloom.lib.unit import Unit

CLOCK = "clk"
RESET = "rst"
LOW_RESET = "rst_n"
SCAN_ENABLE = "scan_enable"

_COMMON_NOTES = {
    CLOCK: "Clock; everything happens on its rising edge.",
    SCAN_ENABLE: "Holds the clock gate open, for scan test. Tie it low if you have none.",
    "*_valid": "A beat is offered. It stays, unchanged, until it is taken.",
    "*_ready": "The offered beat is taken at this edge.",
}
_RESET_NOTES = {
    "sync": "Synchronous reset, active high. Hold it for one cycle or more before first use.",
    "async": "Asynchronous reset, active high. Hold it over an edge; release it with the clock.",
    "async-low": "Asynchronous reset, active low. Hold it over an edge; release it with the clock.",
}


@dataclass(frozen=True)
class Port:
    """One Verilog port. An array of integers is packed, with element 0 in the lowest bits."""

    name: str
    is_input: bool
    element: Shape
    dimensions: tuple[int, ...]
    member: str
    """The signature member that holds it, with `__` between the parts of its path."""
    note: str

    @property
    def width(self) -> int:
        return self.element.width * math.prod(self.dimensions)

    @property
    def range(self) -> str:
        """The bit range of its declaration, empty for a single bit."""
        return f"[{self.width - 1}:0]" if self.width > 1 else ""


def ports_of(unit: Unit, style: Style = DEFAULT_STYLE) -> list[Port]:
    """Return the ports of the exported module: clock, reset, then the signature in order."""
    reset = LOW_RESET if style.resets_low else RESET
    notes = [(reset, _RESET_NOTES[style.reset]), *unit.port_notes().items(), *_COMMON_NOTES.items()]

    def note(name: str) -> str:
        return next((text for pattern, text in notes if fnmatchcase(name, pattern)), "")

    common = [CLOCK, reset, *[SCAN_ENABLE] * style.clock_gating]
    ports = [Port(name, True, Shape(1), (), name, note(name)) for name in common]
    for path, member, value in unit.signature.flatten(unit):
        if not is_wired(value):
            continue
        stem = "_".join(str(part) for part in path if part != "payload")
        ports += [
            Port(name, member.flow == wiring.In, element, dimensions, member_name(path), note(name))
            for name, element, dimensions in _fields(stem, member.shape)
        ]
    return ports


def member_name(path: tuple[str | int, ...]) -> str:
    """Return the port name that Amaranth gives to a signature member."""
    return "__".join(map(str, path))


def is_wired(value: object) -> bool:
    """Tell a real member from the constant `ready` or `valid` of a stream that never waits."""
    return not isinstance(value, Const)


def _fields(name: str, shape: ShapeLike) -> Iterator[tuple[str, Shape, tuple[int, ...]]]:
    """Yield name, element and dimensions of each port in `shape`, lowest bits first."""
    if isinstance(shape, type) and issubclass(shape, data.Struct):
        shape = data.Layout.cast(shape)
    element, dimensions = shape, []
    while isinstance(element, data.ArrayLayout):
        dimensions.append(element.length)
        element = element.elem_shape
    if isinstance(element, data.StructLayout) and isinstance(shape, data.Layout):
        for key, field in shape:
            yield from _fields(f"{name}_{key}", field.shape)
    elif Shape.cast(shape).width:
        yield name, Shape.cast(element), tuple(dimensions)
