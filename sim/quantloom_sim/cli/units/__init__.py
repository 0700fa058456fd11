"""The units by name. Each one's module has its `OPTIONS`, and `build` to make it from them."""

import argparse
import importlib
import pkgutil
from collections.abc import Sequence
from types import ModuleType

from quantloom.errors import InputError, choose
from quantloom.lib.unit import Unit
from quantloom_sim.cli.options import Option, add_options, given_options

UNITS = tuple(module.name for module in pkgutil.iter_modules(__path__))


def add_unit_arguments(parser: argparse.ArgumentParser) -> None:
    """Add UNIT and the options of all units."""
    parser.add_argument("unit", metavar="UNIT", help=", ".join(UNITS))
    add_options(parser, _all_options())


def unit_from(args: argparse.Namespace) -> Unit:
    """Build the chosen unit, refusing options that would have no effect on it."""
    name = choose("unit", args.unit, UNITS)
    module = _module(name)
    refuse_foreign_options(args, name, module.OPTIONS)
    unit: Unit = module.build(given_options(args, module.OPTIONS))
    return unit


def refuse_foreign_options(args: argparse.Namespace, name: str, own: Sequence[Option]) -> None:
    """Refuse another unit's options."""
    flags = [option.flag for option in own]
    for option in _all_options():
        if option.flag not in flags and given_options(args, [option]):
            raise InputError(f"{name} has no option {option.flag}; it takes {', '.join(flags)}")


def _module(name: str) -> ModuleType:
    return importlib.import_module(f"{__name__}.{name}")


def _all_options() -> list[Option]:
    return [option for name in UNITS for option in _module(name).OPTIONS]
