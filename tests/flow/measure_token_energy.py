# amaranth: UnusedElaboratable=no
"""The manual's energy for a token of SmolLM2-135M: python -m tests.flow.measure_token_energy."""

from tabulate import tabulate

from quantloom import Npu, Style
from quantloom.flow.cells import map_unit
from quantloom.flow.energy import job_energy
from quantloom.flow.liberty import Library
from quantloom_sim.testvectors.real_jobs import layer_job
from tests.fixtures.npus import FOUR, PLAIN
from tests.flow.test_cells import OSU

LAYERS, VOCABULARY = 30, 49_152
FEW, MANY = 8, 2056
"""Rows of the output matrix. The difference of the two jobs gives what a row takes."""
GATED = Style("asic", clock_gating=True)


def costs(unit, library, vocabulary):
    """Return a job's microjoules, and the megabytes that it reads from DRAM."""
    mapped = map_unit(unit, GATED, library)
    energy = job_energy(unit, GATED, library, mapped, layer_job(unit, vocabulary))
    return [energy.pj_per_cycle * energy.cycles / 1e6, energy.dram_bytes_read / 1e6]


def main():
    library, one, four = Library(OSU), Npu(PLAIN), Npu(FOUR)
    layer, with_more = costs(one, library, FEW), costs(one, library, MANY)
    output = [(b - a) * VOCABULARY / (MANY - FEW) for a, b in zip(layer, with_more, strict=True)]
    rows = [
        ["reply, one vector", *(LAYERS * a + b for a, b in zip(layer, output, strict=True))],
        ["prompt, one vector", *(LAYERS * each for each in layer)],
        ["prompt, four vectors", *(LAYERS * each / 4 for each in costs(four, library, FEW))],
    ]
    print(tabulate(rows, ["a token", "microjoules", "MB from DRAM"], floatfmt=".1f"))


if __name__ == "__main__":
    main()
