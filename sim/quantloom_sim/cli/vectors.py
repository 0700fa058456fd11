"""`quantloom vectors`."""

import argparse
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from quantloom.decode import BlockDecoder
from quantloom.engine import Core
from quantloom.errors import InputError, choose, require_range
from quantloom.export import module_name, write_bundle
from quantloom.export.testbench import Bench
from quantloom.lock import LineLock
from quantloom.mac import MacArray
from quantloom.unit import Unit
from quantloom_sim.cli import generate
from quantloom_sim.cli.options import style_from
from quantloom_sim.cli.report import Report
from quantloom_sim.cli.units import unit_from
from quantloom_sim.models.arrays import load_array
from quantloom_sim.models.gguf_file import open_model
from quantloom_sim.models.matrix import PackedMatrix
from quantloom_sim.runners.gemm_problem import state_problem
from quantloom_sim.vectors import core, decoder, lock, mac
from quantloom_sim.vectors.benches import expected_file

# The flags that give each unit the user's own data: those it needs, then those it may take.
_OWN_DATA = {
    "mac": (("weights", "input", "mode"), ()),
    "decoder": (("weights", "tensor"), ("expert", "first_rows")),
    "core": (("weights", "tensor", "input"), ("expert", "first_rows")),
    "lock": ((), ()),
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
    require_range("--seed", args.seed, 0, 2**32 - 1)
    unit = unit_from(args)
    top = module_name(unit, args.prefix)
    bundle = write_bundle(unit, args.output, args.prefix, style_from(args), _bench(unit, top, args))
    report = generate.bundle_report(bundle, args.output)
    sources = [*bundle.verilog, bundle.bench]
    data = {"top": f"{top}_bench", "unit": top, "verilog": sources, "expected": expected_file(top)}
    advice = f"In that folder, run: iverilog -o bench -s {top}_bench *.v && vvp bench"
    return replace(report, data={**report.data, **data}, text=f"{report.text}\n{advice}")


def _check_own_data(args: argparse.Namespace) -> None:
    unit = choose("unit with vectors", args.unit, _OWN_DATA)
    needed, optional = _OWN_DATA[unit]
    known = {name for flags in _OWN_DATA.values() for group in flags for name in group}
    given = {name for name in known if getattr(args, name) is not None}

    def spelled(names: Iterable[str]) -> str:
        return ", ".join("--" + name.replace("_", "-") for name in sorted(names))

    if extra := given - {*needed, *optional}:
        raise InputError(f"vectors of the {unit} take no {spelled(extra)}")
    if given and (missing := set(needed) - given):
        raise InputError(f"vectors of the {unit} from your own data also need {spelled(missing)}")


def _bench(unit: Unit, top: str, args: argparse.Namespace) -> Bench:
    own = args.weights is not None
    match unit:
        case MacArray() if own:
            a, b = load_array(args.input), load_array(args.weights)
            problem = state_problem(a, b, args.mode, sparse=unit.config.sparse)
            return mac.mac_bench(unit, top, [problem])
        case MacArray():
            return mac.mac_bench(unit, top, mac.corner_problems(unit.config, args.seed))
        case BlockDecoder() if own:
            return decoder.decoder_bench(unit, top, decoder.matrix_jobs(unit.config, _matrix(args)))
        case BlockDecoder():
            return decoder.decoder_bench(unit, top, decoder.corner_jobs(unit.config, args.seed))
        case Core() if own:
            jobs = core.matrix_jobs(unit.config, _matrix(args), load_array(args.input))
            return core.core_bench(unit, top, jobs)
        case Core():
            return core.core_bench(unit, top, core.corner_jobs(unit.config, args.seed))
    assert isinstance(unit, LineLock)
    return lock.lock_bench(unit, top, args.seed)


def _matrix(args: argparse.Namespace) -> PackedMatrix:
    matrix = open_model(args.weights).matrix(args.tensor, args.expert)
    if args.first_rows is None:
        return matrix
    require_range("--first-rows", args.first_rows, 1, matrix.rows)
    return matrix.take_rows(0, args.first_rows)
