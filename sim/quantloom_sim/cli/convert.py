"""`quantloom convert`."""

import argparse
import dataclasses
from pathlib import Path

from quantloom_sim.cli.model_options import (
    add_format_files,
    add_model,
    add_tensor_patterns,
    megabytes,
)
from quantloom_sim.cli.report import Report, printable, table
from quantloom_sim.gguf.model import open_model
from quantloom_sim.quantize.convert import convert_model


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model(parser)
    parser.add_argument("--to", required=True, metavar="TYPE", help="a GGUF type or a format")
    parser.add_argument("-o", "--output", required=True, type=Path, metavar="OUT.gguf")
    add_tensor_patterns(parser, "--tensor", "convert only these")
    add_tensor_patterns(parser, "--keep", "leave these as they are")
    add_format_files(parser)


def run(args: argparse.Namespace) -> Report:
    results = convert_model(
        open_model(args.model),
        args.to,
        args.output,
        tensors=args.tensor,
        keep=args.keep,
        format_files=args.format_file,
    )
    rows = [
        (
            *(each.name, each.source_type, each.type, each.source_bytes, each.bytes),
            None if each.kept else f"{each.error:.2%}",
            each.kept or "",
        )
        for each in results
        if len(each.shape) > 1
    ]
    headers = ["matrix", "from", "to", "bytes before", "bytes after", "error", "kept because"]
    before, after = sum(each.source_bytes for each in results), sum(each.bytes for each in results)
    converted = sum(not each.kept for each in results)
    summary = (
        f"Converted {converted:,} of {len(results):,} tensors: {megabytes(before)} became"
        f" {megabytes(after)} in {printable(str(args.output))}.\n"
        "The error is the norm of the change over the norm of the weights."
    )
    data = {
        "tensors": [dataclasses.asdict(each) for each in results],
        "source_bytes": before,
        "bytes": after,
        "output": args.output,
    }
    return Report(data, f"{table(rows, headers)}\n\n{summary}")
