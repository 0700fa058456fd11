"""What the commands that take a whole model share."""

import argparse
from pathlib import Path


def add_model(parser: argparse.ArgumentParser) -> None:
    """Add the model's file."""
    parser.add_argument("model", type=Path, metavar="FILE", help="a GGUF model, or its first shard")


def add_tensor_patterns(parser: argparse.ArgumentParser, flag: str, help: str) -> None:
    """Add a flag that picks tensors by name."""
    help += "; may have wildcards, and may be repeated"
    parser.add_argument(flag, action="append", default=[], metavar="NAME", help=help)


def add_format_files(parser: argparse.ArgumentParser) -> None:
    """Add `--format-file`."""
    parser.add_argument(
        "--format-file",
        action="append",
        default=[],
        type=Path,
        metavar="FILE.py",
        help="descriptions of your own formats; may be repeated",
    )


def megabytes(size: int) -> str:
    """Spell a number of bytes."""
    return f"{size / 1e6:,.2f} MB"
