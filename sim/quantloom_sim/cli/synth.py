"""`quantloom synth`."""

import argparse
import dataclasses

from quantloom.errors import InputError
from quantloom.fpga import DEFAULT_DEVICE, DEVICES, estimate_gates, synthesize
from quantloom_sim.cli.options import add_style_options, style_from
from quantloom_sim.cli.report import Report, table
from quantloom_sim.cli.units import add_unit_arguments, unit_from

_LONGEST_NET_NAME = 90


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_unit_arguments(parser)
    parser.add_argument("--device", help=f"{', '.join(DEVICES)} (default {DEFAULT_DEVICE})")
    parser.add_argument("--seed", type=int, help="of the placer (default 1)")
    parser.add_argument("--no-route", action="store_true", help="give the area alone, sooner")
    add_style_options(parser)


def run(args: argparse.Namespace) -> Report:
    unit, style = unit_from(args), style_from(args)
    given = {name: vars(args)[name] for name in ("device", "seed") if vars(args)[name] is not None}
    if style.target == "asic":
        if given or args.no_route:
            raise InputError("--target asic only counts gates: no --device, --seed or --no-route")
        estimate = estimate_gates(unit, style.reset)
        text = table(
            [dataclasses.astuple(estimate)], ["gates", "flip-flops", "RAM bits", "ROM bits"]
        )
        note = "An estimate in Yosys's generic gates, with no cell library and no timing."
        return Report({**dataclasses.asdict(estimate), "estimate": True}, f"{text}\n\n{note}")

    result = synthesize(unit, route=not args.no_route, reset=style.reset, **given)
    clock = None if result.fmax_mhz is None else f"{result.fmax_mhz:.1f}"
    figures = [result.device, result.luts, result.ffs, result.dsps, result.brams, clock]
    parts = [table([figures], ["device", "LUTs", "flip-flops", "DSPs", "block RAMs", "routed MHz"])]
    if result.critical_path:
        steps = [(f"{time:.2f}", net[:_LONGEST_NET_NAME]) for time, net in result.critical_path]
        parts.append(table(steps, ["ns", "critical path"]))
    parts.append(f"Log: {result.log}")
    return Report({**dataclasses.asdict(result), "bitstream": None}, "\n\n".join(parts))
