"""A clock gate for each group of flip-flops with one enable, made of a library's own cells."""

from dataclasses import dataclass
from typing import Any

from quantloom.errors import InputError
from quantloom.export.ports import SCAN_ENABLE
from quantloom.flow.liberty import Cell, Library, Pin

GATED_CLOCK = "gated_clk"
FEWEST_FLIP_FLOPS = 3
"""A gate's own pins take as much of the clock as one or two, so fewer keep their multiplexers."""
# A synchronous reset needs an edge too, so it must first become a part of the enable.
_INSERT = f"""\
dfflegalize -cell $_DFF_P_ x -cell $_DFF_P??_ x -cell $_SDFF_P??_ x \
-cell $_DFFE_PP_ x -cell $_DFFE_P??P_ x -cell $_SDFFCE_P??P_ x
opt_merge
opt_clean
clockgate -pos {{}} enable:clk:{GATED_CLOCK} -min_net_size {FEWEST_FLIP_FLOPS}"""


@dataclass(frozen=True)
class ClockGate:
    """What stands for `module`: a latch that is open while the clock is low, and an AND."""

    module: str
    latch: Cell
    conjunction: Cell
    disjunction: Cell
    """For the scan enable."""
    inverter: Cell | None
    """For a latch that is open while its own clock is high."""

    @classmethod
    def of(cls, module: str, library: Library) -> "ClockGate":
        """Choose the smallest cells, or refuse a library that lacks one."""
        found = {
            "plain latch": library.latches,
            "AND with two inputs": [cell for cell in library.usable if cell.is_and],
            "OR with two inputs": [cell for cell in library.usable if cell.is_or],
        }
        if missing := [kind for kind, cells in found.items() if not cells]:
            raise InputError(
                f"the library {library.name!r} has no {' and no '.join(missing)} that may be used, "
                "which a clock gate needs"
            )
        latch = min(library.latches, key=lambda cell: (not cell.opens_low, library.area_of(cell)))
        _, *gates = (min(cells, key=library.area_of) for cells in found.values())
        inverter = None if latch.opens_low else library.weakest_inverter
        return cls(module, latch, gates[0], gates[1], inverter)

    @property
    def cells(self) -> list[Cell]:
        """All of them."""
        return [self.latch, self.conjunction, self.disjunction, *filter(None, [self.inverter])]

    @property
    def insertion(self) -> str:
        """Yosys's commands that put an instance of `module` in the place of enables."""
        return _INSERT.format(self.module)

    @property
    def setup_ns(self) -> float:
        """How long the enable takes to reach the AND."""
        _, data, stored = self.latch.latch_pins
        to_latch = self.disjunction.outputs[0].delay(data.load)
        return to_latch + stored.delay(self.conjunction.inputs[1].load)

    @property
    def verilog(self) -> str:
        """The module, as instances of the cells."""
        opener, data, stored = self.latch.latch_pins
        opening = "inverted_clk" if self.inverter else "clk"
        instances = [
            _gate(self.disjunction, "either", "enable", SCAN_ENABLE, "wanted"),
            _instance(self.latch, "latch", {opener: opening, data: "wanted", stored: "latched"}),
            _gate(self.conjunction, "both", "clk", "latched", GATED_CLOCK),
            _gate(self.inverter, "inverter", "clk", opening) if self.inverter else "",
        ]
        head = f"module {self.module} (input clk, enable, {SCAN_ENABLE}, output {GATED_CLOCK});"
        return "\n".join([head, "wire inverted_clk, wanted, latched;", *instances, "endmodule\n"])

    @property
    def open_latch_verilog(self) -> str:
        """The latch as a wire, which is all that it is to one who looks only at rising edges."""
        opener, data, stored = (pin.name for pin in self.latch.latch_pins)
        ports = f"input {opener}, {data}, output {stored}"
        return f"module {self.latch.name} ({ports}); assign {stored} = {data}; endmodule\n"

    def connect_scan_enable(self, top: dict[str, Any]) -> None:
        """Let the port open every gate. `top` is of Yosys's JSON, and is changed in place."""
        for cell in top["cells"].values():
            if cell["type"] == self.module:
                cell["connections"][SCAN_ENABLE] = list(top["ports"][SCAN_ENABLE]["bits"])
                cell["port_directions"][SCAN_ENABLE] = "input"


def _gate(cell: Cell, name: str, *nets: str) -> str:
    return _instance(cell, name, dict(zip(cell.inputs + cell.outputs, nets, strict=True)))


def _instance(cell: Cell, name: str, nets: dict[Pin, str]) -> str:
    return f"{cell.name} {name} ({', '.join(f'.{p.name}({net})' for p, net in nets.items())});"
