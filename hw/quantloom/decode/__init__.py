"""Descriptions in, decoder out."""

from quantloom.decode.config import DecoderConfig
from quantloom.decode.decoder import BlockDecoder, DecoderPipeline

__all__ = ["BlockDecoder", "DecoderConfig", "DecoderPipeline"]
