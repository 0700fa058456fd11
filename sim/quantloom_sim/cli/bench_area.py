"""`quantloom bench area`."""

import argparse
import dataclasses
import re
from pathlib import Path

from quantloom.errors import InputError, choose
from quantloom.flow import measure_area
from quantloom.flow.area import DEFAULT_SEEDS
from quantloom.lib.unit import Unit
from quantloom.tools.files import check_output_path, replacing
from quantloom_sim.cli.area_table import DESIGNS, area_table
from quantloom_sim.cli.options import names
from quantloom_sim.cli.report import Report
from quantloom_sim.cli.units import add_unit_arguments, unit_from

_START, _END = "<!-- bench area -->", "<!-- end of bench area -->"
_TABLE = re.compile(f"(?s){_START}(\r?\n).*?{_END}".encode())


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--designs",
        type=names,
        default=tuple(DESIGNS),
        metavar="LIST",
        help=f"any of {', '.join(DESIGNS)} (default all)",
    )
    parser.add_argument(
        "--seeds", type=int, default=DEFAULT_SEEDS, metavar="N", help=f"default {DEFAULT_SEEDS}"
    )
    parser.add_argument("--jobs", type=int, metavar="N", help="runs at once (default one a CPU)")
    parser.add_argument(
        "--update", type=Path, metavar="PAGE.md", help=f"put the rows after {_START} there"
    )


def run(args: argparse.Namespace) -> Report:
    chosen = {choose("design", name, DESIGNS) for name in args.designs or [""]}
    if args.update:
        _read_page(args.update)
    units = {name: build_design(name) for name in DESIGNS if name in chosen}
    runs = measure_area(units, seeds=args.seeds, jobs=args.jobs)
    table = area_table(runs)
    if args.update:
        _update_page(args.update, table)
    return Report({"runs": [dataclasses.asdict(run) for run in runs]}, table)


def build_design(name: str) -> Unit:
    """Return the unit that `synth` would build from the design's words."""
    parser = argparse.ArgumentParser()
    add_unit_arguments(parser)
    return unit_from(parser.parse_args(DESIGNS[name].split()))


def _read_page(path: Path) -> bytes:
    check_output_path(path)
    page = path.read_bytes()
    if not _TABLE.search(page):
        raise InputError(f"{str(path)!r} needs a line {_START} and a later one {_END}")
    return page


def _update_page(path: Path, table: str) -> None:
    """Replace the rows of the designs that were measured, and keep the others."""

    def updated(found: re.Match[bytes]) -> bytes:
        lines = table.splitlines()
        old = found[0].decode().splitlines()
        rows = {line.strip("| ").partition(" ")[0]: line for line in [*old, *lines]}
        kept = [rows[name] for name in DESIGNS if name in rows]
        return found[1].decode().join([_START, "", *lines[:2], *kept, "", _END]).encode()

    # Read again, since it may have been edited while the tools ran.
    page = _TABLE.sub(updated, _read_page(path))
    with replacing(path) as draft:
        draft.write_bytes(page)
