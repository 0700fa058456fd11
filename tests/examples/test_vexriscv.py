import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.release
def test_four_cores_run_the_three_programs():
    script = Path(__file__).parents[2] / "examples/vexriscv/run.py"
    result = subprocess.run([sys.executable, script], capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    counter, queue, sgd = result.stdout.splitlines()
    assert counter.endswith("48 of 48") and queue.endswith("48 of 48")
    assert sgd.endswith("no update lost")
