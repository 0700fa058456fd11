"""`quantloom bench roofline`."""

import argparse
import dataclasses
from pathlib import Path

from quantloom.core import PRESETS
from quantloom.engine import DEFAULT_LATENCY
from quantloom_sim.cli.report import Report, table
from quantloom_sim.ops.roofline import measure_roofline, plot_roofline
from quantloom_sim.plots import check_plot_path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--preset", help="small or full (default both)")
    parser.add_argument(
        "--latency", type=int, metavar="CYCLES", help=f"of the memory (default {DEFAULT_LATENCY})"
    )
    parser.add_argument("--plot", type=Path, metavar="OUT.png", help="draw the runs too")


def run(args: argparse.Namespace) -> Report:
    if args.plot:
        check_plot_path(args.plot)
    runs = measure_roofline([args.preset] if args.preset else list(PRESETS), args.latency)
    if args.plot:
        plot_roofline(runs, args.plot)
    rows = [
        (
            *(run.preset, run.type, f"{run.bits_per_weight:.2f}", run.cycles),
            *(f"{run.bus_share:.1%}", f"{run.share:.1%}", run.mismatches),
        )
        for run in runs
    ]
    shares = ["of the bus", "of roofline"]
    headers = ["preset", "type", "bits a weight", "simulated cycles", *shares, "mismatches"]
    wrong = ", ".join(f"{run.type} on {run.preset}" for run in runs if run.mismatches)
    problem = f"results differ from the golden model for {wrong}" if wrong else ""
    data = {"runs": [dataclasses.asdict(run) for run in runs]}
    return Report(data, table(rows, headers), not wrong, problem)
