"""Vectors of the line lock."""

from quantloom.export.testbench import Bench
from quantloom.lock import LineLock
from quantloom_sim.locks.cycles import lock_cycles
from quantloom_sim.vectors.benches import cycle_bench


def lock_bench(lock: LineLock, top: str, seed: int = 0) -> Bench:
    """Return the bench that plays sections, misuse and forced ends, and checks every cycle."""
    summary = "Checks the LineLock's outputs in every cycle against the golden model's."
    return cycle_bench(lock, top, summary, *lock_cycles(lock.config, seed))
