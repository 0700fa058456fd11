"""The engine's parameters."""

from dataclasses import dataclass, field

from quantloom.bus.axi import Master
from quantloom.core import CoreConfig
from quantloom.errors import InputError, require_range


@dataclass(frozen=True)
class EngineConfig:
    """A core, and how it reaches memory."""

    core: CoreConfig = field(default_factory=CoreConfig)
    addr_bits: int = 32
    axprot: int = 0b010
    """ARPROT and AWPROT: 1 is privileged, 2 non-secure and 4 an instruction."""

    def __post_init__(self) -> None:
        if not isinstance(self.core, CoreConfig):
            raise InputError(f"core must be a CoreConfig, not {self.core!r}")
        require_range("addr_bits", self.addr_bits, 16, 64)
        require_range("axprot", self.axprot, 0, 7)

    @property
    def master(self) -> Master:
        """Its port to memory."""
        return Master(self.addr_bits, self.core.bus_bytes, self.axprot)
