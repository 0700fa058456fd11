"""Several units and seeds at once."""

import os
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from quantloom.errors import require_range
from quantloom.flow.devices import DEFAULT_DEVICE, KNOWN
from quantloom.flow.measure import Harness
from quantloom.lib.unit import Unit

DEFAULT_SEEDS = 3
_MOST_SEEDS, _MOST_JOBS = 100, 1024


@dataclass(frozen=True)
class AreaRun:
    """One design, routed from one seed."""

    design: str
    seed: int
    luts: int
    ffs: int
    dsps: int
    brams: int
    fmax_mhz: float


def measure_area(
    units: Mapping[str, Unit], *, seeds: int = DEFAULT_SEEDS, jobs: int | None = None
) -> list[AreaRun]:
    """Route each named unit as `synthesize` does, from the seeds 1 to `seeds`.

    `jobs` runs go at once, by default one for each processor. Every run is cached.
    """
    require_range("seeds", seeds, 1, _MOST_SEEDS)
    if jobs is not None:
        require_range("jobs", jobs, 1, _MOST_JOBS)
    # Amaranth is not made for threads.
    harnesses = {name: Harness(unit) for name, unit in units.items()}

    def run(job: tuple[str, int]) -> AreaRun:
        name, seed = job
        r = harnesses[name].measure(KNOWN[DEFAULT_DEVICE], seed=seed)
        assert r.fmax_mhz is not None
        return AreaRun(name, seed, r.luts, r.ffs, r.dsps, r.brams, r.fmax_mhz)

    # One seed after another, or the seeds of a design would all wait for its one netlist.
    work = [(name, seed) for seed in range(1, seeds + 1) for name in units]
    with ThreadPoolExecutor(jobs or os.cpu_count()) as pool:
        return sorted(pool.map(run, work), key=lambda each: list(units).index(each.design))
