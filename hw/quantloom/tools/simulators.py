"""The simulators: from PATH when new enough, otherwise from conda-forge."""

import functools
import os
import re
import shutil
from dataclasses import dataclass
from pathlib import Path

from packaging.version import Version

from quantloom.tools import conda, programs


@dataclass(frozen=True)
class Simulator:
    """An installed simulator."""

    program: Path
    version: Version

    @property
    def env(self) -> dict[str, str]:
        """The environment in which it finds its own helpers, such as its C++ compiler."""
        return {"PATH": os.pathsep.join([str(self.program.parent), *os.get_exec_path()])}

    @property
    def identity(self) -> str:
        """What a cached build depends on."""
        return f"{self.program} {self.version}"


@functools.cache
def icarus() -> Simulator:
    """Return Icarus Verilog."""
    return _find("iverilog", oldest="12.0", specs=["iverilog=13"])


@functools.cache
def verilator() -> Simulator:
    """Return Verilator, in a release that cocotb supports."""
    # The two libraries are for FST waveforms.
    return _find("verilator", oldest="5.036", specs=["verilator=5.052", "lz4-c", "zlib"])


def _find(name: str, oldest: str, specs: list[str]) -> Simulator:
    if on_path := shutil.which(name):
        found = _probe(Path(on_path))
        if found.version >= Version(oldest):
            return found
    return _probe(conda.install(name, specs) / "bin" / name)


def _probe(program: Path) -> Simulator:
    banner = programs.run([program, "-V"], check=False).stdout
    number = re.search(r"\d+\.\d+", banner)
    return Simulator(program, Version(number[0] if number else "0"))
