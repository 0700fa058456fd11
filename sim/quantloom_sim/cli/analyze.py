"""`quantloom analyze`."""

import argparse
import dataclasses
import math
from collections.abc import Sequence
from pathlib import Path

from quantloom_sim.cli.model_options import add_format_files, add_model, add_tensor_patterns
from quantloom_sim.cli.options import names
from quantloom_sim.cli.report import Report, table
from quantloom_sim.gguf.arrays import load_array
from quantloom_sim.gguf.model import open_model
from quantloom_sim.plots import check_plot_path
from quantloom_sim.quantize.analysis import DEFAULT_MAX_WEIGHTS, Analysis, Errors, analyze_model
from quantloom_sim.quantize.analysis_plot import plot_analysis

_COLUMNS_A_TABLE = 7
_RANKS_SHOWN = 10


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model(parser)
    parser.add_argument(
        "--input",
        action="append",
        default=[],
        type=Path,
        metavar="X.npy",
        help="vectors for the matrices whose rows have their length; may be repeated",
    )
    add_tensor_patterns(parser, "--tensor", "analyze only these")
    parser.add_argument(
        "--precisions",
        type=names,
        default=(),
        metavar="int8,Q4_K,2:4",
        help="default: all but the K- and I-types",
    )
    parser.add_argument(
        "--max-weights",
        type=int,
        default=DEFAULT_MAX_WEIGHTS,
        metavar="N",
        help="measure a larger matrix on evenly spaced rows (default %(default)s; 0 for all rows)",
    )
    parser.add_argument("--plot", type=Path, metavar="OUT.png", help="also .svg or .pdf")
    add_format_files(parser)


def run(args: argparse.Namespace) -> Report:
    if args.plot:
        check_plot_path(args.plot)
    analysis = analyze_model(
        open_model(args.model),
        [load_array(path) for path in args.input],
        tensors=args.tensor,
        precisions=args.precisions,
        format_files=args.format_file,
        max_weights=args.max_weights,
    )
    if args.plot:
        plot_analysis(analysis, args.plot)
    medians = analysis.median_errors()
    data = {
        "tensors": [
            {
                **dataclasses.asdict(tensor),
                "rank": rank,
                "errors": {name: _finite(error) for name, error in tensor.errors.items()},
                "overflows": [name for name, error in tensor.errors.items() if error == math.inf],
                "sensitivity": _finite(tensor.sensitivity),
            }
            for rank, tensor in enumerate(analysis.tensors, 1)
        ],
        "precisions": [
            {"name": each.name, "bits": each.bits, "median_error": _finite(medians[each.name])}
            for each in analysis.precisions
        ],
        "skipped": analysis.skipped,
    }
    return Report(data, _text(analysis, medians))


def _finite(value: float | None) -> float | None:
    """JSON has no infinity."""
    return None if value == math.inf else value


def _percent(error: float | None) -> str | None:
    return None if error is None else f"{100 * error:.3f}"


def _tensor_table(analysis: Analysis, columns: Sequence[str]) -> str:
    rows = [
        [tensor.name, *(_percent(tensor.errors[name]) for name in columns)]
        for tensor in analysis.tensors
    ]
    return table(rows, ["error in %", *columns])


def _text(analysis: Analysis, medians: Errors) -> str:
    every = list(medians)
    parts = [
        _tensor_table(analysis, every[start : start + _COLUMNS_A_TABLE])
        for start in range(0, len(every), _COLUMNS_A_TABLE)
    ]
    summary = [
        (each.name, f"{each.bits:.2f}", _percent(medians[each.name]))
        for each in analysis.precisions
    ]
    parts.append(table(summary, ["precision", "bits a weight", "median error in %"]))
    ranking = [
        (
            *(rank, tensor.name, tensor.type, f"{tensor.sensitivity:.2f}", tensor.measured_on),
            f"{tensor.rows_measured:,} of {math.prod(tensor.shape[:-1]):,}",
        )
        for rank, tensor in enumerate(analysis.tensors[:_RANKS_SHOWN], 1)
    ]
    parts.append(table(ranking, ["rank", "matrix", "type", "sensitivity", "measured on", "rows"]))
    parts.append(
        "Errors are relative to float64, and estimated in numpy; - marks a row that is no multiple"
        " of the block.\nSensitivity is a matrix's error over the median matrix's. Tables list the"
        " most sensitive first."
    )
    return "\n\n".join(parts)
