"""What a unit's Verilog is written for."""

from dataclasses import dataclass

from quantloom.errors import choose

TARGETS = ("fpga", "asic")
RESETS = ("sync", "async", "async-low")


@dataclass(frozen=True)
class Style:
    """The target and the kind of reset. Neither changes what a unit does in any cycle."""

    target: str = "fpga"
    """`fpga` leaves memories for synthesis to infer; `asic` gives each a module of its own."""
    reset: str = "sync"
    """`sync` and `async` have the active-high port `rst`; `async-low` has `rst_n`."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "target", choose("target", self.target, TARGETS))
        object.__setattr__(self, "reset", choose("reset style", self.reset, RESETS))

    @property
    def resets_low(self) -> bool:
        return self.reset == "async-low"


DEFAULT_STYLE = Style()
