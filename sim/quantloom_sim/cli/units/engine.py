"""The engine's options."""

from collections.abc import Mapping
from typing import Any

from quantloom.engine import Engine, EngineConfig
from quantloom_sim.cli.options import Option
from quantloom_sim.cli.units import core

_OWN = (
    Option("--addr-bits", "width of an address", type=int, metavar="N"),
    Option("--axprot", "AXI's AxPROT: 2 is non-secure (default), 0 secure", type=int, metavar="N"),
)
OPTIONS = (*core.OPTIONS, *_OWN)


def build(given: Mapping[str, Any]) -> Engine:
    own = {option.name: given[option.name] for option in _OWN if option.name in given}
    return Engine(EngineConfig(core.config_from(given), **own))
