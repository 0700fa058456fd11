"""The engine's options."""

from collections.abc import Mapping
from typing import Any

from quantloom.engine import Engine, EngineConfig
from quantloom_sim.cli.options import Option
from quantloom_sim.cli.units import core

_OWN = (
    Option("--addr-bits", "width of an address", type=int, metavar="N"),
    Option("--axprot", "AXI's AxPROT: 2 is non-secure (default), 0 secure", type=int, metavar="N"),
    Option("--burst", "most words in a burst (default 16)", type=int, metavar="N"),
    Option("--read-ahead", "most words read early (default 256)", type=int, metavar="N"),
)
OPTIONS = (*core.OPTIONS, *_OWN)


def config_from(given: Mapping[str, Any]) -> EngineConfig:
    """Return the engine that the given options describe."""
    own = {option.name: given[option.name] for option in _OWN if option.name in given}
    return EngineConfig(core.config_from(given), **own)


def build(given: Mapping[str, Any]) -> Engine:
    return Engine(config_from(given))
