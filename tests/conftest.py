import gc
import json
import os
import sys
import time
from contextlib import suppress
from dataclasses import dataclass

import psutil
import pytest

from quantloom.tools import programs
from quantloom.tools.simulators import icarus, verilator
from quantloom_sim.cli.main import main

pytest_plugins = [
    "tests.fixtures.build_budget",
    "tests.fixtures.gguf_files",
    "tests.fixtures.random_weights",
]


def pytest_collection_finish():
    """Amaranth makes millions of objects, which the collector would walk again and again."""
    gc.freeze()
    gc.set_threshold(100_000)


@dataclass
class Outcome:
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


@pytest.fixture
def cli(capsys, tmp_path, monkeypatch):
    """Run a command in this process, with `tmp_path` as the current folder."""
    monkeypatch.chdir(tmp_path)

    def run(*words):
        capsys.readouterr()
        status = main([str(word) for word in words])
        return Outcome(status, *capsys.readouterr())

    return run


@pytest.fixture
def survivors():
    """Return those of some psutil processes that still run, after time for a killed one to die."""

    def runs(process):
        with suppress(psutil.NoSuchProcess):
            return process.is_running() and process.status() != psutil.STATUS_ZOMBIE

    def find(processes):
        deadline = time.monotonic() + 2
        while any(map(runs, processes)) and time.monotonic() < deadline:
            time.sleep(0.01)
        return list(filter(runs, processes))

    return find


@pytest.fixture
def run_verilog():
    """Compile files in a folder as Verilog-2005 with Icarus, run them, and return the process."""

    def run(folder, top, files):
        compiler = icarus().program
        programs.run([compiler, "-g2005", "-o", "bench", "-s", top, *files], folder)
        return programs.run([compiler.with_name("vvp"), "-n", "bench"], folder, check=False)

    return run


@pytest.fixture
def fusesoc():
    """Run a target of the core `top` in a folder, and return the process."""

    def run(folder, target, top):
        path = os.pathsep.join([str(icarus().program.parent), verilator().env["PATH"]])
        words = ["--cores-root", ".", "run", "--target", target, f"quantloom:generated:{top}"]
        command = [sys.executable, "-m", "fusesoc.main", *words]
        return programs.run(command, folder, env={"PATH": path}, check=False)

    return run
