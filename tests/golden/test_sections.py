"""The golden model must object to each kind of wrong history, or its silence would mean nothing."""

import pytest

from quantloom_sim.golden.sections import (
    OUTCOMES,
    Access,
    Contract,
    History,
    Request,
    SequentialMemory,
)

CONTRACT = Contract(line_bytes=8, word_bytes=4, max_cycles=20, max_instructions=4, longest_wait=50)


def access(core, op, cycle, address=0, data=0, result=None, start=None):
    start = cycle - 1 if start is None else start
    return Access(core, Request(op, address, data), start, cycle, result)


def section(outcome, end=10):
    return [
        access(0, "lock", 2),
        access(0, "section_store", 4, address=0, data=1),
        access(0, "section_store", 6, address=4, data=1),
        access(0, "unlock", end, result=OUTCOMES.index(outcome)),
    ]


def breaches(accesses, retired=(), traps=()):
    history = History(accesses, {0: retired}, {0: traps})
    return "\n".join(SequentialMemory(CONTRACT, bytes(16), history).breaches())


def test_right_histories_pass():
    assert breaches([*section("committed"), access(1, "load", 12, 4, result=1)]) == ""
    assert breaches([*section("trap"), access(1, "load", 9, 0, result=0)], traps=[5]) == ""
    assert breaches(section("cycle_limit", end=24)) == ""
    assert breaches(section("instruction_limit"), retired=[3, 4, 5, 6]) == ""


@pytest.mark.parametrize(
    ("accesses", "events", "complaint"),
    [
        ([access(0, "store", 2, data=5), access(1, "load", 4, result=0)], {}, "0x0, not 0x5"),
        ([access(0, "add", 2, data=5, result=0), access(1, "add", 4, result=0)], {}, "not 0x5"),
        ([*section("committed"), access(1, "load", 12, 4, result=0)], {}, "0x0, not 0x1"),
        ([*section("trap"), access(1, "load", 12, result=1)], {"traps": [5]}, "0x1, not 0x0"),
        ([*section("committed"), access(1, "load", 8, result=0)], {}, "reached a line held"),
        ([*section("committed"), access(1, "lock", 8)], {}, "reached a line held"),
        ([*section("committed"), access(0, "section_load", 8, result=0)], {}, "0x0, not 0x1"),
        (section("committed"), {"traps": [5]}, "gave committed, not trap"),
        (section("committed"), {"retired": [3, 4, 5, 6]}, "not instruction_limit"),
        (section("committed", end=24), {}, "not cycle_limit"),
        (section("parked"), {}, "gave parked, not committed"),
        ([access(0, "unlock", 2, result=0)], {}, "not no_hold"),
        ([access(0, "lock", 2), access(0, "lock", 5, address=8)], {}, "took a second line"),
        ([access(0, "load", 60, result=0, start=1)], {}, "waited too long"),
    ],
)
def test_wrong_histories_are_named(accesses, events, complaint):
    assert complaint in breaches(accesses, **events)
