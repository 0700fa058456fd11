"""The engine's register protocol, on any `Device`. `jobs.c` is the same in C."""

from collections.abc import Iterable

from quantloom.bus.registers import WORD_BITS
from quantloom.core import CoreConfig
from quantloom.engine import EngineConfig
from quantloom.engine.registers import IDENTITY, VERSION, register_map
from quantloom.errors import CheckFailed, InputError
from quantloom.formats import F16, Format
from quantloom_sim.device.device import Device
from quantloom_sim.device.engine_job import COUNTERS, Counters, EngineJob

_ALL_BITS = (1 << WORD_BITS) - 1
_MOST_INTERRUPTS = 8
"""In one wait. The engine holds two jobs, so more mean that it will never be done."""


class EngineHost:
    """Finds out how the engine was built, stops what it was doing, and runs jobs on it.

    A request takes milliseconds over USB, so `changes_only` leaves out the writes of job registers
    that hold their value already. Without it, jobs take the same cycles as under the C driver.
    """

    def __init__(self, device: Device, *, changes_only: bool = False) -> None:
        self._device, self._changes_only = device, changes_only
        # All engines share their offsets and fields, and this one is the quickest to describe.
        self._registers = register_map(EngineConfig(CoreConfig((F16,))))
        self._known = self._read(*self._registers)
        if self._known["IDENTITY"] != IDENTITY or self._known["VERSION"] < VERSION:
            raise InputError(f"{device.name} has no engine that this quantloom knows")
        self._events = 0
        """Those that were acknowledged since the last `finish`."""
        self._has_jobs = False
        self._write("IRQ_ENABLE", _ALL_BITS)
        self._abort()

    def has(self, format: Format) -> bool:
        """Say whether a format with this one's code is built in."""
        word, bit = divmod(format.code, WORD_BITS)
        return bool(self._known[f"FORMATS{word}"] >> bit & 1)

    def core(self, format: Format) -> CoreConfig:
        """Return the engine's core, as far as it matters to that format."""
        sizes = {name: self._shape(name) for name in ("lanes", "bus_bytes", "vectors")}
        # An engine without that register reads zero there.
        sizes["narrow_lanes"] = self._known["NARROW_LANES"] or sizes["lanes"]
        return CoreConfig((format,), **sizes, buffer_bytes=self._known["BUFFER_BYTES"])

    def run(self, jobs: Iterable[EngineJob]) -> tuple[int, Counters]:
        """Run jobs back to back, and return their flags and counters."""
        for job in jobs:
            self.start(job)
        return self.finish()

    def start(self, job: EngineJob) -> None:
        """Queue a job, as soon as there is room."""
        is_wide = self._shape("addr_bits") > WORD_BITS
        for name, value in job.register_values().items():
            exists = is_wide or not name.endswith("_HIGH")
            if exists and not (self._changes_only and self._known[name] == value):
                self._write(name, value)
                self._known[name] = value
        if self._has_jobs:
            self._wait_while("queue_full")
            self._refuse_faults(self._events | self._read("EVENTS")["EVENTS"])
            self._command("start")
        else:
            self._command("start", "clear_counters")
        self._has_jobs = True

    def finish(self) -> tuple[int, Counters]:
        """Wait for the jobs that were started, and return their flags and counters."""
        self._wait_while("busy")
        after = self._read("EVENTS", "IRQ_ENABLE", "FLAGS", *COUNTERS)
        events = self._events | after["EVENTS"]
        self._refuse_faults(events)
        if not events or not after["IRQ_ENABLE"]:
            raise CheckFailed(f"after a job, {self._device.name} reported nothing; was it reset?")
        for name in ("EVENTS", "FLAGS"):
            if after[name]:
                self._write(name, after[name])
        self._events, self._has_jobs = 0, False
        return after["FLAGS"], Counters(*(after[name] for name in COUNTERS))

    def _refuse_faults(self, events: int) -> None:
        register = self._registers["EVENTS"]
        names = [each.name for each in register.fields if events & register.mask(each.name)]
        if faults := [name for name in names if name != "done"]:
            self._abort()
            raise CheckFailed(f"after a job, {self._device.name} reported {', '.join(faults)}")

    def _abort(self) -> None:
        self._command("abort")
        self._wait_while("busy")
        for name in ("EVENTS", "FLAGS"):
            self._write(name, _ALL_BITS)
        self._events, self._has_jobs = 0, False

    def _wait_while(self, status: str) -> None:
        for _ in range(_MOST_INTERRUPTS):
            if not self._read("STATUS")["STATUS"] & self._registers["STATUS"].mask(status):
                return
            self._device.wait_for_interrupt()
            events = self._read("EVENTS")["EVENTS"]
            self._write("EVENTS", events)
            self._events |= events
        raise CheckFailed(f"{self._device.name} hung: it keeps interrupting, and stays {status}")

    def _shape(self, name: str) -> int:
        shape = self._registers["SHAPE"]
        return (self._known["SHAPE"] & shape.mask(name)) >> shape.shift(name)

    def _command(self, *names: str) -> None:
        self._write("COMMAND", self._registers["COMMAND"].mask(*names))

    def _write(self, name: str, value: int) -> None:
        self._device.write_register(self._registers[name].offset, value)

    def _read(self, *names: str) -> dict[str, int]:
        values = self._device.read_registers([self._registers[name].offset for name in names])
        return dict(zip(names, values, strict=True))
