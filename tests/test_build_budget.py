import sys
from pathlib import Path

import pytest

from quantloom.tools import programs

CONFTEST = """
from tests.fixtures.build_budget import BuildBudget

def pytest_configure(config):
    config.pluginmanager.register(BuildBudget({"verilator": 2}))
"""
TESTS = """
import pytest
from quantloom.tools.cache import cached_folder

@pytest.mark.parametrize("design", ["a", "b", "a", pytest.param("c", marks=pytest.mark.%s)])
def test_build(design):
    cached_folder("verilator", [design], print)
"""


@pytest.mark.parametrize(("mark", "designs", "status"), [("slow", 2, 0), ("other", 3, 1)])
def test_a_design_too_many_fails_a_run_whose_tests_all_pass(mark, designs, status, tmp_path):
    (tmp_path / "conftest.py").write_text(CONFTEST)
    (tmp_path / "test_builds.py").write_text(TESTS % mark)
    command = [sys.executable, "-m", "pytest", "-p", "xdist.plugin", "-n", "1", tmp_path]
    env = {"QUANTLOOM_CACHE": str(tmp_path / "cache"), "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    result = programs.run(command, Path(__file__).parents[1], env=env, check=False)
    assert "4 passed" in result.stdout and f"verilator {designs} of 2" in result.stdout
    assert result.returncode == status
