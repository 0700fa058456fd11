"""Proofs that a fault changes nothing, by ABC's sequential equivalence check."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from quantloom.export import Port, ports_of
from quantloom.export.verilog import instance, module_header
from quantloom.lib.unit import Unit
from quantloom.tools import conda, programs
from quantloom.tools.cache import cached_folder
from tests.faults.planting import SELECTOR, SELECTOR_BITS, Fault, run_yosys

_DEEPEST_RAM = 32
"""A deeper one is left out: both designs must drive it alike, and it may give them anything."""
_PROOF = [
    "miter -n sound.aig faulty.aig",
    "&get; &lcorr; &scorr -C 100; &put",
    # What induction leaves goes to PDR, for 15 seconds. The other engines have no time limit.
    "dprove -f -i -j -m -r -T 15",
]
# YoWASP's Yosys has ABC inside, but not as a program.
_YOSYS = conda.Package("Yosys with ABC", ("yosys=0.69",), "run this once with a network")


def prove_equivalent(unit: Unit, original: Path, faults: Sequence[Fault]) -> list[Fault]:
    """Return those that no inputs can show at an output, from any power-up state and one reset.

    A payload counts only while its handshake is high. A proof that runs out of time is none.
    """
    # The check has one clock for all registers, so it would not see a fault on a clock pin.
    candidates = [fault for fault in faults if not re.search(r"-port \w*CLK ", fault.command)]
    if not candidates:
        return []
    model = _model(unit, original, candidates)
    return [fault for fault in candidates if _is_equivalent(model, fault.number)]


def _model(unit: Unit, original: Path, faults: Sequence[Fault]) -> Path:
    """Return the unit with these faults as gates, with an input for each power-up value."""
    script = [
        "read_rtlil original.il",
        *(fault.command for fault in faults),
        "read_verilog watched.v",
        "hierarchy -top watched; proc; flatten",
        f"techmap -map deep_ram.v r:SIZE>{_DEEPEST_RAM} r:WR_PORTS>0 %i",
        "expose a:watched; expose -input a:free",
        "memory_map; setundef -undriven -zero; opt -fast -noff -keepdc; techmap",
        "setundef -undriven -zero; aigmap; opt_clean -purge",
        "write_aiger -zinit -map model.map model.aig",
    ]
    files = {
        "original.il": original.read_text(),
        "watched.v": _watched(unit),
        "deep_ram.v": Path(__file__).with_name("deep_ram.v").read_text(),
    }
    return run_yosys("\n".join(script), files) / "model.aig"


def _is_equivalent(model: Path, number: int) -> bool:
    def select(value: int, file: str) -> Iterator[str]:
        yield from (f'read "{model}"', "logic")
        yield from (f"cof {pin} {value >> bit & 1}" for bit, pin in _selector_pins(model).items())
        yield from ("strash", f"write_aiger {file}")

    commands = "; ".join([*select(0, "sound.aig"), *select(number, "faulty.aig"), *_PROOF])

    def build(folder: Path) -> None:
        abc = conda.install(_YOSYS) / "bin" / "yosys-abc"
        result = programs.run([abc, "-c", commands], folder, log=folder / "abc.log")
        # It exits with status 0 after any error. With no register left, it answers as a SAT solver.
        if not re.search("(?i)networks are|satisfiable|undecided", result.stdout):
            raise programs.failure(abc.name, result)

    log = cached_folder("equivalence", [commands], build) / "abc.log"
    return bool(re.search(r"(?m)^(Networks are equivalent|UNSATISFIABLE)", log.read_text()))


def _selector_pins(model: Path) -> dict[int, str]:
    """ABC's names for the selector's bits. It refuses Yosys's own names, which repeat."""
    inputs = int(model.read_bytes().split(maxsplit=3)[2])
    listing = model.with_suffix(".map").read_text()
    places = re.findall(rf"(?m)^input (\d+) (\d+) {SELECTOR}$", listing)
    assert len(places) == SELECTOR_BITS, "with no selector, every fault would be equivalent"
    return {int(bit): f"pi{place.zfill(len(str(inputs - 1)))}" for place, bit in places}


def _watched(unit: Unit) -> str:
    """The unit with a reset in its first cycle, and zero on outputs that mean nothing."""
    ports = ports_of(unit)
    outputs = [port for port in ports if not port.is_input]
    selector = f"(input wire [{SELECTOR_BITS - 1}:0] {SELECTOR},"
    lines = [module_header("watched", ports).replace("(", selector, 1)]
    lines += ["  reg started = 0;", "  always @(posedge clk) started <= 1;"]
    lines += [f"  wire {port.range} raw_{port.name};" for port in outputs]
    for port in outputs:
        counts = " && ".join(["started", *(f"raw_{name}" for name in _guards(port, outputs))])
        lines.append(f"  assign {port.name} = {counts} ? raw_{port.name} : 0;")
    nets = {port.name: port.name if port.is_input else f"raw_{port.name}" for port in ports}
    nets |= {SELECTOR: SELECTOR, "rst": "rst || !started"}
    return "\n".join([*lines, instance("faulty", "unit", nets), "endmodule\n"])


def _guards(port: Port, outputs: Sequence[Port]) -> list[str]:
    """The `valid`, or Wishbone's `stb` or `ack`, whose payload the port is, if there is one."""
    if port.name.endswith(("valid", "ready", "cyc", "stb", "ack")):
        return []
    handshakes = (re.fullmatch(r"(\w*)(valid|stb|ack)", each.name) for each in outputs)
    return [each[0] for each in handshakes if each and port.name.startswith(each[1])]
