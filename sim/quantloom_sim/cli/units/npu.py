"""The npu's options, which the commands that run it share."""

from collections.abc import Mapping
from typing import Any

from quantloom.errors import InputError
from quantloom.npu import Npu, NpuConfig
from quantloom_sim.cli.units import engine

OPTIONS = engine.OPTIONS


def config_from(given: Mapping[str, Any]) -> NpuConfig:
    """Return the npu that the given options describe."""
    if given.get("vectors", 1) != 1:
        raise InputError("the npu runs one token at a time, so --vectors must be 1")
    return NpuConfig(**vars(engine.config_from({**given, "vectors": 1})))


def build(given: Mapping[str, Any]) -> Npu:
    return Npu(config_from(given))
