import shutil
import subprocess
import sys
from pathlib import Path

import pytest

EXAMPLE = Path(__file__).parents[2] / "examples/sram_macro"


def run(folder):
    result = subprocess.run([sys.executable, folder / "run.py"], capture_output=True, text=True)
    return result.returncode, result.stdout


@pytest.mark.release
def test_the_vectors_pass_with_the_macro():
    assert run(EXAMPLE) == (0, "6 RAMs are macros\nPASS\n")


@pytest.mark.slow
def test_they_fail_with_its_write_mask_the_wrong_way_round(tmp_path):
    macro = shutil.copytree(EXAMPLE, tmp_path / "copy") / "two_port_sram.v"
    macro.write_text(macro.read_text().replace("WENB | DB & ~WENB", "~WENB | DB & WENB"))
    status, output = run(macro.parent)
    assert status == 1 and output.endswith("FAIL\n")
