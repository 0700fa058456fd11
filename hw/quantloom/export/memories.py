"""The memories in a netlist: their power-up contents, and their modules in an ASIC export."""

import itertools
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass

from quantloom.errors import InputError

_MODULE = re.compile(r"(?ms)^module \\(\S+)\n.*?^end$")
_MEMORY = re.compile(r"(?m)^(?: *attribute .*\n)* *memory width (\d+) size (\d+) \\(\S+)\n")
_CELL = re.compile(r"(?ms)^ *cell \$mem(init|rd|wr)_v2 .*?^ *end\n")
_FIFO_MEMORY = "storage"
"""Its name in `amaranth.lib.fifo`."""


@dataclass(frozen=True)
class Memory:
    """A RAM or a ROM in a module of its own."""

    module: str
    words: int
    bits: int
    write_lanes: tuple[int, ...]
    """For each write port, the number of equal parts of a word that have their own enable."""
    read_latencies: tuple[int, ...]
    """For each read port: 1 if its data is registered, and 0 if it follows the address."""
    needs_old_word: bool
    """Whether a read of the word that is being written must give the old word, or may give any."""
    contents: tuple[int, ...] | None
    """A ROM's words, and None for a RAM."""

    @property
    def address_bits(self) -> int:
        return max(1, (self.words - 1).bit_length())


@dataclass(frozen=True)
class _Cell:
    kind: str
    text: str

    def __getitem__(self, name: str) -> str:
        return str(re.findall(rf"(?m)^ *(?:parameter|connect) \\{name} (.*)$", self.text)[0])

    @property
    def memory(self) -> str:
        return self["MEMID"].strip('"').removeprefix("\\\\")

    @property
    def is_zero(self) -> bool:
        return "1" not in self["DATA"].partition("'")[2]


def without_zero_filled_rams(rtlil: str) -> str:
    """Drop the zeros that Amaranth puts in every RAM, so that simulation shows reliance on them."""

    def strip(module: re.Match[str]) -> str:
        text, cells = module[0], list(_cells(module[0]))
        rams = {cell.memory for cell in cells if cell.kind == "wr"}
        for cell in cells:
            if cell.kind == "init" and cell.memory in rams and cell.is_zero:
                text = text.replace(cell.text, "")
        return text

    return _MODULE.sub(strip, rtlil)


def extract_memories(rtlil: str) -> tuple[str, list[Memory]]:
    """Replace each memory by an instance of a module that is left for the caller to write."""
    memories = []

    def extract(module: re.Match[str]) -> str:
        text, cells = module[0], list(_cells(module[0]))
        for declaration in _MEMORY.finditer(module[0]):
            bits, words, name = int(declaration[1]), int(declaration[2]), declaration[3]
            own = [cell for cell in cells if cell.memory == name]
            for part in (declaration[0], *(cell.text for cell in own)):
                text = text.replace(part, "")
            if not bits:
                continue
            plain_name = re.sub(r"\W", "_", name)
            # A FIFO never reads the word that it is writing.
            collides = "no_rw_check" not in declaration[0] and name != _FIFO_MEMORY
            memory, connections = _describe(
                f"{module[1]}__{plain_name}", words, bits, own, collides
            )
            memories.append(memory)
            lines = [f"  cell \\{memory.module} \\{name}"]
            lines += [f"    connect \\{port} {net}" for port, net in connections.items()]
            text = text.removesuffix("end") + "\n".join([*lines, "  end", "end"])
        return text

    return _MODULE.sub(extract, rtlil), memories


def _cells(module: str) -> Iterator[_Cell]:
    return (_Cell(match[1], match[0]) for match in _CELL.finditer(module))


def _describe(
    module: str, words: int, bits: int, cells: list[_Cell], collisions_matter: bool
) -> tuple[Memory, dict[str, str]]:
    fills, reads, writes = ([c for c in cells if c.kind == kind] for kind in ("init", "rd", "wr"))
    if fills and writes:
        raise InputError(f"{module} is a RAM with power-up contents, which an ASIC cannot have")
    if any("1" in read["TRANSPARENCY_MASK"].partition("'")[2] for read in reads):
        raise InputError(f"{module} has a transparent read port, which RAM macros lack")

    clocked = [cell for cell in (*writes, *reads) if cell["CLK_ENABLE"] == "1"]
    connections = {"clk": clocked[0]["CLK"]} if clocked else {}
    lanes = []
    for number, write in enumerate(writes):
        enables = _enables(write["EN"])
        lanes.append(len(enables))
        connections[f"w{number}_enable"] = f"{{ {' '.join(enables)} }}"
        connections |= {f"w{number}_address": _address(write), f"w{number}_data": write["DATA"]}
    for number, read in enumerate(reads):
        if read in clocked:
            connections[f"r{number}_enable"] = read["EN"]
        connections |= {f"r{number}_address": _address(read), f"r{number}_data": read["DATA"]}

    contents = None
    if fills:
        image = int("".join(re.findall(r"'([01]+)", fills[0]["DATA"])), 2)
        contents = tuple((image >> bits * word) % (1 << bits) for word in range(words))
    latencies = tuple(int(read in clocked) for read in reads)
    old_word = collisions_matter and bool(writes)
    return Memory(module, words, bits, tuple(lanes), latencies, old_word, contents), connections


def _address(port: _Cell) -> str:
    return port["ADDR"] if int(port["ABITS"]) else "1'0"


def _enables(nets: str) -> list[str]:
    """Reduce RTLIL's enable for each bit to one for each lane, highest first."""
    bits: list[str] = []
    for constant, wire, high, low in re.findall(r"\d+'([01]+)|(\S+) \[(\d+):?(\d*)\]", nets):
        places = range(int(high), int(low or high) - 1, -1) if wire else ()
        bits += [f"1'{bit}" for bit in constant] + [f"{wire} [{place}]" for place in places]
    lane_bits = math.gcd(*(len(list(run)) for _, run in itertools.groupby(bits)))
    return bits[::lane_bits]
