"""The lock in a cache that is not ours, and the checker on that cache with each duty broken."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

EXAMPLE = Path(__file__).parents[2] / "examples/verilog_cache"


def run(folder):
    result = subprocess.run([sys.executable, folder / "run.py"], capture_output=True, text=True)
    return result.returncode, result.stdout


def test_every_section_commits_whole_and_the_checker_is_silent():
    status, output = run(EXAMPLE)
    assert (status, output.count("\n")) == (0, 1), output
    assert output.startswith("300 sections committed")
    assert " 0 were tried again" not in output


@pytest.mark.parametrize(
    ("file", "right", "wrong", "complaint"),
    [
        ("bench.v", "while (!ready[n]) @", "if (!ready[n]) @", "an access changed before"),
        ("cache.v", "taken && has_line", "taken && has_line && !write", "does not own the line"),
        ("cache.v", "taken && has_line", "taken && has_line && write", "without a good copy"),
        ("system.v", "address[12*chosen+4 +: 8]", "address[4 +: 8]", "no unserved access needs"),
        (
            "cache.v",
            "has_line && !shown",
            "has_line && !shown || granted",
            "before its request was served",
        ),
        ("system.v", "park ? IDLE : SETTLE", "IDLE", "served again before"),
        ("cache.v", "victim = held &&", "victim = 0 &&", "held line was evicted or given away"),
        ("system.v", "{1'b0, snoop_wait}", "4'b0", "held line was evicted or given away"),
        ("system.v", "request & ~asleep[2:0]", "request & ~parked[2:0]", "longer than it promised"),
    ],
)
def test_the_checker_names_each_breach(tmp_path, file, right, wrong, complaint):
    source = shutil.copytree(EXAMPLE, tmp_path / "copy") / file
    assert right in source.read_text()
    source.write_text(source.read_text().replace(right, wrong))
    status, output = run(source.parent)
    assert status == 1
    assert complaint in output
