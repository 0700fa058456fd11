"""`quantloom compile`."""

import argparse
from pathlib import Path

from quantloom_sim.cli import npu_options
from quantloom_sim.cli.model_options import add_model
from quantloom_sim.cli.report import Report, printable, table
from quantloom_sim.compiler.compile import DEFAULT_CONTEXT, compile_model
from quantloom_sim.compiler.files import PROGRAM_FILE, write_program
from quantloom_sim.gguf.model import open_model


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model(parser)
    parser.add_argument("-o", "--output", type=Path, required=True, metavar="DIR")
    npu_options.add_context(parser, f"default: the model's, up to {DEFAULT_CONTEXT}")
    npu_options.add_npu_options(parser)


def run(args: argparse.Namespace) -> Report:
    model = open_model(args.model)
    config = npu_options.npu_for(args, model)
    program = compile_model(model, config, context=args.context, keys=args.keys)
    files, header = write_program(program, args.output), program.header
    sizes = {"model": header.model_bytes, "program": len(program.image), "work": header.work_bytes}
    data = {
        "program": PROGRAM_FILE,
        **{f"{name}_bytes": size for name, size in sizes.items()},
        "context": header.context,
        "keys": program.network.keys,
        "files": files,
    }
    text = [
        f"Wrote to {printable(str(args.output))}: {', '.join(files)}",
        table(sizes.items(), ["memory", "bytes"]),
        f"The context is {header.context:,}, with keys in {program.network.keys}. "
        f"Smallest npu: {npu_options.smallest_npu(program)}",
    ]
    return Report(data, "\n\n".join(text))
