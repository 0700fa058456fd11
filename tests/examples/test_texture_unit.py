import shutil
import subprocess
import sys
from pathlib import Path

EXAMPLE = Path(__file__).parents[2] / "examples/texture_unit"


def run(folder):
    result = subprocess.run([sys.executable, folder / "run.py"], capture_output=True, text=True)
    return result.returncode, result.stdout


def test_every_sample_is_right():
    assert run(EXAMPLE) == (0, "151 of 151 samples came back: PASS\n")


def test_a_cache_that_forgets_its_tags_fails(tmp_path):
    unit = shutil.copytree(EXAMPLE, tmp_path / "copy") / "texture_unit.v"
    unit.write_text(unit.read_text().replace("&& tags[slot] ==", "|| 0 && tags[slot] =="))
    assert run(unit.parent) == (1, "151 of 151 samples came back: FAIL\n")
