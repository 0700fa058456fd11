"""The gather unit's options."""

from collections.abc import Mapping
from typing import Any

from quantloom.errors import InputError
from quantloom.formats import block_formats
from quantloom.gather import BlockSampler, Gather, GatherConfig
from quantloom_sim.cli.options import BUS_BYTES, Option, flag_of
from quantloom_sim.cli.units.decoder import FORMAT_FILE, FORMATS, formats_from

_MEMORY_SIDE = (
    BUS_BYTES,
    Option("--addr-bits", "width of an address", type=int, metavar="N"),
    Option("--row-bits", "width of a row's number (default 20)", type=int, metavar="N"),
    Option("--column-bits", "and of a row's length (default 18)", type=int, metavar="N"),
    Option("--in-flight", "most requests that wait for memory (default 32)", type=int, metavar="N"),
)
_ANSWER = Option("--answer", "the type of a gathered weight (default fp32)", metavar="fp32|fp16")
SIMULATED = (FORMATS, FORMAT_FILE, _ANSWER, *_MEMORY_SIDE)
OPTIONS = (
    *SIMULATED,
    Option("--whole-blocks", "only the half of gather that takes a block", action="store_true"),
)


def config_from(given: Mapping[str, Any]) -> GatherConfig:
    """A gather unit for the block formats among those given."""
    chosen = {
        each.name: given[each.name] for each in (_ANSWER, *_MEMORY_SIDE) if each.name in given
    }
    return GatherConfig(block_formats(formats_from(given)), **chosen)


def build(given: Mapping[str, Any]) -> Gather | BlockSampler:
    if not given.get("whole_blocks"):
        return Gather(config_from(given))
    if unused := [flag_of(each.name) for each in _MEMORY_SIDE if each.name in given]:
        raise InputError(f"with --whole-blocks there is no memory; leave out {', '.join(unused)}")
    return BlockSampler(config_from(given))
