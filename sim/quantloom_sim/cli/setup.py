"""`quantloom setup`."""

import argparse

from quantloom.tools.install import install_tools
from quantloom_sim.cli.report import Report, table


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--no-synth", action="store_true", help="leave out the tools that only `synth` needs"
    )


def run(args: argparse.Namespace) -> Report:
    tools = install_tools(synthesis=not args.no_synth)
    return Report({"tools": tools}, table(tools.items()))
