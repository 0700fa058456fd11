"""The simulators: from PATH when new enough and complete, otherwise from conda-forge."""

import functools
import os
import re
import shutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from packaging.version import Version

from quantloom.tools import conda, programs
from quantloom.tools.repairs import repair_icarus, repair_verilator


@dataclass(frozen=True)
class Simulator:
    """An installed simulator."""

    program: Path
    version: Version

    @property
    def env(self) -> dict[str, str]:
        """The environment in which it finds its own helpers, such as its C++ compiler."""
        return _environment(self.program)

    @property
    def identity(self) -> str:
        """What a cached build depends on."""
        return f"{self.program} {self.version}"


@dataclass(frozen=True)
class Source:
    """Where a simulator may come from."""

    command: str
    oldest: Version
    helpers: Callable[[Simulator], list[str]]
    """The other programs that it cannot work without."""
    package: conda.Package

    def find(self) -> Simulator | None:
        """Return the simulator if it is here already."""
        if on_path := shutil.which(self.command):
            tool = _probe(Path(on_path).absolute())
            path = tool.env["PATH"]
            is_new = tool.version >= self.oldest
            if is_new and all(shutil.which(each, path=path) for each in self.helpers(tool)):
                return tool
        prefix = conda.installed(self.package)
        return _probe(prefix / "bin" / self.command) if prefix else None

    def get(self) -> Simulator:
        """Return the simulator, installing it if need be."""
        return self.find() or _probe(conda.install(self.package) / "bin" / self.command)


def verilator_root(tool: Simulator) -> Path:
    """Return the folder with this Verilator's runtime and makefiles."""
    result = programs.run([tool.program, "--getenv", "VERILATOR_ROOT"], env=tool.env)
    return Path(result.stdout.splitlines()[-1])


def cxx_compiler(tool: Simulator) -> str:
    """Return the C++ compiler that this Verilator was set up for."""
    makefile = (verilator_root(tool) / "include" / "verilated.mk").read_text("utf-8")
    return str(re.findall(r"(?m)^CXX = (\S+)", makefile)[0])


_OR_SETUP = "on PATH, or run `quantloom setup` with a network"
ICARUS = Source(
    "iverilog",
    Version("12.0"),
    lambda tool: [str(tool.program.with_name("vvp"))],
    conda.Package(
        "Icarus Verilog", ("iverilog=13",), f"put iverilog 12 or newer {_OR_SETUP}", repair_icarus
    ),
)
VERILATOR = Source(
    "verilator",
    Version("5.036"),  # the oldest that cocotb supports
    lambda tool: ["make", cxx_compiler(tool)],
    conda.Package(
        "Verilator",
        ("verilator=5.052", "lz4-c", "zlib"),  # the libraries are for FST waveforms
        f"put verilator 5.036 or newer, make and a C++ compiler {_OR_SETUP}",
        repair_verilator,
    ),
)


@functools.cache
def icarus() -> Simulator:
    """Return Icarus Verilog."""
    return ICARUS.get()


@functools.cache
def verilator() -> Simulator:
    """Return Verilator."""
    return VERILATOR.get()


def _environment(program: Path) -> dict[str, str]:
    # conda-forge's Verilator brings make and g++, but not `rm`, `cat` and their like.
    return {"PATH": os.pathsep.join([str(program.parent), *os.get_exec_path(), os.defpath])}


def _probe(program: Path) -> Simulator:
    result = programs.run([program, "-V"], env=_environment(program), check=False)
    # Perl may first warn of a missing locale. Icarus names its parser only if it can start it.
    name = "Verilator|Icarus Verilog Parser/Elaborator version"
    number = re.search(rf"(?m)^(?:{name}) (\d+\.\d+)", result.stdout)
    return Simulator(program, Version(number[1] if number else "0"))
