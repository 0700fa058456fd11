"""Puts this folder's macro in place of each RAM of an engine, and runs the vectors on Icarus."""

import subprocess
import sys
import tempfile
from pathlib import Path

from quantloom import CoreConfig, Engine, EngineConfig, Memory, Style, find_formats, find_tool
from quantloom_sim import write_vectors

MACRO = Path(__file__).resolve().with_name("two_port_sram.v")


def wrapper(ram: Memory) -> str:
    """The RAM's own name and ports, around the macro."""
    assert not ram.needs_old_word, "this macro cannot give it"
    [lanes] = ram.write_lanes
    address, word = f"[{ram.address_bits - 1}:0]", f"[{ram.bits - 1}:0]"
    mask = ", ".join(f"{{{ram.bits // lanes}{{w0_enable[{n}]}}}}" for n in reversed(range(lanes)))
    return f"""\
module {ram.module} (
  input wire clk,
  input wire [{lanes - 1}:0] w0_enable, input wire {address} w0_address, input wire {word} w0_data,
  input wire r0_enable, input wire {address} r0_address, output wire {word} r0_data
);
  two_port_sram #({ram.words}, {ram.bits}, {ram.address_bits}) macro (
    .CLKA(clk), .CENA(!r0_enable), .AA(r0_address), .QA(r0_data),
    .CLKB(clk), .CENB(!(|w0_enable)), .WENB(~{{{mask}}}), .AB(w0_address), .DB(w0_data)
  );
endmodule
"""


engine = Engine(EngineConfig(CoreConfig(find_formats("Q4_0,Q8_0"), buffer_bytes=2048)))
with tempfile.TemporaryDirectory() as folder:
    bundle = write_vectors(engine, folder, style=Style("asic"))
    rams = [memory for memory in bundle.memories if memory.contents is None]
    for ram in rams:
        Path(folder, f"{ram.module}.v").write_text(wrapper(ram))
    command = [find_tool("iverilog"), "-g2005", "-o", "bench", MACRO, *bundle.verilog, bundle.bench]
    subprocess.run(command, cwd=folder, check=True)
    print(f"{len(rams)} RAMs are macros", flush=True)
    sys.exit(subprocess.run([find_tool("vvp"), "-n", "bench"], cwd=folder).returncode)
