"""`recorded/` holds, as text, what a program that follows the user docs relies on."""

import os
from pathlib import Path

import pytest

from tests.interface.record import check

RECORDED = Path(__file__).with_name("recorded")


@pytest.fixture
def compare_with_record():
    def compare(name, lines):
        write = bool(os.environ.get("QUANTLOOM_RECORD"))
        if advice := check(RECORDED / f"{name}.txt", lines, write=write):
            pytest.fail(advice, pytrace=False)

    return compare
