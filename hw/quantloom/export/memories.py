"""The memories in a netlist: their contents, and their modules in an ASIC export."""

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
_BLOCK_BITS, _WIDEST_BLOCK = 4096, 16
"""The size of an iCE40's block RAM, and its widest word."""
_FEWEST_BITS_IN_A_BLOCK = 1024
"""Yosys builds a smaller ROM from logic."""
_FEWEST_BITS_IN_A_MACRO = 1024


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

    @property
    def words(self) -> list[str]:
        """A fill's words in binary digits, the last one first."""
        return re.findall(f".{{{self['WIDTH']}}}", "".join(re.findall(r"'([01]+)", self["DATA"])))

    def changed(self, **values: object) -> str:
        text = self.text
        for name, value in values.items():
            text = text.replace(f" \\{name} {self[name]}\n", f" \\{name} {value}\n")
        return text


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


def with_roms_of_whole_blocks(rtlil: str) -> str:
    """Pad each ROM, with bits that nothing reads, until it leaves none of a block RAM's undefined.

    Yosys 0.71's `synth_ice40` reorders a block's contents by XOR, so such a bit spoils others.
    """

    def pad(module: re.Match[str]) -> str:
        text, cells = module[0], list(_cells(module[0]))
        for declaration in _MEMORY.finditer(module[0]):
            own = [cell for cell in cells if cell.memory == declaration[3]]
            is_rom = {cell.kind for cell in own} == {"init", "rd"} and int(declaration[1])
            if is_rom and '\\rom_style "logic"' not in declaration[0]:
                for old, new in _padding(declaration, own):
                    text = text.replace(old, new)
        return text

    return _MODULE.sub(pad, rtlil)


def _padding(declaration: re.Match[str], cells: list[_Cell]) -> Iterator[tuple[str, str]]:
    """Yield the texts of a ROM that must change, each with its replacement."""
    bits, size, name = int(declaration[1]), int(declaration[2]), declaration[3]
    [fill] = (cell for cell in cells if cell.kind == "init")
    words = fill.words
    # Yosys first drops each column that is constant. So those do not count, and zeros cannot pad.
    varying = [place for place in range(bits) if len({word[place] for word in words}) > 1]
    depth = 1 << (size - 1).bit_length()
    spare = -len(varying) % min(_WIDEST_BLOCK, math.ceil(_BLOCK_BITS / depth))
    if len(varying) * size < _FEWEST_BITS_IN_A_BLOCK or (spare, depth) == (0, size):
        return

    width = bits + spare
    image = "".join(word[varying[0]] * spare + word for word in words[:1] * (depth - size) + words)
    data, enable = f"{len(image)}'{image}", f"{width}'{'1' * width}"
    yield fill.text, fill.changed(WIDTH=width, WORDS=depth, DATA=data, EN=enable)

    wires = ""
    unknown = dict.fromkeys(("ARST_VALUE", "SRST_VALUE", "INIT_VALUE"), f"{width}'{'x' * width}")
    for number, read in enumerate(cell for cell in cells if cell.kind == "rd" and spare):
        wire = f"\\{name}_r{number}_unused"
        wires += f"  wire width {spare} {wire}\n"
        yield read.text, read.changed(WIDTH=width, DATA=f"{{ {wire} {read['DATA']} }}", **unknown)
    resized = declaration[0].replace(f"width {bits} size {size}", f"width {width} size {depth}")
    yield declaration[0], resized + wires


def extract_memories(rtlil: str) -> tuple[str, list[Memory], list[Memory]]:
    """Replace each memory by an instance of a module that is left for the caller to write.

    Return those that a compiler can make, and then those that must be registers or logic.
    """
    macros: list[Memory] = []
    others: list[Memory] = []

    def extract(module: re.Match[str]) -> str:
        text, cells = module[0], list(_cells(module[0]))
        for declaration in _MEMORY.finditer(module[0]):
            own = [cell for cell in cells if cell.memory == declaration[3]]
            for part in (declaration[0], *(cell.text for cell in own)):
                text = text.replace(part, "")
            if not int(declaration[1]):
                continue
            is_macro = _is_macro(declaration, own)
            for instance, memory, connections in _instances(module[1], declaration, own, is_macro):
                (macros if is_macro else others).append(memory)
                lines = [f"  cell \\{memory.module} \\{instance}"]
                lines += [f"    connect \\{port} {net}" for port, net in connections.items()]
                text = text.removesuffix("end") + "\n".join([*lines, "  end", "end"])
        return text

    return _MODULE.sub(extract, rtlil), macros, others


def _cells(module: str) -> Iterator[_Cell]:
    return (_Cell(match[1], match[0]) for match in _CELL.finditer(module))


def _is_macro(declaration: re.Match[str], cells: list[_Cell]) -> bool:
    return (
        int(declaration[1]) * int(declaration[2]) >= _FEWEST_BITS_IN_A_MACRO
        and '\\rom_style "logic"' not in declaration[0]
        and all(cell["CLK_ENABLE"] == "1" for cell in cells if cell.kind == "rd")
    )


def _instances(
    owner: str, declaration: re.Match[str], cells: list[_Cell], is_macro: bool
) -> Iterator[tuple[str, Memory, dict[str, str]]]:
    """A compiler's memory has one read port. For each more, there is a copy."""
    bits, words, name = int(declaration[1]), int(declaration[2]), declaration[3]
    reads = [cell for cell in cells if cell.kind == "rd"]
    # A FIFO never reads the word that it is writing.
    collides = "no_rw_check" not in declaration[0] and name != _FIFO_MEMORY
    copies = [[read] for read in reads] if is_macro else [reads]
    for number, own in enumerate(copies):
        instance = re.sub(r"\W", "_", name) + (f"_copy{number}" if len(copies) > 1 else "")
        ports = [cell for cell in cells if cell.kind != "rd"] + own
        memory, connections = _describe(f"{owner}__{instance}", words, bits, ports, collides)
        yield instance, memory, connections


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

    contents = tuple(int(word, 2) for word in reversed(fills[0].words)) if fills else None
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
