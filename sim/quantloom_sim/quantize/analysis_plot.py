"""An analysis as a picture."""

from os import PathLike

import numpy as np

from quantloom_sim.plots import figure
from quantloom_sim.quantize.analysis import Analysis

_MOST_NAMED = 40


def plot_analysis(analysis: Analysis, path: str | PathLike[str]) -> None:
    """Draw each precision's errors, and beside them the most sensitive matrices."""
    medians = analysis.median_errors()
    precisions = sorted(analysis.precisions, key=lambda each: (-each.bits, medians[each.name] or 0))
    worst = analysis.tensors[:_MOST_NAMED]
    with figure(path, size=(12, 1.5 + 0.22 * max(len(precisions), len(worst)))) as drawing:
        spread, ranking = drawing.subplots(1, 2)
        spread.set_xscale("log")
        for place, precision in enumerate(precisions):
            errors = np.array([each.errors[precision.name] for each in analysis.tensors], float)
            shown = errors[np.isfinite(errors) & (errors > 0)]
            spread.plot(shown, np.full(len(shown), place), "o", color="C0", alpha=0.35, ms=4)
            if not len(shown):
                note = "exact" if (errors == 0).any() else "does not fit"
                spread.text(0.01, place, note, transform=spread.get_yaxis_transform(), va="center")
        labels = [f"{each.name} ({each.bits:.3g} bits)" for each in precisions]
        spread.set_yticks(range(len(labels)), labels)
        spread.set_ylim(len(labels) - 0.5, -0.5)
        spread.set(title="One dot for each matrix", xlabel="relative error against float64")
        spread.grid(axis="x", alpha=0.3)

        sensitivities = np.nan_to_num([each.sensitivity for each in worst], posinf=np.nan)
        ranking.barh(range(len(worst)), sensitivities, color="C1")
        # A name is text: it is no formula, and the font may lack its script.
        names = [ascii(each.name)[1:-1] for each in worst]
        ranking.set_yticks(range(len(names)), names, parse_math=False, fontsize="small")
        ranking.set_ylim(len(names) - 0.5, -0.5)
        ranking.axvline(1, color="black", linewidth=0.8)
        ranking.set(title="The most sensitive matrices", xlabel="error over the median matrix's")
