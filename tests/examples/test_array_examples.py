"""The examples, run as a user runs them."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[2] / "examples"


def run(name, *arguments):
    command = [sys.executable, EXAMPLES / name, *arguments]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def figures(output):
    """Each line's accuracy and count, by its name."""
    lines = re.findall(r"(?m)^(.*): ([\d.]+)% right(?:, ([\d,]+))?", output)
    return {name: (float(right), int(count.replace(",", "") or 0)) for name, right, count in lines}


@pytest.mark.slow
def test_numpy_operations():
    assert "norm(images[0]): 55.4076" in run("numpy_operations.py")


@pytest.mark.slow
def test_a_network_is_trained_and_deployed(tmp_path):
    trained = figures(run("train_digits.py", tmp_path))
    reference, _ = trained["FP32 in numpy"]
    right, back_offs = trained["FP16, scaled"]
    assert reference > 95
    assert abs(right - reference) <= 1
    assert back_offs >= 1
    assert (tmp_path / "training.png").read_bytes().startswith(b"\x89PNG")

    deployed = figures(run("deploy_digits.py", tmp_path))
    assert abs(deployed["INT8"][0] - right) <= 1
    assert deployed["ternary, retrained"][0] > 90
    assert deployed["INT8 2:4, retrained"][0] > right - 2
    assert deployed["INT8 2:4, retrained"][1] < 0.8 * deployed["INT8"][1]
