"""The core's options, which the engine and the commands that run it share."""

from collections.abc import Mapping
from typing import Any

from quantloom.core import Core, CoreConfig
from quantloom_sim.cli.options import BUS_BYTES, LANES, PRESET, Option
from quantloom_sim.cli.units.decoder import FORMAT_FILE, FORMATS, formats_from
from quantloom_sim.gguf.matrix import PackedMatrix
from quantloom_sim.ops.matmul import holding

OPTIONS = (
    PRESET,
    FORMATS,
    FORMAT_FILE,
    LANES,
    BUS_BYTES,
    Option("--vectors", "input vectors in one pass over the weights", type=int, metavar="N"),
    Option("--buffer-bytes", "activation buffer of each vector", type=int, metavar="N"),
    Option("--multipliers", "lanes of each vector that use a DSP, not LUTs", type=int, metavar="N"),
    Option("--narrow-lanes", "weights a cycle of 1 to 3 bits, at most", type=int, metavar="N"),
)
_SIZES = ("lanes", "bus_bytes", "vectors", "buffer_bytes", "multipliers", "narrow_lanes")


def config_from(given: Mapping[str, Any]) -> CoreConfig:
    """Return the core that the given options describe."""
    sizes = {name: given[name] for name in _SIZES if name in given}
    return CoreConfig.preset(given.get("preset", "small"), formats=formats_from(given), **sizes)


def config_for(matrix: PackedMatrix, given: Mapping[str, Any]) -> CoreConfig:
    """Return that core, with a buffer that holds the matrix's rows unless its size was given."""
    config = config_from(given)
    return config if "buffer_bytes" in given else holding(config, matrix)


def build(given: Mapping[str, Any]) -> Core:
    return Core(config_from(given))
