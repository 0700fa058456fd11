"""`quantloom gather`."""

import argparse
from dataclasses import asdict
from pathlib import Path

from quantloom_sim.cli import options
from quantloom_sim.cli.model_options import add_model, check_outputs, with_needed_extras
from quantloom_sim.cli.report import Report, printable, table
from quantloom_sim.cli.units.gather import SIMULATED, config_from
from quantloom_sim.gguf.arrays import load_array, save_array
from quantloom_sim.gguf.model import open_model
from quantloom_sim.ops.gather import DEFAULT_LATENCY, gather_weights


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model(parser)
    add = parser.add_argument
    add("--tensor", required=True, metavar="NAME", help="the tensor to read")
    add("--expert", type=int, metavar="N", help="which matrix of an expert tensor")
    add("--at", type=Path, required=True, metavar="INDEX.npy", help="(N, 2) rows and columns")
    add("-o", "--output", type=Path, required=True, metavar="V.npy", help="N weights, as float32")
    latency = "of the memory (default %(default)s)"
    add("--latency", type=int, default=DEFAULT_LATENCY, metavar="CYCLES", help=latency)
    options.add_simulation_options(parser)
    options.add_options(parser, SIMULATED)


def run(args: argparse.Namespace) -> Report:
    simulation, model = options.simulation_from(args), open_model(args.model)
    check_outputs(args, *model.paths, args.at)
    matrix = model.matrix(args.tensor, args.expert)
    config = config_from(with_needed_extras(options.given_options(args, SIMULATED), [matrix.type]))
    result = gather_weights(matrix, load_array(args.at), config, simulation, latency=args.latency)
    save_array(args.output, result.values)

    count, first = len(result.values), result.first_mismatch
    lines = [
        ("weights", f"{count:,} of {matrix.type}, in {printable(str(args.output))}"),
        ("mismatches", f"{result.mismatches:,}"),
        ("words read", f"{result.words_read:,}, or {result.words_read / count:.2f} a weight"),
        ("cycles", f"{result.cycles:,} simulated, or {result.cycles / count:.2f} a weight"),
        ("flags", ", ".join(result.flags) or "none"),
        ("simulator", simulation.simulator),
    ]
    names = ("mismatches", "cycles", "words_read", "flags", "checked_against")
    data = {**{name: getattr(result, name) for name in names}, "simulator": simulation.simulator}
    if first is None:
        return Report(data, table(lines))
    return Report(
        data | {"first_mismatch": asdict(first)}, table(lines), False, f"mismatch: {first}"
    )
