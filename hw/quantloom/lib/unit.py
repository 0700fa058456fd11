"""What a component tells the export about itself."""

import warnings
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from amaranth import Cat, Value
from amaranth.hdl import UnusedElaboratable
from amaranth.lib import wiring

# A unit is often made only for its ports, or for Verilog that is in the cache already.
warnings.filterwarnings("ignore", category=UnusedElaboratable, module=".*quantloom")

# Amaranth's stubs make Component generic, but the real class takes no type argument.
if TYPE_CHECKING:
    Component = wiring.Component[Any]
else:
    Component = wiring.Component

DEFAULT_PREFIX = "ql_"
"""What the names of exported modules, files and C functions start with."""

LOGIC = ("luts", "ffs")
EVERYTHING = (*LOGIC, "dsps", "brams")
Saving = tuple[bool, str, Sequence[str]]
"""Whether a unit has room to shrink this way, how, and the resources that it would save."""


class Unit(Component):
    """A component that can be exported, simulated and synthesized alone.

    It runs in the `sync` domain, exported as `clk` and a synchronous, active-high `rst`.
    """

    name: ClassVar[str]
    """The Verilog module's name, without the prefix."""

    def constants(self) -> Mapping[str, int]:
        """Codes, sizes and latencies for the Verilog header, by upper-case name."""
        return {}

    def port_notes(self) -> Mapping[str, str]:
        """Lines for the port table, by flat port name or glob; the first match counts."""
        return {}

    def waker(self) -> Value | None:
        """What restarts a gated clock within the cycle, or None if the unit needs every edge."""
        return None

    def companions(self) -> Sequence["Unit"]:
        """Further top modules that ship in the same bundle."""
        return ()

    def extra_files(self, prefix: str) -> Mapping[str, str]:
        """Further texts for the bundle, by file name."""
        return {}

    def fingerprint(self) -> str | None:
        """A text that settles the unit's logic, given this package's source, or None.

        With one, a later process can take the Verilog from the cache without elaborating.
        """
        return None

    def savings(self) -> Iterator[Saving]:
        """What to suggest when the unit does not fit."""
        return iter(())

    def library_sources(self) -> Sequence[Path]:
        """Outside Verilog that the unit instantiates."""
        return ()


class StreamUnit(Unit):
    """A unit that only its streams can give work."""

    def waker(self) -> Value:
        ports = self.signature.flatten(self)
        valids: Value = Cat(value for path, _, value in ports if path[-1] == "valid")
        return valids.any()
