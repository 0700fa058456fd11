"""The block decoder's options."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from quantloom.decode import BlockDecoder, DecoderConfig
from quantloom.formats import Format, block_formats, find_formats
from quantloom_sim.cli.options import BUS_BYTES, LANES, Option, names

FORMATS = Option(
    "--formats",
    "the formats to build in (default all: GGUF's, and those of each --format-file)",
    type=names,
    metavar="Q4_0,Q6_K",
)
FORMAT_FILE = Option(
    "--format-file",
    "a Python file that describes formats of your own; may be repeated",
    type=Path,
    action="append",
    metavar="MY.py",
)
OPTIONS = (FORMATS, FORMAT_FILE, LANES, BUS_BYTES)


def formats_from(given: Mapping[str, Any]) -> tuple[Format, ...]:
    """The formats that `--formats` and `--format-file` ask for, F16 and BF16 among them."""
    return find_formats(given.get("formats"), given.get("format_file", ()))


def config_from(given: Mapping[str, Any], formats: tuple[Format, ...]) -> DecoderConfig:
    """A decoder for the block formats among these."""
    sizes = {name: given[name] for name in ("lanes", "bus_bytes") if name in given}
    return DecoderConfig(block_formats(formats), **sizes)


def build(given: Mapping[str, Any]) -> BlockDecoder:
    return BlockDecoder(config_from(given, formats_from(given)))
