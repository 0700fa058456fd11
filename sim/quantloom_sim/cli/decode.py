"""`quantloom decode`."""

import argparse
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from quantloom.errors import InputError
from quantloom.formats import find_block_format
from quantloom_sim.cli import options
from quantloom_sim.cli.matmul import result_data
from quantloom_sim.cli.model_options import check_outputs, with_needed_extras
from quantloom_sim.cli.report import Report, mismatch_report, table
from quantloom_sim.cli.units.decoder import OPTIONS, config_from, formats_from
from quantloom_sim.gguf.arrays import save_array
from quantloom_sim.gguf.matrix import PackedMatrix
from quantloom_sim.gguf.model import open_model
from quantloom_sim.gguf.writer import write_matrix
from quantloom_sim.ops.decode import decode_matrix, read_blocks

_SOURCES = {
    "golden": "the golden model",
    "reference": "the format's reference",
    "description": "its description",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", type=Path, metavar="FILE", help="a GGUF model, or bare blocks")
    what = parser.add_mutually_exclusive_group(required=True)
    what.add_argument("--tensor", metavar="NAME", help="the tensor of a GGUF model")
    what.add_argument("--type", metavar="TYPE", help="the format of bare blocks")
    parser.add_argument("--expert", type=int, metavar="N", help="which matrix of an expert tensor")
    parser.add_argument(
        "-o", "--output", type=Path, required=True, metavar="W.npy", help="the weights, as float32"
    )
    options.add_simulation_options(parser)
    options.add_options(parser, OPTIONS)


def run(args: argparse.Namespace) -> Report:
    given = options.given_options(args, OPTIONS)
    simulation = options.simulation_from(args)
    matrix, shape = _read(args, given)
    given = with_needed_extras(given, [matrix.type])
    result = decode_matrix(matrix, config_from(given, formats_from(given)), simulation)
    save_array(args.output, result.values.reshape(shape))

    first = result.first_mismatch
    size = " x ".join(f"{length:,}" for length in shape)
    lines: list[tuple[str, object]] = [
        ("weights", f"{size} of {matrix.type}, in {args.output}"),
        ("mismatches", f"{result.mismatches:,} against {_SOURCES[result.checked_against]}"),
        ("cycles", f"{result.cycles:,} simulated; the roofline is {result.roofline_cycles:,}"),
        ("flags", ", ".join(result.flags) or "none"),
        ("simulator", simulation.simulator),
    ]
    data = result_data(result, simulation.simulator) | {"checked_against": result.checked_against}
    report = Report(data, table(lines))
    if first is None:
        return report

    def save_case(folder: Path) -> list[object]:
        row = matrix.take_rows(first.place[0], first.place[0] + 1)
        write_matrix(folder / "row.gguf", replace(row, name="row"))
        files = [folder / "row.gguf", "--tensor", "row", "-o", folder / "row.npy"]
        return ["decode", *files, "--sim", simulation.simulator, *options.option_words(given)]

    return mismatch_report(report, first, save_case)


def _read(
    args: argparse.Namespace, given: Mapping[str, Any]
) -> tuple[PackedMatrix, tuple[int, ...]]:
    """Return the blocks, and the shape of the output."""
    if args.type is None:
        model = open_model(args.file)
        check_outputs(args, *model.paths)
        tensor = model.tensor(args.tensor)
        if tensor.splits_blocks and args.expert is None:
            stored = tensor.in_stored_shape
            scale = model.scale(stored, expert=0)
            return stored.read_rows(0, stored.experts * stored.rows, scale), tensor.shape
        matrix = model.matrix(args.tensor, args.expert)
        return matrix, (matrix.rows, matrix.columns)
    check_outputs(args, args.file)
    if args.expert is not None:
        raise InputError("bare blocks have no experts; --expert goes with --tensor")
    blocks = read_blocks(args.file, find_block_format(args.type, given.get("format_file", ())))
    return blocks, (blocks.rows * blocks.columns,)
