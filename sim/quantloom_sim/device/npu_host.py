"""The npu's register protocol, on any `Device`. `tokens.c` is the same in C."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from quantloom.bus.registers import WORD_BITS
from quantloom.core import CoreConfig
from quantloom.errors import CheckFailed, InputError, require_range
from quantloom.formats import F16
from quantloom.npu import NpuConfig
from quantloom.npu.program_header import FIRST_VERSION, HISTORY_BYTES
from quantloom.npu.registers import COUNTERS, IDENTITY, NEXT_TOKENS, TOKENS, VERSION, register_map
from quantloom.npu.status import FAILURES
from quantloom_sim.compiler.events import TokenFailed
from quantloom_sim.compiler.program import read_header
from quantloom_sim.device.device import Device

_ALL_BITS = (1 << WORD_BITS) - 1
_ABORT_POLLS = 1000
"""Each waits for the interrupt, after which a sound npu is idle within a few cycles."""


class Addresses(NamedTuple):
    """Where the npu finds its three things."""

    model: int
    program: int
    work: int


class NpuHost:
    """Stops what the npu was doing, and sets it up for a program that lies in memory already."""

    def __init__(self, device: Device, program: bytes, addresses: Addresses) -> None:
        self._device, self._work = device, addresses.work
        self.header = header = read_header(program)
        # All npus share their offsets and fields, and this one is the quickest to describe.
        self._registers = register_map(NpuConfig(CoreConfig((F16,))))
        known = self._read(*self._registers)
        if (known["IDENTITY"], known["VERSION"]) != (IDENTITY, VERSION):
            raise InputError(f"{device.name} has no npu that this quantloom knows")
        if header.version > max(known["PROGRAM_VERSION"], FIRST_VERSION):
            raise InputError(f"the program has version {header.version}, too new for {device.name}")
        shape = self._registers["SHAPE"]
        built = (known["SHAPE"] & shape.mask("vectors")) >> shape.shift("vectors")
        self.vectors = min(built, header.vectors)
        """The most tokens of a pass."""
        for code in header.format_codes:
            if not known[f"FORMATS{code // WORD_BITS}"] >> code % WORD_BITS & 1:
                raise InputError(f"the program needs format {code}, which {device.name} lacks")
        if header.buffer_bytes > known["BUFFER_BYTES"]:
            raise InputError(
                f"the program needs a buffer of {header.buffer_bytes:,} bytes, "
                f"and {device.name} has {known['BUFFER_BYTES']:,}"
            )
        self._write("IRQ_ENABLE", _ALL_BITS)
        self.abort()
        for name, address in addresses._asdict().items():
            self._write(f"{name.upper()}_LOW", address & _ALL_BITS)
            self._write(f"{name.upper()}_HIGH", address >> WORD_BITS)
        self._write("WORK_BYTES", header.work_bytes)
        self._write("CYCLE_LIMIT", header.cycle_limit)
        if header.rewind:  # Whatever state lies there is not this conversation's.
            device.write_memory(addresses.work + header.history_offset, bytes(HISTORY_BYTES))
        self._position, self._batch = 0, 1

    def start_pass(self, tokens: Sequence[int], position: int, with_logits: bool = True) -> None:
        """Start some tokens from that position on, once the pass before has finished."""
        require_range("the tokens of a pass", len(tokens), 1, self.vectors)
        require_range("a position", position, 0, self.header.context - len(tokens))
        for name, token in zip(TOKENS, tokens, strict=False):
            require_range("a token", token, 0, self.header.vocabulary - 1)
            self._write(name, token)
        self._write("POSITION", position)
        self._position, self._batch = position, len(tokens)
        command = self._registers["COMMAND"]
        start = command.mask("start", *["prompt"] * (not with_logits))
        self._write("COMMAND", start | len(tokens) - 1 << command.shift("more"))

    def finish(self) -> tuple[list[int], dict[str, int]]:
        """Wait for the pass's end. Return the greedy token after each, and the counters."""
        self._device.wait_for_interrupt()
        next_tokens = NEXT_TOKENS[: self._batch]
        after = self._read("EVENTS", *next_tokens, *COUNTERS)
        self._write("EVENTS", after["EVENTS"])
        for status in FAILURES:
            if after["EVENTS"] & self._registers["EVENTS"].mask(status.name.lower()):
                raise TokenFailed(status, self._position)
        counters = {name.lower(): after[name] for name in COUNTERS}
        return [after[name] for name in next_tokens], counters

    def logits(self) -> NDArray[np.float32]:
        """Return a row for each token of the last pass."""
        starts = (self._work + self.header.logits_of(token) for token in range(self._batch))
        rows = (self._device.read_memory(at, 4 * self.header.vocabulary) for at in starts)
        return np.stack([np.frombuffer(row, "<f4") for row in rows])

    def abort(self) -> None:
        """Stop any pass, and clear the events."""
        self._write("EVENTS", _ALL_BITS)
        self._write("COMMAND", self._registers["COMMAND"].mask("abort"))
        for _ in range(_ABORT_POLLS):
            if not self._read("STATUS")["STATUS"]:
                break
            self._device.wait_for_interrupt()
        else:
            raise CheckFailed("the npu stays busy after an abort")
        self._write("EVENTS", _ALL_BITS)

    def _write(self, name: str, value: int) -> None:
        self._device.write_register(self._registers[name].offset, value)

    def _read(self, *names: str) -> dict[str, int]:
        values = self._device.read_registers([self._registers[name].offset for name in names])
        return dict(zip(names, values, strict=True))
