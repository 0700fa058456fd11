"""The C header and the Verilog checker that ship with the lock, fitted to a configuration."""

import re
from importlib.resources import files

from quantloom.lock.config import LockConfig


def c_header(config: LockConfig, prefix: str, alias_shift: int | None = None) -> dict[str, str]:
    """`ql_lock.h`, by its file name. It holds the line size, so the name takes the prefix."""
    text = (files("quantloom.lock") / "ql_lock.h").read_text(encoding="utf-8")
    sized = re.sub(r"(?<=#define QL_LINE_BYTES )\d+", str(config.line_bytes), text)
    if alias_shift is not None:
        sized = re.sub(r"(?<=#define QL_ALIAS_SHIFT )\d+", str(alias_shift), sized)
    return {f"{prefix}lock.h": sized}


def checker(config: LockConfig, prefix: str) -> dict[str, str]:
    """The checker of a cache's duties, by its file name."""
    text = (files("quantloom.lock") / "checker.v").read_text(encoding="utf-8")
    for name in ("requesters", "addr_bits", "line_bits"):
        text = re.sub(rf"(?<=parameter {name.upper()} = )\d+", str(getattr(config, name)), text)
    module = f"{prefix}lock_checker"
    # Not .v, so that *.v in a bundle stays the design alone.
    return {f"{module}.sv": text.replace("ql_lock_checker", module)}
