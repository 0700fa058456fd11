"""Synthesis, place and route."""

from quantloom.fpga.ecp5 import DEFAULT_DEVICE, DEVICES, synthesize
from quantloom.fpga.report import SynthReport

__all__ = ["DEFAULT_DEVICE", "DEVICES", "SynthReport", "synthesize"]
