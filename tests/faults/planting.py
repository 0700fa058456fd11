"""Seeded faults from Yosys's `mutate`, all in one netlist behind a selector."""

import json
import re
from collections import defaultdict, deque
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from quantloom.export import design_sources, module_name, ports_of
from quantloom.export.verilog import instance, module_header
from quantloom.lib.unit import Unit
from quantloom.tools import yowasp
from quantloom.tools.cache import cached_folder
from quantloom.tools.files import write_texts

SELECTOR, SELECTOR_BITS = "fault", 16
"""The port and the plusarg that switch one fault on. Zero is none."""

_MADE_UP_NAME = re.compile(r"(^|\.)_\d+_$|\$func\$")


@dataclass(frozen=True)
class Fault:
    """One bit of one port of a cell: stuck, inverted, or inverted by another bit of that port."""

    number: int
    command: str
    """The Yosys command that plants it."""
    description: str

    def __str__(self) -> str:
        return f"{self.number} ({self.description})"


@dataclass(frozen=True)
class Planting:
    """A unit's faults, and Verilog that can stand in for its export."""

    faults: list[Fault]
    sources: dict[str, str]
    original: Path
    """The netlist without faults, as RTLIL."""


def run_yosys(script: str, files: Mapping[str, str]) -> Path:
    """Return the cached folder in which Yosys ran `script` on those texts."""

    def build(folder: Path) -> None:
        write_texts(folder, {**files, "script.ys": script})
        yowasp.run_yowasp("yosys", ["-q", "-l", "yosys.log", "script.ys"], folder)

    return cached_folder("yosys", [script, *files.values(), yowasp.version("yosys")], build)


def plant(unit: Unit, count: int, seed: int) -> Planting:
    """Take the first `count` faults that Yosys draws from the export, if it can plant them."""
    top, exported = module_name(unit), design_sources(unit)
    # With two of its selects on, a `pmux` would act one way in Verilator and another in a proof.
    prepare = f"""
        read_verilog {" ".join(exported)}
        prep -flatten -top {top}
        opt -noff -mux_undef
        pmuxtree
        rename {top} faulty
        write_rtlil original.il
        write_json original.json
    """
    prepared = run_yosys(prepare, exported)
    original, names = prepared / "original.il", _Names(prepared / "original.json")
    read, files = "read_rtlil original.il", {original.name: original.read_text()}
    draw = f"mutate -list {count} -seed {seed} -ctrl {SELECTOR} {SELECTOR_BITS} 1 -o faults.ys"
    commands = (run_yosys(f"{read}\n{draw}", files) / "faults.ys").read_text().splitlines()
    faults = [
        Fault(n, each, names.describe(each))
        for n, each in enumerate(commands, start=1)
        if not names.is_on_absent_pin(each)
    ]
    script = [read, *(fault.command for fault in faults), "write_verilog -noattr faulty.v"]
    folder = run_yosys("\n".join(script), files)
    sources = {"top.v": _top_module(unit), "faulty.v": (folder / "faulty.v").read_text()}
    return Planting(faults, sources, original)


def _top_module(unit: Unit) -> str:
    ports = ports_of(unit)
    nets = {name: name for name in (SELECTOR, *(port.name for port in ports))}
    return f"""\
{module_header(module_name(unit), ports)}
  reg [{SELECTOR_BITS - 1}:0] {SELECTOR};
  initial if (!$value$plusargs("{SELECTOR}=%d", {SELECTOR})) {SELECTOR} = 0;
{instance("faulty", "unit", nets)}
endmodule
"""


class _Names:
    """Names a cell by the nearest signal of the source that it feeds."""

    def __init__(self, netlist: Path) -> None:
        module = json.loads(netlist.read_bytes())["modules"]["faulty"]
        self._cells = module["cells"]
        self._signals, self._readers = defaultdict(list), defaultdict(list)
        for name, net in module["netnames"].items():
            if not net["hide_name"] and not _MADE_UP_NAME.search(name):
                for bit in net["bits"]:
                    self._signals[bit].append(name)
        for name in self._cells:
            for bit in self._bits(name, "input"):
                self._readers[bit].append(name)

    def describe(self, command: str) -> str:
        option = dict(re.findall(r" -(\w+) (\S+)", command))
        cell = option["cell"]
        kind = self._cells[cell]["type"].removeprefix("$")
        mode = " by bit ".join(option[key] for key in ("mode", "ctrlbit") if key in option)
        return f"{self._signal_of(cell)}: {kind} {option['port']}[{option['portbit']}] {mode}"

    def is_on_absent_pin(self, command: str) -> bool:
        """Yosys lists a clock, an enable and resets even for a memory's port that has no clock."""
        option = dict(re.findall(r" -(\w+) (\S+)", command))
        if option["port"] not in ("RD_CLK", "RD_EN", "RD_ARST", "RD_SRST"):
            return False
        clocked = self._cells[option["cell"]]["parameters"]["RD_CLK_ENABLE"]
        return clocked[-1 - int(option["portbit"])] == "0"

    def _signal_of(self, start: str) -> str:
        scope = start.removeprefix("$flatten").replace("\\", "").partition("$")[0]
        waiting, seen = deque([start]), {start}
        while waiting:
            bits = self._bits(waiting.popleft(), "output")
            if names := [name for bit in bits for name in self._signals[bit]]:
                # A net has a name in every module that it passes through.
                own = min(names, key=lambda name: (not name.startswith(scope), len(name)))
                return own.removeprefix("unit.")
            readers = [each for bit in bits for each in self._readers[bit] if each not in seen]
            seen.update(readers)
            waiting.extend(dict.fromkeys(readers))
        return start

    def _bits(self, name: str, direction: str) -> list[int]:
        cell = self._cells[name]
        ports = [port for port, way in cell.get("port_directions", {}).items() if way == direction]
        return [bit for port in ports for bit in cell["connections"][port] if isinstance(bit, int)]
