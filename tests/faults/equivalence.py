"""Proofs that a fault changes nothing, by ABC's sequential equivalence check."""

import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from quantloom.export import Port, ports_of
from quantloom.export.verilog import instance, module_header
from quantloom.lib.unit import Unit
from quantloom.tools import conda, programs
from quantloom.tools.cache import cached_folder
from tests.faults.planting import SELECTOR, SELECTOR_BITS, Fault, run_yosys

_DEEPEST_RAM = 32
"""A deeper one is left out: both designs must drive it alike, and it may give them anything."""
_MOST_REGISTERS_TO_UNROLL = 5000
"""Induction over three cycles has no time limit, and takes minutes on more."""
_PROVE = "dprove -f -i -j -m -r -T 15"
"""What induction leaves goes to PDR, for 15 seconds. The other engines have no time limit."""
# YoWASP's Yosys has ABC inside, but not as a program.
_YOSYS = conda.Package("Yosys with ABC", ("yosys=0.69",), "run this once with a network")


def side_by_side(model: Path, number: int) -> bool:
    """Run the unit with the fault beside the one without, and compare their outputs."""
    folder = _run_abc(
        *_sound_and_faulty(model, number),
        "miter -n sound.aig faulty.aig",
        "&get; &lcorr; &scorr -C 100; &put",
        _PROVE,
    )
    unsolved = folder / "sm01.aig"
    if unsolved.exists() and _Sizes.of(unsolved).registers <= _MOST_REGISTERS_TO_UNROLL:
        folder = _run_abc(f'read "{unsolved}"', "scorr -F 3 -C 500", _PROVE)
    return _is_proved(folder)


def step_by_step(model: Path, number: int) -> bool:
    """In each state that the sound unit reaches, compare the outputs and the next state.

    That asks more than equivalence, but only of the registers that lead to the fault.
    """
    _, registers, outputs = _Sizes.of(model)
    folder = _run_abc(
        *_sound_and_faulty(model, number),
        "read faulty.aig; comb; write_aiger faulty_step.aig",
        "read sound.aig; comb; write_aiger sound_step.aig",
        f"cone -a -O {outputs} -R {registers}; write_aiger next_state.aig",
        # `append` joins inputs by name, and those read from a file are named by their place.
        "miter -n sound_step.aig faulty_step.aig; write_aiger differs.aig; read differs.aig",
        f"append next_state.aig; comb -L {registers}; strash; scleanup",
        _PROVE,
    )
    return _is_proved(folder)


def prove_equivalent(
    unit: Unit,
    original: Path,
    faults: Sequence[Fault],
    proofs: Sequence[Callable[[Path, int], bool]] = (side_by_side, step_by_step),
) -> list[Fault]:
    """Return those that no inputs can show at an output, from any power-up state and one reset.

    A payload counts only while its handshake is high. A proof that runs out of time is none.
    """
    # The check has one clock for all registers, so it would not see a fault on a clock pin.
    candidates = [fault for fault in faults if not re.search(r"-port \w*CLK ", fault.command)]
    if not candidates:
        return []
    model = _model(unit, original, candidates)
    return [fault for fault in candidates if any(proof(model, fault.number) for proof in proofs)]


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


def _sound_and_faulty(model: Path, number: int) -> Iterator[str]:
    """The commands that write `sound.aig` and `faulty.aig`."""
    for value, file in ((0, "sound.aig"), (number, "faulty.aig")):
        yield from (f'read "{model}"', "logic")
        yield from (f"cof {pin} {value >> bit & 1}" for bit, pin in _selector_pins(model).items())
        yield from ("strash", f"write_aiger {file}")


def _run_abc(*commands: str) -> Path:
    """Return the cached folder in which a proof ran."""

    def build(folder: Path) -> None:
        abc = conda.install(_YOSYS) / "bin" / "yosys-abc"
        result = programs.run([abc, "-c", "; ".join(commands)], folder, log=folder / "abc.log")
        # It exits with status 0 after any error. With no register left, it answers as a SAT solver.
        if not re.search("(?i)networks are|satisfiable|undecided", result.stdout):
            raise programs.failure(abc.name, result)

    return cached_folder("equivalence", ["; ".join(commands)], build)


def _is_proved(folder: Path) -> bool:
    log = (folder / "abc.log").read_text()
    return bool(re.search(r"(?m)^(Networks are equivalent|UNSATISFIABLE)", log))


class _Sizes(NamedTuple):
    """From the header of an AIGER file."""

    inputs: int
    registers: int
    outputs: int

    @classmethod
    def of(cls, circuit: Path) -> "_Sizes":
        return cls(*map(int, circuit.read_bytes().split(maxsplit=5)[2:5]))


def _selector_pins(model: Path) -> dict[int, str]:
    """ABC's names for the selector's bits. It refuses Yosys's own names, which repeat."""
    inputs = _Sizes.of(model).inputs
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
