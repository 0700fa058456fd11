"""The engine at the far end of a link."""

import time

from quantloom.bus.registers import WORD_BITS
from quantloom.core import CoreConfig
from quantloom.engine import EngineConfig
from quantloom.engine.registers import IDENTITY, VERSION, register_map
from quantloom.errors import CheckFailed, InputError
from quantloom.formats import Format
from quantloom_sim.device.engine_job import Counters, EngineJob, EngineReply
from quantloom_sim.device.link import Link

_REGISTER_BYTES = WORD_BITS // 8
_COUNTERS = ("WORKING", "READ_WAIT", "WRITE_WAIT")


class RemoteEngine:
    """Finds out how the engine was built, stops what it was doing, and runs jobs on it.

    A request and its reply take milliseconds over USB, so registers are read many at a time, and
    written only when they change.
    """

    def __init__(self, link: Link) -> None:
        self._link = link
        self._registers = register_map(EngineConfig())  # for offsets, which all engines share
        self._known = self._read(*self._registers)
        if self._known["IDENTITY"] != IDENTITY or self._known["VERSION"] < VERSION:
            raise InputError(f"{link.name} has no engine that this quantloom knows")
        self._command("abort")
        self._wait()
        for name in ("EVENTS", "FLAGS"):
            link.write_register(self._registers[name].offset, (1 << WORD_BITS) - 1)

    def has(self, format: Format) -> bool:
        """Say whether a format with this one's code is built in."""
        word, bit = divmod(format.code, WORD_BITS)
        return bool(self._known[f"FORMATS{word}"] >> bit & 1)

    def core(self, format: Format) -> CoreConfig:
        """Return the engine's core, as far as it matters to that format."""
        shape = self._registers["SHAPE"]
        sizes = {
            name: (self._known["SHAPE"] & shape.mask(name)) >> shape.shift(name)
            for name in ("lanes", "bus_bytes", "vectors")
        }
        return CoreConfig((format,), **sizes, buffer_bytes=self._known["BUFFER_BYTES"])

    def run(self, job: EngineJob) -> EngineReply:
        """Run one job. The reply's flags are those of all jobs so far."""
        for name, value in job.register_values().items():
            if self._known[name] != value:
                self._link.write_register(self._registers[name].offset, value)
                self._known[name] = value
        self._command("start", "clear_counters")
        after, events = self._wait(), self._registers["EVENTS"]
        if after["EVENTS"] != events.mask("done"):
            names = [
                each.name for each in events.fields if after["EVENTS"] & events.mask(each.name)
            ]
            said = ", ".join(names) or "nothing; was it reset?"
            raise CheckFailed(f"after a job, {self._link.name} reported {said}")
        counts = [after[name] for name in _COUNTERS]
        return EngineReply(sum(counts), after["FLAGS"], Counters(*counts))

    def _command(self, *names: str) -> None:
        command = self._registers["COMMAND"]
        self._link.write_register(command.offset, command.mask(*names))

    def _wait(self) -> dict[str, int]:
        """Return the registers once the engine is idle. STATUS is read first, so all are final."""
        deadline = time.monotonic() + self._link.timeout
        while True:
            values = self._read("STATUS", "EVENTS", "FLAGS", *_COUNTERS)
            if not values["STATUS"] & self._registers["STATUS"].mask("busy"):
                return values
            if time.monotonic() > deadline:
                raise CheckFailed(
                    f"timeout: {self._link.name} is still busy after {self._link.timeout:g} s"
                )

    def _read(self, *names: str) -> dict[str, int]:
        places = {name: self._registers[name].offset // _REGISTER_BYTES for name in names}
        first, last = min(places.values()), max(places.values())
        words = self._link.read_registers(first * _REGISTER_BYTES, last - first + 1)
        return {name: words[place - first] for name, place in places.items()}
