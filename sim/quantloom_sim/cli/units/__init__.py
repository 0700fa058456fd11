"""The units by name. Each one's module has its `OPTIONS`, and `build` to make it from them."""

import argparse
import importlib
import pkgutil
from collections.abc import Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

from quantloom.errors import InputError, choose
from quantloom.lib.unit import Unit
from quantloom_sim.cli.model_builds import built_for
from quantloom_sim.cli.options import Option, add_options, given_options
from quantloom_sim.cli.units.decoder import FORMATS
from quantloom_sim.gguf.model import open_model

UNITS = tuple(module.name for module in pkgutil.iter_modules(__path__))


def add_unit_arguments(parser: argparse.ArgumentParser) -> None:
    """Add UNIT and the options of all units."""
    parser.add_argument("unit", metavar="UNIT", help=", ".join(UNITS))
    parser.add_argument(
        "--model",
        type=Path,
        action="append",
        metavar="FILE",
        help="build the types and the buffer that this GGUF model needs; may be repeated",
    )
    add_options(parser, _all_options())


def unit_from(args: argparse.Namespace) -> Unit:
    """Build the chosen unit, refusing options that would have no effect on it."""
    if args.unit.strip().lower() == "soc":
        raise InputError("the soc is built for a board, by `quantloom synth soc --board BOARD`")
    name = choose("unit", args.unit, UNITS)
    module = _module(name)
    unit: Unit = module.build(unit_options(args, name, module.OPTIONS))
    return unit


def unit_options(args: argparse.Namespace, name: str, own: Sequence[Option]) -> dict[str, Any]:
    """Return the options that were given for that unit, with what each `--model` needs."""
    _refuse_foreign_options(args, name, own)
    given = given_options(args, own)
    if not args.model:
        return given
    if FORMATS not in own:
        raise InputError(f"{name} has no types to choose for a model; leave out --model")
    return built_for(name, given, [open_model(path) for path in args.model])


def _refuse_foreign_options(args: argparse.Namespace, name: str, own: Sequence[Option]) -> None:
    flags = [option.flag for option in own]
    for option in _all_options():
        if option.flag not in flags and given_options(args, [option]):
            raise InputError(f"{name} has no option {option.flag}; it takes {', '.join(flags)}")


def _module(name: str) -> ModuleType:
    return importlib.import_module(f"{__name__}.{name}")


def _all_options() -> list[Option]:
    return [option for name in UNITS for option in _module(name).OPTIONS]
