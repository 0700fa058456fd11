"""Memories as the decoder uses them."""

from collections.abc import Sequence
from typing import TypeAlias

from amaranth import Module, Value
from amaranth.lib.memory import Memory

Ram: TypeAlias = "Memory[int, Value]"


def rom(
    m: Module,
    name: str,
    words: Sequence[int],
    width: int,
    addresses: Sequence[Value],
    in_logic: bool = False,
) -> list[Value]:
    """The word at each address, a cycle later. Past the last word come zeros."""
    hints = {"rom_style": "logic"} if in_logic else {}
    memory: Ram = Memory(shape=width, depth=1 << len(addresses[0]), init=words, attrs=hints)
    m.submodules[name] = memory
    ports = [memory.read_port() for _ in addresses]
    m.d.comb += [port.addr.eq(address) for port, address in zip(ports, addresses, strict=True)]
    return [port.data for port in ports]
