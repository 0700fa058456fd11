"""Synthesis, place and route."""

from quantloom.fpga.ecp5 import DEFAULT_DEVICE, DEVICES, synthesize
from quantloom.fpga.gates import GateEstimate, estimate_gates
from quantloom.fpga.report import SynthReport

__all__ = [
    "DEFAULT_DEVICE",
    "DEVICES",
    "GateEstimate",
    "SynthReport",
    "estimate_gates",
    "synthesize",
]
