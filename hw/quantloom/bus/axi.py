"""AXI4 and AXI4-Lite, with the standard signal names."""

from dataclasses import dataclass
from typing import Any, TypeAlias

from amaranth import Module, Signal, Value
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Member, Out
from amaranth.utils import exact_log2

INCREMENTING = 0b01
"""AxBURST."""
NORMAL_UNBUFFERED = 0b0010
"""AxCACHE: normal memory, with no cache or buffer to answer a write before it has arrived."""

_LITE_DATA_BITS = 32


Bus: TypeAlias = Any
"""An interface of one of the signatures below; its attributes are the signals."""


@dataclass(frozen=True)
class Master:
    """The shape of an AXI4 master."""

    addr_bits: int
    bus_bytes: int
    prot: int
    burst: int
    """The most words in a burst. Bursts end on multiples of it, so none crosses 4 KiB."""
    read_ahead: int
    """The most words asked for and not yet used; about that many cycles of latency are hidden."""

    @property
    def word_address_bits(self) -> int:
        """The width of an address that counts words."""
        return self.addr_bits - exact_log2(self.bus_bytes)

    @property
    def signature(self) -> wiring.Signature:
        """Its five channels."""
        sizes = self.addr_bits, 8 * self.bus_bytes
        return wiring.Signature(
            {**write_signature(*sizes).members, **read_signature(*sizes).members}
        )

    def burst_attributes(self, bus: Bus, channel: str) -> list[Any]:
        """Return the assignments that all bursts of the `ar` or `aw` channel share."""
        values = {
            "size": exact_log2(self.bus_bytes),
            "burst": INCREMENTING,
            "cache": NORMAL_UNBUFFERED,
            "prot": self.prot,
        }
        return [getattr(bus, channel + name).eq(value) for name, value in values.items()]


def join(m: Module, master: Bus, *parts: Bus) -> None:
    """Connect parts that have some of the channels to a port that has them all."""
    for part in parts:
        for name, member in part.signature.members.items():
            inner, outer = getattr(part, name), getattr(master, name)
            m.d.comb += outer.eq(inner) if member.flow == Out else inner.eq(outer)


def failed(response: Signal) -> Value:
    """Say whether a response is SLVERR or DECERR."""
    return response[1]


def read_signature(addr_bits: int, data_bits: int) -> wiring.Signature:
    """Return a master's side of AXI4's two read channels."""
    data = {"id": 1, "data": data_bits, "resp": 2, "last": 1}
    return wiring.Signature(_channel("ar", _address(addr_bits)) | _reply("r", data))


def write_signature(addr_bits: int, data_bits: int) -> wiring.Signature:
    """Return a master's side of AXI4's three write channels."""
    return wiring.Signature(
        _channel("aw", _address(addr_bits))
        | _channel("w", {"data": data_bits, "strb": data_bits // 8, "last": 1})
        | _reply("b", {"id": 1, "resp": 2})
    )


def lite_signature(addr_bits: int) -> wiring.Signature:
    """Return a master's side of AXI4-Lite."""
    address = {"addr": addr_bits, "prot": 3}
    return wiring.Signature(
        _channel("aw", address)
        | _channel("w", {"data": _LITE_DATA_BITS, "strb": _LITE_DATA_BITS // 8})
        | _reply("b", {"resp": 2})
        | _channel("ar", address)
        | _reply("r", {"data": _LITE_DATA_BITS, "resp": 2})
    )


def _address(addr_bits: int) -> dict[str, int]:
    sizes = {"len": 8, "size": 3, "burst": 2, "lock": 1, "cache": 4, "prot": 3}
    return {"id": 1, "addr": addr_bits, **sizes}


def _channel(prefix: str, fields: dict[str, int]) -> dict[str, Member]:
    members = {prefix + name: Out(width) for name, width in {**fields, "valid": 1}.items()}
    return {**members, f"{prefix}ready": In(1)}


def _reply(prefix: str, fields: dict[str, int]) -> dict[str, Member]:
    return {name: member.flip() for name, member in _channel(prefix, fields).items()}
