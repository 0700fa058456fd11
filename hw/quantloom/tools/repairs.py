"""Making conda-forge's simulators work under a folder such as `/home/Zoë O'Neil`.

As they come, they paste their own path into shell commands, Perl and GCC's specs, unquoted.
"""

import os
import re
from pathlib import Path

# An open descriptor gives Icarus's folder a plain name, which `iverilog` passes on to `vvp`.
_ICARUS = """#!/bin/sh
exec "$0.real" {options} "$@" 9<"${{0%/*}}/../lib/ivl"
"""
# It stands in for a Perl script. Deep expressions need the stack.
_VERILATOR = """#!/bin/sh
VERILATOR_ROOT=$(CDPATH= cd "${0%/*}/../share/verilator" && pwd) || exit
export VERILATOR_ROOT
ulimit -s "$(ulimit -H -s)"
exec "${0}_bin" "$@"
"""


def repair_icarus(prefix: Path) -> None:
    """Put launchers in the place of `iverilog` and `vvp`, unless the prefix is a plain word."""
    if re.fullmatch(r"[\w/.-]+", str(prefix), re.ASCII):
        return  # the launchers work only on Linux
    for name, options in (("iverilog", "-B/dev/fd/9"), ("vvp", "")):
        program = prefix / "bin" / name
        program.rename(program.with_suffix(".real"))
        _write_launcher(program, _ICARUS.format(options=options))


def repair_verilator(prefix: Path) -> None:
    """Put a launcher in the place of `verilator`, and let its compiler link."""
    _write_launcher(prefix / "bin" / "verilator", _VERILATOR)
    for specs in prefix.glob("lib/gcc/*/*/specs"):
        # %R is the sysroot, two folders down. GCC does not split what it stands for.
        specs.write_bytes(specs.read_bytes().replace(os.fsencode(prefix), b"%R/../.."))


def _write_launcher(path: Path, script: str) -> None:
    path.write_bytes(script.encode())
    path.chmod(0o755)
