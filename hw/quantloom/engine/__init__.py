"""The core, which multiplies by weights as they are stored, and the engine that puts it on AXI."""

from quantloom.engine.config import MAX_ROWS, PRESETS, CoreConfig, EngineConfig
from quantloom.engine.core import Core
from quantloom.engine.engine import Engine
from quantloom.engine.planner import Refusal
from quantloom.engine.timing import DEFAULT_LATENCY, predict_cycles, roofline_cycles

__all__ = [
    "DEFAULT_LATENCY",
    "MAX_ROWS",
    "PRESETS",
    "Core",
    "CoreConfig",
    "Engine",
    "EngineConfig",
    "Refusal",
    "predict_cycles",
    "roofline_cycles",
]
