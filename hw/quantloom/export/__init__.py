"""Verilog, and all that ships with it."""

from quantloom.export.bundle import Bundle, write_bundle
from quantloom.export.memories import Memory
from quantloom.export.ports import Port, ports_of
from quantloom.export.style import Style
from quantloom.export.verilog import design_sources, module_name, to_verilog

__all__ = [
    "Bundle",
    "Memory",
    "Port",
    "Style",
    "design_sources",
    "module_name",
    "ports_of",
    "to_verilog",
    "write_bundle",
]
