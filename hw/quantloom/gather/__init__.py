"""Single weights from packed tensors, as a texture unit reads texels."""

from quantloom.gather.config import GatherConfig
from quantloom.gather.units import BlockSampler, Gather

__all__ = ["BlockSampler", "Gather", "GatherConfig"]
