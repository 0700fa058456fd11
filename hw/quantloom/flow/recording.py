"""A bench's run on the RTL: what the ports and the memories did in each cycle, and their totals."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from quantloom.errors import CheckFailed
from quantloom.export import Memory, Style
from quantloom.export.ports import CLOCK, ports_of
from quantloom.export.testbench import STEADY, Bench, bench_verilog
from quantloom.export.verilog import design_sources, module_name
from quantloom.flow.switching import TRACE
from quantloom.lib.unit import Unit
from quantloom.tools import programs
from quantloom.tools.files import write_texts
from quantloom.tools.simulators import verilator
from quantloom.tools.verilate import verilate

_BITS_A_CALL = 1024
"""Verilator limits the width of what one call prints."""


@dataclass(frozen=True)
class Accesses:
    """The clock edges at which a memory's port was enabled."""

    reads: int
    writes: int


@dataclass(frozen=True)
class Traffic:
    """What a job asked of each memory's module, and of the AXI master's DRAM if there is one."""

    memories: dict[str, Accesses]
    dram_bytes_read: int | None
    dram_bytes_written: int | None


def traced_ports(ports: Mapping[str, Any]) -> dict[str, str | None]:
    """Return a netlist's inputs, then its handshakes and payloads, each payload with its valid."""
    inputs = [name for name, port in ports.items() if port["direction"] == "input"]
    outputs = [name for name in ports if name not in inputs and "." not in name]
    traced: dict[str, str | None] = dict.fromkeys(inputs)
    for valid in (name for name in outputs if name.endswith("valid")):
        traced |= {name: valid for name in outputs if name.startswith(valid.removesuffix("valid"))}
    return traced | dict.fromkeys(name for name in outputs if name.endswith(("valid", "ready")))


def record(
    unit: Unit,
    style: Style,
    bench: Bench,
    ports: Sequence[str],
    memories: Mapping[str, Memory],
    folder: Path,
) -> Traffic:
    """Run the bench with no pauses, and leave its `TRACE`. `memories` are by their instances."""
    counters = _bus_counters(unit)
    for instance, memory in memories.items():
        at = f"dut.{instance}"
        written = f"{at}.w0_enable != 0" if memory.write_lanes else "0"
        counters[f"{memory.module}_reads"] = f"{at}.{CLOCK}", f"{at}.r0_enable"
        counters[f"{memory.module}_writes"] = f"{at}.{CLOCK}", written
    body = "\n".join([bench.body, _tracer(ports), *map(_counter, counters.items())])

    top = module_name(unit)
    recording = bench_verilog(unit, top, style, replace(bench, body=body))
    sources = {**design_sources(unit, style=style), "bench.v": recording}
    options = ["--timing", "--main"]
    program = verilate(f"{top}_bench", sources, options, waves=False, optimize="-O0")
    write_texts(folder, bench.data)
    printed = programs.run([program, f"+{STEADY}"], folder, env=verilator().env).stdout
    if "PASS" not in printed.split():
        raise CheckFailed(f"the RTL failed its job:\n{programs.tail(printed)}")

    totals = {name: int(total) for name, total in re.findall(r"(?m)^(\w+)=(\d+)$", printed)}
    modules = sorted(memory.module for memory in memories.values())
    accesses = {x: Accesses(totals[f"{x}_reads"], totals[f"{x}_writes"]) for x in modules}
    return Traffic(accesses, totals.get("dram_read"), totals.get("dram_written"))


def _bus_counters(unit: Unit) -> dict[str, tuple[str, str]]:
    widths = {port.name: port.width for port in ports_of(unit)}
    if "m_axi_rdata" not in widths:
        return {}
    word = widths["m_axi_rdata"] // 8
    return {
        "dram_read": (CLOCK, f"m_axi_rvalid && m_axi_rready ? {word} : 0"),
        "dram_written": (CLOCK, "m_axi_wvalid && m_axi_wready ? $countones(m_axi_wstrb) : 0"),
    }


def _counter(named: tuple[str, tuple[str, str]]) -> str:
    name, (clock, amount) = named
    return f"""\
  integer {name} = 0;
  always @(posedge {clock}) if (running) {name} <= {name} + ({amount});
  final $display("{name}=%0d", {name});"""


def _tracer(ports: Sequence[str]) -> str:
    # To the netlist, a clock is 1 in each cycle that has its edge.
    bits = ["1'b1" if port == CLOCK else f"dut.{port}" for port in ports]
    bits += ["1'b0"] * (-len(ports) % 4)
    pieces = (bits[first : first + _BITS_A_CALL] for first in range(0, len(bits), _BITS_A_CALL))
    calls = "".join(f'    $fwrite(trace, "%h", {{{", ".join(piece)}}});\n' for piece in pieces)
    return f"""\
  integer trace;
  initial trace = $fopen("{TRACE}", "w");
  always @(posedge clk) begin
{calls}    $fdisplay(trace);
  end
  final $fclose(trace);"""
