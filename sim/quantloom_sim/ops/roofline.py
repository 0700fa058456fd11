"""Measures how much of its bus the engine uses, and how close it comes to the roofline."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from os import PathLike

import numpy as np

from quantloom.core import PRESETS, CoreConfig
from quantloom.tools.progress import progress
from quantloom_sim.gguf.sample import sample_inputs, sample_model
from quantloom_sim.ops.matmul import matmul
from quantloom_sim.plots import figure

ROWS = 576
"""Those of the layer that the sample was cut from. Its rows are repeated to get there."""
_NAMED = (
    *("Q1_0", "TQ1_0", "TQ2_0", "Q2_K", "Q3_K", "Q4_0", "Q6_K", "Q8_0", "F16"),
    *("IQ1_S", "IQ2_XXS", "IQ2_S", "IQ3_XXS", "IQ3_S"),
)


@dataclass(frozen=True)
class RooflineRun:
    """One pass over a matrix with as many vectors as the preset takes, from start to interrupt."""

    preset: str
    type: str
    bits_per_weight: float
    weights_per_cycle: float
    cycles: int
    roofline_cycles: int
    share: float
    """Of the roofline, which counts the lanes' limit too."""
    mismatches: int
    bus_share: float = 0.0


def measure_roofline(
    presets: Sequence[str] = tuple(PRESETS), latency: int | None = None
) -> list[RooflineRun]:
    """Run a 576 x 1536 matrix of every type on each preset's engine."""
    configs = {name.lower(): CoreConfig.preset(name) for name in presets}
    cases = [(name, config, each) for name, config in configs.items() for each in config.formats]
    model, inputs, runs = sample_model(), sample_inputs(), []
    with progress("Simulating", len(cases), "matrices") as bar:
        for name, config, format in cases:
            sample = model.matrix(format.name)
            data = np.resize(sample.data, (ROWS, sample.row_bytes))
            matrix, x = replace(sample, rows=ROWS, data=data), inputs[: config.vectors]
            result = matmul(matrix, x, config, latency=latency, show_progress=False)
            run = RooflineRun(
                preset=name,
                type=format.name,
                bits_per_weight=8 * format.bytes / format.weights,
                weights_per_cycle=ROWS * matrix.columns / result.cycles,
                cycles=result.cycles,
                roofline_cycles=result.roofline_cycles,
                share=result.roofline_cycles / result.cycles,
                mismatches=result.mismatches,
                bus_share=result.bus_share,
            )
            runs.append(run)
            bar.update()
    return runs


def plot_roofline(runs: Sequence[RooflineRun], path: str | PathLike[str]) -> None:
    """Draw each run's share of the bus, and name the types of the first preset."""
    with figure(path) as drawing:
        axes = drawing.subplots()
        for number, preset in enumerate(dict.fromkeys(run.preset for run in runs)):
            own = [run for run in runs if run.preset == preset]
            bits, shares = [run.bits_per_weight for run in own], [100 * r.bus_share for r in own]
            axes.scatter(bits, shares, s=24, marker="ox"[number % 2], label=preset)
            for run in (run for run in own if not number and run.type in _NAMED):
                point = run.bits_per_weight, 100 * run.bus_share + 2.5
                axes.text(*point, run.type, fontsize=8, ha="center")
        axes.set_xscale("log", base=2)
        axes.set_xticks([1, 2, 4, 8, 16], ["1", "2", "4", "8", "16"])
        axes.set(xlabel="bits a weight", ylabel="share of the bus, %", ylim=(0, 108))
        axes.set_title(f"{ROWS} x 1536 matrix, simulated from start to interrupt")
        axes.legend()
