"""Yosys and nextpnr for the Lattice ECP5, on the exported Verilog."""

import logging
from importlib import resources
from pathlib import Path

from quantloom.errors import choose, require_range
from quantloom.export.ports import CLOCK, ports_of
from quantloom.export.style import Style
from quantloom.export.verilog import design_sources, instance, module_header, module_name
from quantloom.fpga.report import SynthReport, check_fit, read_report
from quantloom.tools import programs, yowasp
from quantloom.tools.cache import cached_folder
from quantloom.tools.files import write_texts
from quantloom.unit import Unit

log = logging.getLogger(__name__)

DEVICES = {"LFE5U-25F": "--25k", "LFE5U-45F": "--45k", "LFE5U-85F": "--85k"}
DEFAULT_DEVICE = "LFE5U-85F"

_TOP = "registered"
_NEXTPNR = "nextpnr-ecp5"


def synthesize(
    unit: Unit,
    *,
    device: str = DEFAULT_DEVICE,
    route: bool = True,
    seed: int = 1,
    reset: str = "sync",
) -> SynthReport:
    """Measure the unit with a register on every port, so that no path escapes timing.

    Without `route` it stops after packing, which is much faster and gives the area alone.
    """
    device = choose("device", device, DEVICES)
    require_range("seed", seed, 1, 2**31 - 1)
    netlist = _netlist(unit, Style(reset=reset))
    constraints = (resources.files("quantloom_constraints") / "ecp5.lpf").read_text()
    options = [
        *(DEVICES[device], "--speed", "6", "--package", "CABGA381", "--out-of-context"),
        *("--seed", str(seed), "--timing-allow-fail", "--lpf", "clock.lpf"),
        "--lpf-allow-unconstrained",
        *("--json", netlist.name, "--log", "nextpnr.log"),
        *([] if route else ["--pack-only"]),
    ]

    def build(folder: Path) -> None:
        log.info("%s for the %s", "Placing and routing" if route else "Packing", device)
        write_texts(folder, {"clock.lpf": constraints, netlist.name: netlist.read_text()})
        result = yowasp.run_yowasp(_NEXTPNR, options, folder, check=False)
        (folder / netlist.name).unlink()
        check_fit(result.stdout, device)
        if result.returncode:
            raise programs.failure(_NEXTPNR, result)

    key = [netlist.parent.name, constraints, yowasp.version(_NEXTPNR), *options]
    return read_report(cached_folder("nextpnr", key, build) / "nextpnr.log", device)


def _netlist(unit: Unit, style: Style) -> Path:
    sources = {**design_sources(unit, style=style), f"{_TOP}.v": _with_port_registers(unit, style)}
    script = f"read_verilog {' '.join(sources)}; synth_ecp5 -nowidelut -top {_TOP} -json unit.json"

    def build(folder: Path) -> None:
        log.info("Synthesizing %s", module_name(unit))
        write_texts(folder, sources)
        yowasp.run_yowasp("yosys", ["-p", script], folder, log=folder / "yosys.log")

    key = [*sources.values(), script, yowasp.version("yosys")]
    return cached_folder("yosys", key, build) / "unit.json"


def _with_port_registers(unit: Unit, style: Style) -> str:
    ports = ports_of(unit, style)
    lines = [module_header(_TOP, ports)]
    nets = {CLOCK: CLOCK}
    for port in ports[1:]:
        name, register = port.name, f"{port.name}_register"
        lines.append(f"  reg {port.range} {register};")
        if port.is_input:
            nets[name] = register
            lines.append(f"  always @(posedge {CLOCK}) {register} <= {name};")
        else:
            nets[name] = f"{name}_wire"
            lines.append(f"  wire {port.range} {nets[name]};")
            lines.append(f"  always @(posedge {CLOCK}) {register} <= {nets[name]};")
            lines.append(f"  assign {name} = {register};")
    return "\n".join([*lines, instance(module_name(unit), "measured", nets), "endmodule", ""])
