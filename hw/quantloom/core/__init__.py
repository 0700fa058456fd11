"""The core: stored weights and activations in, rows of results out, on streams."""

from quantloom.core.config import MAX_ROWS, PRESETS, CoreConfig
from quantloom.core.core import Core
from quantloom.core.planner import Refusal

__all__ = ["MAX_ROWS", "PRESETS", "Core", "CoreConfig", "Refusal"]
