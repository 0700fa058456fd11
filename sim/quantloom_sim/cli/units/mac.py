"""The options of the MAC array."""

from collections.abc import Mapping
from typing import Any

from quantloom.mac import ACTIVATIONS, MODES, OUTPUTS, MacArray, MacConfig
from quantloom_sim.cli.options import LANES, Option, names

OPTIONS = (
    Option("--modes", f"any of {','.join(MODES)}", type=names, metavar="LIST"),
    Option("--rows", "rows of cells (default 2)", type=int, metavar="N"),
    Option("--cols", "columns of cells (default 2)", type=int, metavar="N"),
    LANES,
    Option("--rounders", "results a cycle (default 1)", type=int, metavar="N"),
    Option("--addend", "add C to each sum before it is rounded", action="store_true"),
    Option("--sparse", "take B as its 2:4 non-zeros and their positions", action="store_true"),
    Option("--activations", f"any of {','.join(ACTIVATIONS[1:])}", type=names, metavar="LIST"),
    Option("--outputs", f"convert to any of {','.join(OUTPUTS[1:])}", type=names, metavar="LIST"),
)


def build(given: Mapping[str, Any]) -> MacArray:
    return MacArray(MacConfig(**given))
