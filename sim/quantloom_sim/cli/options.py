"""Flags that several commands share."""

import argparse
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from quantloom.export.style import DEFAULT_STYLE, RESETS, TARGETS, Style
from quantloom.lib.dsp import DSPS
from quantloom_sim.harness.simulation import SIMULATORS, Simulation


class Option:
    """A unit's flag, with `add_argument`'s settings. Its default lives in the unit's dataclass."""

    def __init__(self, flag: str, help: str, **settings: Any) -> None:
        self.flag = flag
        self.help = help
        self.settings = settings
        self.name = flag.removeprefix("--").replace("-", "_")


def names(text: str) -> tuple[str, ...]:
    """Split a list such as `Q4_0,Q6_K`."""
    return tuple(name.strip() for name in text.split(",") if name.strip())


PRESET = Option("--preset", "small (default) or full")
LANES = Option("--lanes", "products or weights a cycle", type=int, metavar="N")
BUS_BYTES = Option("--bus-bytes", "bytes in a word of the bus", type=int, metavar="N")


def add_options(parser: argparse.ArgumentParser, options: Iterable[Option]) -> None:
    """Add unit options, each flag once."""
    group = parser.add_argument_group("unit options")
    for option in {option.flag: option for option in options}.values():
        group.add_argument(option.flag, help=option.help, default=None, **option.settings)


def given_options(args: argparse.Namespace, options: Iterable[Option]) -> dict[str, Any]:
    """Return those of `options` that the user gave, by name: `--bus-bytes` as `bus_bytes`."""
    values = {option.name: getattr(args, option.name) for option in options}
    return {name: value for name, value in values.items() if value is not None}


def flag_of(name: str) -> str:
    """Spell `bus_bytes` as `--bus-bytes`."""
    return "--" + name.replace("_", "-")


def given_flags(args: argparse.Namespace, names: Iterable[str]) -> list[str]:
    """Return the flags, among those with these names, that the user gave."""
    return [flag_of(name) for name in names if getattr(args, name) is not None]


def option_words(given: Mapping[str, Any]) -> list[str]:
    """Turn given options back into the words of a command."""
    words = []
    for name, value in given.items():
        flag = flag_of(name)
        if value is None:
            continue
        if value is True:
            words.append(flag)
        elif isinstance(value, tuple):
            words += [flag, ",".join(map(str, value))]
        else:
            for each in value if isinstance(value, list) else [value]:
                words += [flag, str(each.resolve() if isinstance(each, Path) else each)]
    return words


def add_style_options(parser: argparse.ArgumentParser) -> None:
    """Add `--target`, `--reset`, `--dsp` and `--clock-gating`."""
    for name, choices in (("target", TARGETS), ("reset", RESETS), ("dsp", DSPS)):
        default = getattr(DEFAULT_STYLE, name)
        settings = {"default": default, "metavar": "|".join(choices), "help": f"default {default}"}
        parser.add_argument(f"--{name}", **settings)
    parser.add_argument(
        "--clock-gating",
        action="store_true",
        help="give an ASIC's registers enables, for your tool to make clock gates of, "
        "and stop its clock while it is idle",
    )


def style_from(args: argparse.Namespace) -> Style:
    """Return the style of Verilog that those flags ask for."""
    return Style(args.target, args.reset, args.clock_gating, args.dsp)


def add_simulation_options(parser: argparse.ArgumentParser, default: str = "native") -> None:
    """Add `--sim` and `--waves`."""
    parser.add_argument(
        "--sim",
        default=default,
        metavar="|".join(SIMULATORS),
        help=f"the first two use cocotb; native is Verilator in a C++ loop (default {default})",
    )
    parser.add_argument("--waves", type=Path, metavar="OUT.fst", help="save a waveform")


def simulation_from(args: argparse.Namespace) -> Simulation:
    """Return the simulation that those flags ask for."""
    return Simulation(args.sim, args.waves)
