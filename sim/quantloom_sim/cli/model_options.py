"""What the commands that take a whole model share."""

import argparse
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from quantloom.errors import InputError
from quantloom.formats import EXTRAS
from quantloom.formats.registry import ALL
from quantloom.tools.files import check_output_path
from quantloom_sim.cli.options import given_options
from quantloom_sim.cli.units import core
from quantloom_sim.cli.units.decoder import FORMAT_FILE
from quantloom_sim.gguf.model import Model


def add_model(parser: argparse.ArgumentParser) -> None:
    """Add the model's file."""
    parser.add_argument("model", type=Path, metavar="FILE", help="a GGUF model, or its first shard")


def add_tensor_patterns(parser: argparse.ArgumentParser, flag: str, help: str) -> None:
    """Add a flag that picks tensors by name."""
    help += "; may have wildcards, and may be repeated"
    parser.add_argument(flag, action="append", default=[], metavar="NAME", help=help)


def add_format_files(parser: argparse.ArgumentParser) -> None:
    """Add `--format-file`."""
    parser.add_argument(FORMAT_FILE.flag, help=FORMAT_FILE.help, default=[], **FORMAT_FILE.settings)


def check_outputs(args: argparse.Namespace, *inputs: Path | None) -> None:
    """Refuse an `-o` or `--waves` that would replace an input, a format file or the other."""
    format_files = vars(args).get("format_file") or ()
    for output in filter(None, (args.output, args.waves)):
        check_output_path(output, *inputs, *format_files)
    if args.waves and args.output and args.waves.resolve() == args.output.resolve():
        raise InputError(f"-o and --waves both name {str(args.output)!r}; give each its own file")


def engine_options(args: argparse.Namespace, model: Model) -> dict[str, Any]:
    """Return the options of an engine for this model."""
    types = {tensor.type for tensor in model.tensors.values()}
    return with_needed_extras(given_options(args, core.OPTIONS), types)


def with_needed_extras(given: Mapping[str, Any], types: Collection[str]) -> dict[str, Any]:
    """Without `--formats`, build in the shipped extras among `types` too."""
    extras = [extra.name for extra in EXTRAS if extra.name in types]
    return {"formats": (ALL, *extras), **given} if extras else dict(given)


def megabytes(size: int) -> str:
    """Spell a number of bytes."""
    return f"{size / 1e6:,.2f} MB"
