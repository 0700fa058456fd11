"""The npu: a whole token from one start, with its registers, instructions and C driver."""

from quantloom.npu.config import NpuConfig
from quantloom.npu.npu import Npu

__all__ = ["Npu", "NpuConfig"]
