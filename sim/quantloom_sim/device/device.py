"""The one interface between software and any running hardware."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import ExitStack
from types import TracebackType
from typing import Any, Self

from numpy.typing import NDArray

from quantloom.bus.registers import WINDOW_BITS, WORD_BITS
from quantloom.errors import InputError, require_range

REGISTER_BYTES = WORD_BITS // 8
ADDRESS_SPACE = 1 << 64


class Device(ABC):
    """A unit's memory, registers and interrupt. It stays open until `close`, or a `with` ends."""

    def __init__(self, name: str, resources: ExitStack) -> None:
        self.name = name
        self._resources = resources
        self._is_open = True
        self._regions: dict[int, int] = {}
        """The sizes of its pieces of memory, by address."""

    def read_memory(self, address: int, size: int) -> bytes:
        """Return `size` bytes from any address on."""
        self._require_memory(address, size)
        return self._read_memory(int(address), int(size))

    def write_memory(self, address: int, data: bytes | NDArray[Any]) -> None:
        """Store bytes, or those of an array, from any address on."""
        raw = memoryview(data).tobytes()  # type: ignore[arg-type]
        self._require_memory(address, len(raw))
        self._write_memory(int(address), raw)

    def read_register(self, offset: int) -> int:
        """Return the 32-bit register at this byte offset."""
        return self.read_registers([offset])[0]

    def read_registers(self, offsets: Sequence[int]) -> list[int]:
        """Return several registers. Over a serial port that takes one request, not one each."""
        for offset in offsets:
            self._require_register(offset)
        return self._read_registers(list(map(int, offsets))) if len(offsets) else []

    def write_register(self, offset: int, value: int) -> None:
        """Write the 32-bit register at this byte offset."""
        self._require_register(offset)
        require_range("a register's value", value, 0, (1 << WORD_BITS) - 1)
        self._write_register(int(offset), int(value))

    def wait_for_interrupt(self) -> None:
        """Return once `irq` is high. A unit that hangs raises `CheckFailed`."""
        self._require_open()
        self._wait_for_interrupt()

    def close(self) -> None:
        """End the simulator and save its waveform, or release the port."""
        self.__exit__(None, None, None)

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        trace: TracebackType | None,
    ) -> None:
        self._is_open = False
        self._resources.__exit__(kind, error, trace)

    @abstractmethod
    def _read_memory(self, address: int, size: int) -> bytes: ...

    @abstractmethod
    def _write_memory(self, address: int, data: bytes) -> None: ...

    @abstractmethod
    def _read_registers(self, offsets: Sequence[int]) -> list[int]: ...

    @abstractmethod
    def _write_register(self, offset: int, value: int) -> None: ...

    @abstractmethod
    def _wait_for_interrupt(self) -> None: ...

    def _require_open(self) -> None:
        if not self._is_open:
            raise InputError(f"{self.name} is closed")

    def _require_register(self, offset: int) -> None:
        self._require_open()
        require_range("a register's offset", offset, 0, (1 << WINDOW_BITS) - REGISTER_BYTES)
        if offset % REGISTER_BYTES:
            raise InputError(f"a register's offset must be a multiple of 4, not 0x{offset:X}")

    def _require_memory(self, address: int, size: int) -> None:
        self._require_open()
        require_range("an address", address, 0, ADDRESS_SPACE - 1)
        require_range("a size", size, 0, ADDRESS_SPACE)
        regions, reached = sorted(self._regions.items()), int(address)
        for start, length in regions:
            if start <= reached < start + length:
                reached = start + length
        if reached < int(address) + int(size):
            spans = ", ".join(f"0x{start:X} to 0x{start + n - 1:X}" for start, n in regions)
            raise InputError(
                f"address 0x{reached:X} is outside the memory of {self.name}, "
                f"which has {spans or 'none'}"
            )
