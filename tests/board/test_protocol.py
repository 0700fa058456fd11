"""The bridge, with frames made from the manual's description alone."""

import struct
import zlib

import pytest
import serial

from quantloom.errors import CheckFailed, InputError
from quantloom_sim.device.engine_host import EngineHost
from quantloom_sim.device.engine_job import EngineJob
from quantloom_sim.device.serial_device import SerialDevice

READ_REGISTERS, WRITE_REGISTER, READ_MEMORY, WRITE_MEMORY = 1, 2, 3, 4
DONE, DAMAGED, UNKNOWN = 0, 1, 2
COMMAND, EVENTS, FORMAT = 0x10, 0x18, 0x40
START_JOB, BAD_FORMAT = 1, 2
ABORT, ABORTED = 2, 128
TAG = 0x5A


def sealed(data):
    return data + struct.pack("<I", zlib.crc32(data))


def request(operation, address, words=0, value=0):
    return sealed(struct.pack("<BBHII", operation, TAG, words, address, value))


def send(line, frame):
    escaped = [[0x7D, byte ^ 0x20] if byte in b"\x7d\x7e" else [byte] for byte in frame]
    line.write(b"\x7e" + b"".join(map(bytes, escaped)))


def ask(line, frame, words=0):
    """Return the reply's status and data."""
    send(line, frame)
    reply = line.read(8 + 4 * words)
    assert reply == sealed(reply[:-4])
    return reply[0], reply[4:-4]


def write_memory(address, data):
    return sealed(request(WRITE_MEMORY, address, len(data) // 4) + data)


def read_memory(line, address, size):
    return ask(line, request(READ_MEMORY, address, size // 4), size // 4)[1]


def flipped(frame, place):
    return frame[:place] + bytes([frame[place] ^ 1 << place % 8]) + frame[place + 1 :]


@pytest.fixture
def line(port):
    with SerialDevice(port, 120) as board:
        EngineHost(board)  # which clears the events
    with serial.Serial(port, timeout=120) as opened:
        yield opened


def test_a_reply_tells_the_version_and_the_memorys_size(line):
    send(line, request(READ_REGISTERS, 0, 2))
    assert line.read(16) == sealed(bytes([DONE, TAG, 1, 12]) + b"MOLQ" + b"\1\0\0\0")


def test_memory_keeps_every_byte_value_and_wraps_at_its_end(line):
    data = bytes(range(256)) + b"\x7d\x7e\x7e\x7d\x7d\x5e\x5d\x7e"
    assert ask(line, write_memory(4096 - 100, data)) == (DONE, b"")
    assert read_memory(line, 4096 - 100, 100) + read_memory(line, 0, 164) == data


def test_no_damaged_request_starts_a_job(line):
    assert ask(line, request(WRITE_REGISTER, FORMAT, value=255))[0] == DONE
    start = request(WRITE_REGISTER, COMMAND, value=START_JOB)
    for place in range(len(start)):
        assert ask(line, flipped(start, place))[0] == DAMAGED
        send(line, start[:place] + start[place + 1 :])
    assert ask(line, request(READ_REGISTERS, EVENTS, 1), 1) == (DONE, bytes(4))
    assert ask(line, start)[0] == DONE
    assert ask(line, request(READ_REGISTERS, EVENTS, 1), 1) == (DONE, bytes([BAD_FORMAT, 0, 0, 0]))


def test_a_damaged_write_is_reported_and_stays_in_its_range(line):
    guard, frame = b"\xa5" * 24, write_memory(8, b"intended")
    for place in range(0, len(frame), 3):
        ask(line, write_memory(0, guard))
        assert ask(line, flipped(frame, place))[0] == DAMAGED
        after = read_memory(line, 0, 24)
        assert after == guard if place < 16 else after[:8] + after[16:] == guard[:16]


def test_an_unknown_operation_is_refused(line):
    assert ask(line, request(5, 0, 3)) == (UNKNOWN, b"")


def test_a_host_gets_in_step_after_one_that_was_interrupted(port, line, on_board):
    send(line, request(READ_MEMORY, 0, 256))
    line.read(10)
    assert on_board(port).status == 0
    line.write(b"\x7e" + write_memory(0, bytes(64))[:40] + b"\x7d")
    assert on_board(port).status == 0


def test_a_job_that_the_engine_refuses_is_an_error(port):
    with SerialDevice(port, 120) as board, pytest.raises(CheckFailed, match="reported bad_shape"):
        EngineHost(board).run([EngineJob(2, 1, 33, 1, 0, 0, 0, 0, 0)])


def test_a_board_is_a_device_with_memory_at_any_byte_and_an_interrupt(port):
    with SerialDevice(port, 120) as board:
        board.write_memory(0, b"0123456789ab")
        board.write_memory(3, b"......")
        assert board.read_memory(1, 10) == b"12......9a"
        with pytest.raises(InputError, match="0x1000 is outside the memory of the board"):
            board.read_memory(4090, 7)
        EngineHost(board)  # which enables the interrupt
        board.write_register(COMMAND, ABORT)
        board.wait_for_interrupt()
        assert board.read_register(EVENTS) == ABORTED
