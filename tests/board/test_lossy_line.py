"""A line that is silent, or drops, repeats or corrupts bytes, never gives a wrong result."""

import os
import random
import select
import threading
import tty
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest

from quantloom.errors import CheckFailed
from quantloom_sim.device.link import open_link

SHORT_TIMEOUT = ("--timeout", 2)
DAMAGE = {
    "drop": lambda byte: b"",
    "repeat": lambda byte: bytes([byte, byte]),
    "corrupt": lambda byte: bytes([byte ^ 0x10]),
}


@contextmanager
def terminal():
    """Yield the far end of a new pseudo-terminal, and the path that a host opens."""
    far_end, host_end = os.openpty()
    tty.setraw(host_end)
    try:
        yield far_end, os.ttyname(host_end)
    finally:
        os.close(far_end)
        os.close(host_end)


@contextmanager
def repeating(step):
    stop = threading.Event()

    def loop():
        while not stop.is_set():
            step()

    thread = threading.Thread(target=loop)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()


@contextmanager
def tapped(port, change=lambda direction, earlier, byte: bytes([byte])):
    """Yield a port that reaches the board through `change`, and the bytes that went each way."""
    traffic = {"request": bytearray(), "reply": bytearray()}
    with terminal() as (host, path), open(port, "r+b", buffering=0, opener=_as_guest) as board:
        routes = {host: ("request", board.fileno()), board.fileno(): ("reply", host)}

        def relay():
            for source in select.select(list(routes), [], [], 0.02)[0]:
                direction, sink = routes[source]
                for byte in os.read(source, 4096):
                    os.write(sink, change(direction, traffic[direction], byte))
                    traffic[direction].append(byte)

        with repeating(relay):
            yield path, traffic


def _as_guest(path, flags):
    return os.open(path, flags | os.O_NOCTTY)


def at(way, place, damage):
    def change(direction, earlier, byte):
        return damage(byte) if (direction, len(earlier)) == (way, place) else bytes([byte])

    return change


def assert_refused(outcome, *causes):
    assert outcome.status == 1 and outcome.err.count("\n") == 1
    assert outcome.err.startswith(tuple(f"quantloom: {cause}: " for cause in causes))
    assert not Path("y.npy").exists()


def clean_run(port, on_board):
    """Return a good run's traffic. The second, since the first may have more registers to set."""
    assert on_board(port).status == 0
    with tapped(port) as (path, traffic):
        outcome = on_board(path)
    np.testing.assert_array_equal(np.load("y.npy"), outcome.expected)
    Path("y.npy").unlink()
    return traffic


@pytest.mark.parametrize(
    ("way", "damage", "cause"),
    [
        ("request", "drop", "timeout"),
        ("request", "repeat", "checksum error"),
        ("request", "corrupt", "checksum error"),
        ("reply", "drop", "timeout"),
        ("reply", "repeat", "checksum error"),
        ("reply", "corrupt", "checksum error"),
    ],
)
def test_a_damaged_weight_or_result_is_an_error(port, on_board, way, damage, cause):
    traffic = clean_run(port, on_board)[way]
    # After the weights come a start, a poll, the counters, clearing the event, and the results.
    weights_end = len(bytes(traffic).rsplit(b"\x7e", 5)[0])
    place = (weights_end if way == "request" else len(traffic)) - 10
    with tapped(port, at(way, place, DAMAGE[damage])) as (path, seen):
        outcome = on_board(path, *(SHORT_TIMEOUT if cause == "timeout" else ()))
    assert len(seen[way]) > place
    assert_refused(outcome, cause)
    assert on_board(port).status == 0


def test_a_reply_that_comes_twice_is_not_taken_for_the_next(port):
    def repeat_the_greeting(direction, earlier, byte):
        ends_it = (direction, len(earlier)) == ("reply", 7)
        return bytes([byte, *earlier, byte] if ends_it else [byte])

    with tapped(port, repeat_the_greeting) as (path, _), open_link(path, 120) as link:
        with pytest.raises(CheckFailed, match="answered an earlier request again"):
            link.write_memory(0, b"data")


def test_a_silent_port_times_out(on_board):
    with terminal() as (_, path):
        outcome = on_board(path, "--timeout", 0.2)
    assert_refused(outcome, "timeout")
    assert "is the demo flashed" in outcome.err


def test_another_kind_of_device_is_an_error(on_board):
    def echo():
        if select.select([device], [], [], 0.02)[0]:
            os.write(device, os.read(device, 4096))

    def chatter():
        if select.select([], [device], [], 0.02)[1]:
            os.write(device, b"?")

    with terminal() as (device, path), repeating(echo):
        assert_refused(on_board(path), "checksum error")
    with terminal() as (device, path), repeating(chatter):
        os.set_blocking(device, False)
        assert_refused(on_board(path, "--timeout", 0.2), "timeout", "checksum error")


def test_an_unplugged_board_is_an_error(on_board):
    device, host_end = os.openpty()

    def unplug():
        os.read(device, 1)
        os.close(device)

    threading.Thread(target=unplug).start()
    outcome = on_board(os.ttyname(host_end))
    os.close(host_end)
    assert outcome.status == 1 and "lost the line" in outcome.err and not Path("y.npy").exists()


@pytest.mark.slow
@pytest.mark.parametrize("way", ["request", "reply"])
@pytest.mark.parametrize("damage", DAMAGE)
def test_damage_anywhere_gives_an_error_or_the_right_result(port, on_board, way, damage):
    """A byte that is repeated between two frames harms nothing."""
    size, errors = len(clean_run(port, on_board)[way]), 0
    for place in random.Random(way + damage).sample(range(size), 4):
        with tapped(port, at(way, place, DAMAGE[damage])) as (path, _):
            outcome = on_board(path, *SHORT_TIMEOUT)
        if outcome.status:
            assert_refused(outcome, "timeout", "checksum error")
            errors += 1
        else:
            np.testing.assert_array_equal(np.load("y.npy"), outcome.expected)
            Path("y.npy").unlink()
    assert errors and on_board(port).status == 0
