"""`quantloom generate`."""

import argparse
import dataclasses
from pathlib import Path

from quantloom.export import DEFAULT_PREFIX, write_bundle
from quantloom_sim.cli.report import Report, printable
from quantloom_sim.cli.units import add_unit_arguments, unit_from


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_unit_arguments(parser)
    parser.add_argument("-o", "--output", type=Path, required=True, metavar="DIR")
    parser.add_argument("--prefix", default=DEFAULT_PREFIX, help="of module names (default ql_)")


def run(args: argparse.Namespace) -> Report:
    bundle = write_bundle(unit_from(args), args.output, args.prefix)
    lines = [f"Wrote {bundle.top} to {printable(str(args.output))}:"]
    lines += [f"  {name}" for name in bundle.files]
    return Report(dataclasses.asdict(bundle), "\n".join(lines))
