"""What a core asks of a LineLock, and what a LineLock asks of its cache.

On both ports a request stands unchanged from `valid` until `ready`, which may come in the same
cycle and brings `read_data`. The next request may follow at once.
"""

from typing import Protocol

from amaranth import Signal
from amaranth.hdl import ShapeLike
from amaranth.lib import enum, wiring
from amaranth.lib.wiring import In, Out

from quantloom.lock.config import LockConfig


class Op(enum.IntEnum, shape=3):
    """A core's request."""

    LOAD = 0
    STORE = 1
    SECTION_LOAD = 2
    SECTION_STORE = 3
    LOCK = 4
    UNLOCK = 5


class Outcome(enum.IntEnum, shape=4):
    """What UNLOCK reads: that the section was committed, or why not."""

    COMMITTED = 0
    NO_HOLD = 1
    INSTRUCTION_LIMIT = 2
    CYCLE_LIMIT = 3
    TRAP = 4
    SECOND_LOCK = 5
    ORDINARY_STORE = 6
    PARKED = 7
    STRAY_STORE = 8


class Port(Protocol):
    """The signals that both ports have."""

    valid: Signal
    address: Signal
    write_data: Signal
    mask: Signal
    ready: Signal
    read_data: Signal


class CorePort(Port, Protocol):
    op: Signal


class CachePort(Port, Protocol):
    write: Signal


def port_signature(config: LockConfig, **fields: ShapeLike) -> wiring.Signature:
    """A port as its requester sees it; `fields` say what kind of request it makes."""
    return wiring.Signature(
        {
            "valid": Out(1),
            **{name: Out(shape) for name, shape in fields.items()},
            "address": Out(config.addr_bits),
            "write_data": Out(config.word_bits),
            "mask": Out(config.word_bytes),
            "ready": In(1),
            "read_data": In(config.word_bits),
        }
    )
