import sys
from pathlib import Path

from quantloom.tools import programs

EXAMPLE = Path(__file__).parents[2] / "examples" / "own_design" / "run.py"


def test_a_users_design_passes_its_own_cocotb_test(tmp_path, monkeypatch):
    monkeypatch.delenv("PYTEST_CURRENT_TEST")  # cocotb's runner acts on it
    assert "1 of 1 tests passed" in programs.run([sys.executable, EXAMPLE], tmp_path).stdout


def test_golden_models_import_without_cocotb_or_amaranth():
    script = """
import importlib, pkgutil, sys
sys.modules.update(cocotb=None, amaranth=None, quantloom=None)
import quantloom_sim.golden as golden
for module in pkgutil.iter_modules(golden.__path__):
    print(importlib.import_module(f"quantloom_sim.golden.{module.name}").__name__)
"""
    assert "golden.matmul" in programs.run([sys.executable, "-c", script]).stdout
