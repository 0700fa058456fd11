"""The platform that components see in an ASIC export. Otherwise it is a `Dsp`, or a user's."""

from dataclasses import dataclass, field

from amaranth import Value

FREE_DOMAIN = "free"
"""With clock gating, the domain whose clock never stops."""


@dataclass(frozen=True, eq=False)
class Asic:
    """A component may take another form for it, but must do the same in every cycle."""

    gates_clock: bool
    at_work: list[Value] = field(default_factory=list)
    enables: list[tuple[Value, Value]] = field(default_factory=list)
    """Conditions, each with a register that need change only then."""


def is_asic(platform: object) -> bool:
    """Say whether the logic is for cells and SRAMs, and not for LUTs, DSPs and block RAMs."""
    return isinstance(platform, Asic)


def keep_clock(platform: object, condition: Value) -> None:
    """Keep a gated clock running while there is work that no port shows. It cannot restart it."""
    if isinstance(platform, Asic):
        platform.at_work.append(condition)


def ungated(platform: object) -> str:
    """Return the domain for registers that must see every cycle."""
    return FREE_DOMAIN if isinstance(platform, Asic) and platform.gates_clock else "sync"
