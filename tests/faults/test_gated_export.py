"""The export with clock gating, in the place of the FPGA's under each unit's own tests.

Those assert results and cycles, with pauses, aborts and a random state at power-up. So they show a
register that stands still when it is needed.
"""

import pytest

from tests.faults.test_mutate import run_python

CODE = """
import sys
from quantloom.export import Style
from quantloom_sim.harness.simulation import simulated_sources
from tests.faults import jury, substitute, targets
target = targets.targets()[sys.argv[1]]
sources = simulated_sources(target.unit, Style("asic", clock_gating=True))
tests = jury.Jury(substitute.Substitute(target.unit, sources))
tests.sit(target.test_files)
print(len(tests.seconds), "passed")
"""


@pytest.mark.slow
@pytest.mark.parametrize("unit", ["engine", "npu", "npu_of_four", "decoder", "mac", "gather"])
def test_the_units_tests_pass(unit):
    result = run_python("-c", CODE, unit)
    assert result.returncode == 0 and result.stdout.endswith(" passed\n"), result.stdout
