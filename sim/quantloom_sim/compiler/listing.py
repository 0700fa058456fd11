"""A program's instructions, taken apart and as text."""

import struct
from collections.abc import Iterator
from typing import TypeAlias

from quantloom.errors import InputError
from quantloom.npu.instructions import ENTRY_INSTRUCTIONS, ENTRY_OFFSET, Opcode, Setting
from quantloom.vector.operation import Function, Reduction, Source, Store
from quantloom_sim.compiler.assembler import field_places
from quantloom_sim.compiler.program import read_header

Instruction: TypeAlias = dict[str, int]
"""Its fields, by the names of `field_places`."""

_SIGNS = {Opcode.ADD: "+", Opcode.SUB: "-", Opcode.AND: "&"}
_TESTS = {Opcode.BRANCH_BELOW: "<", Opcode.BRANCH_NOT_BELOW: ">="}


def read_page(image: bytes, offset: int, words: int) -> list[Instruction]:
    """Return the instructions in so many 32-bit words."""
    return [
        {
            name: word >> low & (1 << bits) - 1
            for name, (low, bits) in field_places(word & 1).items()
        }
        for word in struct.unpack_from(f"<{words // 2}Q", image, offset)
    ]


def pages(image: bytes) -> Iterator[tuple[int, list[Instruction]]]:
    """Yield each page with its offset. All but the last end by naming the next."""
    offset, words = ENTRY_OFFSET, 2 * ENTRY_INSTRUCTIONS
    while True:
        page = read_page(image, offset, words)
        yield offset, page
        if page[-1]["is_vector"] or Opcode(page[-1]["opcode"]) != Opcode.SET:
            return
        if page[-1]["immediate"] <= offset:
            raise InputError("the program's pages do not follow each other")
        offset, words = page[-1]["immediate"], page[-2]["immediate"]


def list_program(image: bytes) -> str:
    """Return a program as text, with a line for each instruction."""
    header = read_header(image)
    lines = [f"; {name} {value}" for name, value in vars(header).items() if isinstance(value, int)]
    lines.append(f"; formats {' '.join(map(str, header.format_codes))}")
    for offset, page in pages(image):
        lines.append(f"\npage {offset}")
        for number, each in enumerate(page):
            lines.append(f"{number:5}  {_vector(each) if each['is_vector'] else _scalar(each)}")
    return "\n".join(lines) + "\n"


def _scalar(fields: Instruction) -> str:
    opcode, to, left = Opcode(fields["opcode"]), fields["to"], f"r{fields['left']}"
    number = fields["immediate"]
    # Offsets are the only large numbers that a SET takes; other ones are masks or FP32.
    shown = f"0x{number:08X}" if number >> 23 and opcode != Opcode.SET else str(number)
    right = shown if fields["is_immediate"] else f"r{fields['right']}"
    if opcode in _SIGNS:
        return f"r{to} = {left} {_SIGNS[opcode]} {right}"
    if opcode in _TESTS:
        return f"if {left} {_TESTS[opcode]} {right} goto {to}"
    if opcode == Opcode.SET:
        return f"{Setting(to).name.lower()} {right}" + f" + {left}" * bool(fields["left"])
    return {
        Opcode.MOVE: f"r{to} = {right}",
        Opcode.TOKEN: f"r{to} = token",
        Opcode.POSITION: f"r{to} = position",
        Opcode.BRANCH_UNLESS_PROMPT: f"if not prompt goto {to}",
    }.get(opcode, opcode.name.lower())


def _vector(fields: Instruction) -> str:
    def operand(name: str) -> str:
        source, at = Source(fields[f"{name}.source"]), fields[f"{name}.at"]
        return {Source.SCALAR: f"r{at}", Source.SCRATCH: f"[{at}]"}.get(source, source.name.lower())

    a = operand("a") + ".swapped" * fields["swap"]
    value = f"{a} * {operand('b')} {'+-'[fields['subtract']]} {operand('c')}"
    if fields["function"]:
        value = f"{Function(fields['function']).name.lower()}({value})"
    targets = {
        "keep": f"[{fields['to']}]",
        "store": f"store {Store(fields['store']).name}",
        "reduction": f"{Reduction(fields['reduction']).name.lower()} r{fields['reduced']}",
    }
    return f"vector {value} -> {', '.join(text for key, text in targets.items() if fields[key])}"
