"""The engine's registers by name, and a memory, for a cocotb test of the user's own design."""

from collections.abc import Mapping
from typing import Any

from cocotb.triggers import RisingEdge
from cocotbext.axi import AxiBus, AxiRam

from quantloom.bus.registers import Register
from quantloom_sim.device.cocotb_ports import register_master, stall_every_channel
from quantloom_sim.device.engine_job import COUNTERS, Counters, EngineJob
from quantloom_sim.harness import in_bench

_ADDRESS_SPACE = 1 << 62
"""AxiRam is sparse, and wraps addresses at its size."""


class EngineDriver:
    """Drives an engine whose ports, such as `<prefix>s_axil_awaddr`, are signals in `scope`.

    Make it after the first reset. `reset`, if given, resets the bus models too, at `reset_level`.
    """

    def __init__(
        self,
        registers: Mapping[str, Register],
        *,
        scope: Any,
        clock: Any,
        reset: Any = None,
        prefix: str = "",
        reset_level: bool = True,
    ) -> None:
        self.registers = registers
        self.irq = scope[f"{prefix}irq"]
        self.control = register_master(scope, clock, reset, prefix, reset_level)
        self.memory = AxiRam(
            AxiBus.from_prefix(scope, f"{prefix}m_axi"),
            clock,
            reset,
            reset_level,
            size=_ADDRESS_SPACE,
        )

    def stall_every_channel(self, chance: float, seed: int) -> None:
        """Put random gaps and back-pressure on all ten channels."""
        stall_every_channel(self.control, self.memory, chance, seed)

    async def read(self, name: str) -> int:
        """Read a register."""
        return int(await self.control.read_dword(self.registers[name].offset))

    async def write(self, name: str, value: int) -> None:
        """Write a register."""
        await self.control.write_dword(self.registers[name].offset, value)

    async def fields(self, name: str) -> set[str]:
        """Return the names of a register's bits that are set."""
        register, value = self.registers[name], await self.read(name)
        return {field.name for field in register.fields if value & register.mask(field.name)}

    async def command(self, *names: str) -> None:
        """Write `start`, `abort` or `clear_counters`."""
        await self.write("COMMAND", self.registers["COMMAND"].mask(*names))

    async def describe(self, job: EngineJob) -> None:
        """Write the job registers, unchecked."""
        for name, value in job.register_values().items():
            await self.write(name, value)

    async def take_events(self) -> set[str]:
        """Return the events that are set, and clear them."""
        events = await self.fields("EVENTS")
        await self.write("EVENTS", self.registers["EVENTS"].mask(*events))
        return events

    async def interrupt(self) -> None:
        """Wait until `irq` is high."""
        if not in_bench.known(self.irq):
            await RisingEdge(self.irq)

    async def counters(self) -> Counters:
        """Read the cycle counters."""
        return Counters(*[await self.read(name) for name in COUNTERS])
