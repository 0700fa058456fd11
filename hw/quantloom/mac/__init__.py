"""Dot products, the exact accumulator, the rounder, and the array built from them."""

from .accumulator import Accumulator
from .array import MacArray
from .config import ACTIVATIONS, MODES, OUTPUTS, MacConfig
from .floats import BF16, E4M3, E5M2, FP16, FloatType, OperandShape
from .rounder import Rounder
from .term import MAX_PRODUCTS, RESULT, Flag, SumShape, Term, TermShape
from .tree import adder_tree

__all__ = [
    "ACTIVATIONS",
    "BF16",
    "E4M3",
    "E5M2",
    "FP16",
    "MAX_PRODUCTS",
    "MODES",
    "OUTPUTS",
    "RESULT",
    "Accumulator",
    "Flag",
    "FloatType",
    "MacArray",
    "MacConfig",
    "OperandShape",
    "Rounder",
    "SumShape",
    "Term",
    "TermShape",
    "adder_tree",
]
