"""The unit `lock`: a LineLock, with its WaitQueue beside it."""

from collections.abc import Mapping
from typing import Any

from quantloom.lock import LineLock, LockConfig
from quantloom_sim.cli.options import Option

OPTIONS = (
    Option("--cores", "cores that share the bus", type=int, metavar="N"),
    Option("--line-bytes", "bytes in a cache line", type=int, metavar="N"),
    Option("--word-bytes", "bytes in a word of a core's port", type=int, metavar="N"),
    Option("--addr-bits", "bits in a byte address", type=int, metavar="N"),
    Option("--max-cycles", "cycles after which a hold ends", type=int, metavar="N"),
    Option("--max-instructions", "instructions after which a hold ends", type=int, metavar="N"),
    Option("--counters", "count commits, forced ends, waiting and holding", action="store_true"),
)


def build(given: Mapping[str, Any]) -> LineLock:
    return LineLock(LockConfig(**given))
