"""What a stream bench is asked to play, whichever simulator it runs on."""

from dataclasses import dataclass

PATIENCE = 20_000
"""Cycles without any beat after which the unit counts as hung."""
AFTERWARDS = 64
"""Cycles for which the bench goes on watching for beats too many."""
TIME_BYTES = 8
"""A sink follows each beat with the cycle in which it took it."""


@dataclass(frozen=True)
class StreamJob:
    """One stream's part. A beat is each of its ports in turn, in whole bytes, lowest first."""

    name: str
    port_sizes: dict[str, int]
    beats: int
    data: bytes = b""


@dataclass(frozen=True)
class Job:
    """The streams to feed and to collect, and the values of all other inputs."""

    sources: list[StreamJob]
    sinks: list[StreamJob]
    levels: dict[str, int]
