"""`quantloom synth`."""

import argparse
import dataclasses

from quantloom.fpga import DEFAULT_DEVICE, DEVICES, synthesize
from quantloom_sim.cli.report import Report, table
from quantloom_sim.cli.units import add_unit_arguments, unit_from


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_unit_arguments(parser)
    parser.add_argument("--device", default=DEFAULT_DEVICE, help=", ".join(DEVICES))
    parser.add_argument("--seed", type=int, default=1, help="of the placer (default 1)")
    parser.add_argument("--no-route", action="store_true", help="give the area alone, sooner")


def run(args: argparse.Namespace) -> Report:
    unit = unit_from(args)
    result = synthesize(unit, device=args.device, route=not args.no_route, seed=args.seed)
    clock = None if result.fmax_mhz is None else f"{result.fmax_mhz:.1f}"
    figures = [result.device, result.luts, result.ffs, result.dsps, result.brams, clock]
    parts = [table([figures], ["device", "LUTs", "flip-flops", "DSPs", "block RAMs", "routed MHz"])]
    if result.critical_path:
        steps = [(f"{arrival:.2f}", net[:90]) for arrival, net in result.critical_path]
        parts.append(table(steps, ["ns", "critical path"]))
    parts.append(f"Log: {result.log}")
    return Report({**dataclasses.asdict(result), "bitstream": None}, "\n\n".join(parts))
