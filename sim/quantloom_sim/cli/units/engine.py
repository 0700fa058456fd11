"""The engine's options."""

from collections.abc import Mapping
from typing import Any

from quantloom.engine import Engine, EngineConfig
from quantloom_sim.cli.options import Option
from quantloom_sim.cli.units import core

OPTIONS = (*core.OPTIONS, Option("--addr-bits", "width of an address", type=int, metavar="N"))


def build(given: Mapping[str, Any]) -> Engine:
    width = {name: value for name, value in given.items() if name == "addr_bits"}
    return Engine(EngineConfig(core.config_from(given), **width))
