"""The record takes additions as they come, and a break only with its upgrade step."""

import pytest

from quantloom.tools import programs
from tests.interface.record import CHANGELOG, check

CALL, A, B = "gemm -> Result", "    a: argument 1, required", "    b: argument 2, default 0"
OTHER = "prune -> NDArray"
RECORD = [CALL, A, B, OTHER]
OLD_STEP = "| Rely on `gemm` or `prune` to flush `a`, `b` or `c` | It scales them |\n"


@pytest.fixture
def record(tmp_path):
    path = tmp_path / "recorded" / "calls.txt"
    assert check(path, RECORD, write=True) is None
    (tmp_path / CHANGELOG).write_text(OLD_STEP)
    author = ["-c", "user.name=A", "-c", "user.email=a@example.com", "-c", "commit.gpgsign=false"]
    for words in (["init"], ["add", "."], [*author, "commit", "-m", "Release"]):
        programs.run(["git", *words], tmp_path)
    return path


@pytest.mark.parametrize(
    "lines",
    [
        [*RECORD, "new -> None", "    x: argument 1, required"],
        [CALL, A, B, "    c: keyword, default 1", OTHER],
        [CALL, "    a: argument 1, default None", B, OTHER],
    ],
    ids=["call", "optional argument", "argument made optional"],
)
def test_an_addition_needs_only_recording(record, lines):
    assert "These are new" in check(record, lines, write=False)
    assert check(record, lines, write=True) is None
    assert check(record, lines, write=False) is None


@pytest.mark.parametrize(
    ("lines", "name"),
    [
        ([OTHER], "gemm"),
        ([OTHER], "ge*"),
        ([CALL, A, OTHER, B], "b"),
        ([CALL, A, "    b: argument 2, default 0.5", OTHER], "b"),
        ([CALL, A, "    c: argument 2, default 1", "    b: argument 3, default 0", OTHER], "b"),
        ([CALL, A, B, "    c: keyword, required", OTHER], "c"),
    ],
    ids=["call", "pattern", "argument", "default", "position", "new demand"],
)
def test_a_break_needs_a_new_step_that_names_it(record, lines, name, tmp_path):
    (tmp_path / CHANGELOG).write_text(f"{OLD_STEP}| Use `other` or `*` | Stop |\n")
    assert "add an upgrade step" in check(record, lines, write=True)
    assert record.read_text().splitlines() == RECORD

    (tmp_path / CHANGELOG).write_text(f"{OLD_STEP}| Use `{name}` | Stop |\n")
    assert "have their upgrade step" in check(record, lines, write=False)
    assert check(record, lines, write=True) is None
    assert record.read_text().splitlines() == lines
