"""The MAC array."""

from quantloom.mac.array import MacArray
from quantloom.mac.config import ACTIVATIONS, MODES, OUTPUTS, MacConfig

__all__ = ["ACTIVATIONS", "MODES", "OUTPUTS", "MacArray", "MacConfig"]
