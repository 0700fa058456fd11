"""An estimate of a unit's size in an ASIC, from Yosys's generic gates."""

import json
import logging
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from quantloom.export import Memory, Style
from quantloom.export.verilog import design_sources, memories_of, module_name
from quantloom.lib.unit import DEFAULT_PREFIX, Unit
from quantloom.tools import yowasp
from quantloom.tools.cache import cached_folder
from quantloom.tools.files import write_texts

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class GateEstimate:
    """Counts with no cell library and no timing behind them. Memories count only as bits."""

    gates: int
    """Two-input gates, inverters and multiplexers, with those of enables and resets."""
    ffs: int
    ram_bits: int
    rom_bits: int


def estimate_gates(unit: Unit, reset: str = "sync", clock_gating: bool = False) -> GateEstimate:
    """Run Yosys's generic `synth` on the unit's ASIC export."""
    style, top = Style("asic", reset, clock_gating), module_name(unit)
    sources = design_sources(unit, style=style)
    memories = memories_of(unit, DEFAULT_PREFIX, style)
    # A cell library's flip-flops have neither an enable nor a synchronous reset.
    steps = [f"synth -flatten -top {top}", "dffunmap", "tee -o stat.json stat -json"]
    script = "; ".join([*read_commands(sources), *steps])

    def build(folder: Path) -> None:
        log.info("Synthesizing %s to generic gates", top)
        write_texts(folder, sources)
        yowasp.run_yowasp("yosys", ["-p", script], folder)

    folder = cached_folder("gates", [*sources.values(), script, yowasp.version("yosys")], build)
    cells = json.loads((folder / "stat.json").read_text())["design"]["num_cells_by_type"]
    generic = {kind: count for kind, count in cells.items() if kind.startswith("$_")}
    ffs = sum(count for kind, count in generic.items() if "DFF" in kind)
    return GateEstimate(sum(generic.values()) - ffs, ffs, **memory_bits(memories))


def replaceable(sources: Iterable[str]) -> list[str]:
    """Return the files of an export whose modules the user's own macros and cells replace."""
    return [name for name in sources if "__" in name]


def read_commands(sources: Collection[str]) -> list[str]:
    """Return Yosys's commands that read a design, and of those modules only the ports."""
    return [f"read_verilog {'-lib ' * (name in replaceable(sources))}{name}" for name in sources]


def memory_bits(memories: Sequence[Memory]) -> dict[str, int]:
    """Return `ram_bits` and `rom_bits`."""
    rom_bits = sum(memory.words * memory.bits for memory in memories if memory.contents)
    ram_bits = sum(memory.words * memory.bits for memory in memories) - rom_bits
    return {"ram_bits": ram_bits, "rom_bits": rom_bits}
