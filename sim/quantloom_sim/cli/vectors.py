"""`quantloom vectors`."""

import argparse
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from quantloom.core import Core
from quantloom.errors import InputError, choose, require_range
from quantloom.tools.files import check_output_folder
from quantloom_sim.cli import generate
from quantloom_sim.cli.options import flag_of, style_from
from quantloom_sim.cli.report import Report
from quantloom_sim.cli.units import core, unit_from, unit_options
from quantloom_sim.gguf.arrays import load_array
from quantloom_sim.gguf.matrix import PackedMatrix
from quantloom_sim.gguf.model import open_model
from quantloom_sim.testvectors.benches import expected_file
from quantloom_sim.testvectors.bundle import write_vectors

# The flags that give each unit the user's own data: those it needs, then those it may take.
_OWN_DATA = {
    "mac": (("weights", "input", "mode"), ()),
    "decoder": (("weights", "tensor"), ("expert", "first_rows")),
    "core": (("weights", "tensor", "input"), ("expert", "first_rows")),
    "gather": ((), ()),
    "engine": ((), ()),
    "lock": ((), ()),
    "npu": ((), ()),
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    generate.add_arguments(parser)
    parser.add_argument("--seed", type=int, default=0, help="of the corner cases (default 0)")
    add = parser.add_argument_group("your own data instead").add_argument
    add("--weights", type=Path, metavar="FILE", help="a GGUF model, or B.npy for the mac")
    add("--tensor", metavar="NAME", help="the model's tensor")
    add("--expert", type=int, metavar="N", help="of a three-dimensional tensor")
    add("--first-rows", type=int, metavar="N", help="take only so many rows of the tensor")
    add("--input", type=Path, metavar="X.npy", help="the core's input vectors, or the mac's A")
    add("--mode", help="the mac's mode")


def run(args: argparse.Namespace) -> Report:
    _check_own_data(args)
    check_output_folder(args.output)
    unit, weights = unit_from(args), _weights(args) if args.weights else None
    if isinstance(unit, Core) and isinstance(weights, PackedMatrix):
        unit = Core(core.config_for(weights, unit_options(args, "core", core.OPTIONS)))
    bundle = write_vectors(
        unit,
        args.output,
        args.prefix,
        style_from(args),
        seed=args.seed,
        weights=weights,
        inputs=load_array(args.input) if args.input else None,
        mode=args.mode,
    )
    top = bundle.top
    report = generate.bundle_report(bundle, args.output)
    sources = [*bundle.verilog, bundle.bench]
    data = {"top": f"{top}_bench", "unit": top, "verilog": sources, "expected": expected_file(top)}
    advice = f"In that folder, run: iverilog -o bench -s {top}_bench *.v && vvp bench"
    advice += "\nIf those are not on your PATH, `quantloom setup --check` says where they are."
    return replace(report, data={**report.data, **data}, text=f"{report.text}\n{advice}")


def _check_own_data(args: argparse.Namespace) -> None:
    unit = choose("unit with vectors", args.unit, _OWN_DATA)
    needed, optional = _OWN_DATA[unit]
    known = {name for flags in _OWN_DATA.values() for group in flags for name in group}
    given = {name for name in known if getattr(args, name) is not None}

    def spelled(names: Iterable[str]) -> str:
        return ", ".join(map(flag_of, sorted(names)))

    if extra := given - {*needed, *optional}:
        raise InputError(f"vectors of the {unit} take no {spelled(extra)}")
    if given and (missing := set(needed) - given):
        raise InputError(f"vectors of the {unit} from your own data also need {spelled(missing)}")


def _weights(args: argparse.Namespace) -> PackedMatrix | NDArray[np.generic]:
    if args.tensor is None:
        return load_array(args.weights)
    matrix = open_model(args.weights).matrix(args.tensor, args.expert)
    if args.first_rows is None:
        return matrix
    if matrix.true_columns:
        raise InputError(f"the rows of {matrix.name!r} split blocks, so --first-rows cannot cut it")
    require_range("--first-rows", args.first_rows, 1, matrix.rows)
    return matrix.take_rows(0, args.first_rows)
