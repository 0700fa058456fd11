"""Whole conversations on the simulated SoC, from the card to the UART, against the golden model."""

import io
import re
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from quantloom.npu.text_section import MESSAGE_BYTES, VERSION
from quantloom.soc import chat as firmware
from quantloom.soc.boards import find_soc_board
from quantloom.soc.chat import PROMPT, Note
from quantloom_sim import (
    ChatSettings,
    Listener,
    OnBoard,
    Sampling,
    compile_model,
    open_chat,
    open_model,
    run_model,
    with_chat,
    with_prompt,
)
from quantloom_sim.compiler.program import seal
from quantloom_sim.device.firmware_link import FirmwareLink
from quantloom_sim.device.simulated_board import behind_terminal
from quantloom_sim.device.simulated_soc import BOOT_SECONDS, SimulatedSoc
from quantloom_sim.run import board_runner
from tests.fixtures.cards import write_card
from tests.fixtures.npus import ORANGECRAB_85F, TWO
from tests.fixtures.talkers import WITH_RINGS, write_talker
from tests.soc.measure_cpu_share import cpu_cycles

CONTEXT, STORED = 40, "a\x1b\x9bab"
SETTINGS = ChatSettings("a", Sampling(1.5, 0.95, seed=7, top_k=12, repeat_penalty=1.1), 5)
SPEED = r"\[\d+ tokens?, the first after \d+\.\d\d s(, then \d+\.\d\d a second)?(, on this PC)?\]"


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return write_talker(tmp_path_factory.mktemp("talker") / "m.gguf")


@pytest.fixture(scope="module")
def program(model):
    return with_chat(compile_model(model, TWO, context=CONTEXT), SETTINGS, firmware=True)


def read_until(soc, ending="\n" + PROMPT):
    """Return the text as it came, but for the speeds and the returns before its newlines."""
    text = b""
    while not text.endswith(ending.encode()):
        text += (more := soc.read(1, 0.3))  # Tokenizing 4,096 bytes takes 0.21 s.
        assert more, text
    return re.sub(SPEED, "[speed]", text.decode().replace("\r\n", "\n"))


def boot(soc, folder, model, image):
    files = {"m.gguf": model.paths[0].read_bytes(), "ql_program.bin": image}
    soc.insert_card(write_card(folder / "card.img", files))
    return soc


@pytest.fixture(scope="module")
def booted(new_soc, model, program, tmp_path_factory):
    with new_soc() as soc:
        boot(soc, tmp_path_factory.mktemp("card"), model, with_prompt(program, STORED, 3).image)
        yield soc, read_until(soc)


class Both:
    """The board's terminal, and the golden model, which is told the same."""

    def __init__(self, soc, golden):
        self.soc, self.golden = soc, golden

    def screen_of_golden(self, message, wants_stop=lambda: False):
        shown = [""]

        def note(text):
            shown[0] += "\n" * (shown[0][-1:] not in "\n") + re.sub(SPEED, "[speed]", text) + "\n"

        def write(text):
            shown[0] += re.sub(r"[\x1b\x9b]", "", text)

        self.golden.say(message, Listener(write, note, wants_stop))
        return shown[0]

    def type(self, message, keys=None, echo=None):
        self.soc.write(message.encode() + b"\r" if keys is None else keys)
        expected = f"\r{PROMPT}{echo or message}\n{self.screen_of_golden(message)}{PROMPT}"
        assert read_until(self.soc) == expected
        return expected


@pytest.fixture
def both(booted, model):
    with open_chat(model, SETTINGS, TWO, context=CONTEXT) as golden:
        both = Both(booted[0], golden)
        both.type("/system a"), both.type("/seed 7")
        yield both


@pytest.mark.release
def test_a_stored_prompt_is_answered_first_and_without_escape_codes(booted, model):
    greedy = run_model(model, STORED, 3, TWO, "golden").text
    assert re.search(rf"\na\xa0ab{re.escape(greedy)}\n\n3 tokens.*\nType a message", booted[1])


@pytest.mark.release
def test_a_card_from_before_there_was_a_chat_still_boots(new_soc, tmp_path):
    card = Path(__file__).with_name("data")
    greedy = run_model(model := open_model(card / "m.gguf"), "ab", 3, TWO, "golden").text
    with new_soc() as soc:
        boot(soc, tmp_path, model, (card / "ql_program.bin").read_bytes())
        assert f"\n ab{greedy}\n\n3 tokens" in read_until(soc, "--port`.\r\n")


@pytest.mark.release
def test_turns_follow_each_other_until_the_oldest_go(both):
    screens = [both.type(message) for message in ("abc", "é d", "</s>b", "cab", "dd", "a b")]
    assert "the oldest turns go" in "".join(screens)


@pytest.mark.slow
def test_a_long_conversation_drops_turns_inside_answers_too(both):
    screens = [both.type("abcdé"[: 1 + n % 5] * (1 + n % 3)) for n in range(24)]
    assert any(re.search(r"\n.+\nThe context is full", screen) for screen in screens)
    assert Note.FILLS_CONTEXT.value in both.type("a" * (CONTEXT - 9))


@pytest.mark.release
def test_a_line_is_edited_and_may_end_in_any_way(both):
    both.type("/new", b"/new\r\n"), both.type("/new", b"/new\n")
    keys = "/nx\x7f\x1b[1;5D\x1bOAé\b海\x7f\x07ew\r".encode()
    both.type("/new", keys, "/nx\b \bé\b \b海\b\b  \b\bew")
    both.soc.write(b"abc\x03")
    assert read_until(both.soc) == f"\r{PROMPT}abc\n{PROMPT}"
    both.type("a\n\nb", b"a\r\n\r\nb\r")


@pytest.mark.slow
def test_commands_do_the_same_as_on_the_pc(both):
    values = ["0.5", ".25", "1.", "0.12345", "1e-1", "-1", "", ".", "101", "0", "1..", "7", "1 2"]
    for setting in firmware.SETTINGS:
        for value in values:
            both.type(f"{setting.command} {value}")
        both.type("/help")
    for line in (f"/seed {2**64}", "/seed 1.0", f"/seed {2**64 - 1}", "/quit", "/", "/system  b "):
        both.type(line)
    both.type("/top-p 0.9"), both.type("/min-p 0.01"), both.type("/a/b")
    for field in ("temperature", "top_k", "top_p", "min_p", "repeat_penalty"):
        both.type(f"/{field.replace('_', '-')} {getattr(SETTINGS.sampling, field)}")


@pytest.mark.release
def test_bad_messages_get_a_note_and_the_board_goes_on(both):
    assert "longer than the context" in both.type("a" * CONTEXT)
    assert "no room in the context" in both.type("/system " + "a" * CONTEXT)
    both.type("caf\udce9\udcfe", b"caf\xe9\xfe\r", "caf\ufffd\ufffd")
    both.type("ab")


@pytest.mark.release
def test_ctrl_c_stops_an_answer_and_the_conversation_goes_on(both):
    both.soc.write(b"ab\r")
    text = both.soc.read(len(f"\r{PROMPT}ab\r\n") + 1, 0.1)[-1:]
    both.soc.write(b"typed ahead\x03")
    while not (made := re.search(rb"\[(\d+) tok", text)):
        text += both.soc.read(1, 0.1)
    read_until(both.soc)
    left = iter(range(int(made[1]) - 1, -1, -1))
    expected = both.screen_of_golden("ab", lambda: not next(left))
    assert text[: made.start()].decode().replace("\r", "") + "[speed]\n" == expected
    assert "Stopped." in expected
    both.type("c")


@pytest.mark.slow
def test_a_stop_before_the_first_token_still_says_that_turns_went(both):
    both.type("a" * 20)
    both.soc.write(b"b" * 20 + b"\r")
    read_until(both.soc, "b\r\n")
    assert both.soc.read(1, 0.002) == b""  # The paste is over, and it tokenizes.
    both.soc.write(b"\x03")
    assert read_until(both.soc) == f"{Note.DROPPED.value % 1}\n{Note.STOPPED.value}\n{PROMPT}"


@pytest.mark.slow
def test_a_paste_at_full_speed_loses_no_byte_and_a_longer_one_is_refused(both):
    lines = [f"{n:04} é {'x' * 55}" for n in range(64)]
    assert len(keys := "\r".join([*lines, ""]).encode()) == 4096
    assert "longer than the context" in both.type("\n".join(lines), keys)
    both.type("a" * (MESSAGE_BYTES + 9), None, "a" * (MESSAGE_BYTES + 1))
    both.type("ab")


@pytest.mark.slow
def test_lines_are_one_message_within_20_ms_on_the_real_line(model, program, tmp_path):
    with SimulatedSoc(find_soc_board(ORANGECRAB_85F), TWO) as soc:
        read_until(boot(soc, tmp_path, model, program.image))
        soc.write(b"/system a\r")
        assert soc.read(99, 0.019) == f"\r{PROMPT}/system a\r\n".encode()
        soc.write(b"b\r")
        assert soc.read(99, 0.022).startswith(b"b\r\nThis is a new")


def _changed(program, offset, word):
    return seal(program.image[:offset] + word + program.image[offset + 4 :], program.header)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("image", "message"),
    [
        (lambda p: p.image[:-9] + b"\x55" + p.image[-8:], "cannot run: .*damaged"),
        (lambda p: _changed(p, p.header.text_offset + 16, b"\xff" * 4), "tables .* are damaged"),
        (lambda p: _changed(p, p.header.text_offset + 4, bytes([VERSION + 1, 0, 0, 0])), "later"),
        (lambda p: _changed(p, p.header.chat_offset + 4, b"\2\0\0\0"), "newer than this bitstream"),
        (lambda p: _changed(p, p.header.chat_offset + 8, b"\xff" * 4), "chat is damaged"),
        (lambda p: seal(p.image, replace(p.header, work_bytes=127 << 20)), "no memory left"),
    ],
)
def test_a_damaged_card_gets_a_message_and_a_pc_is_still_served(
    new_soc, model, program, tmp_path, image, message
):
    with new_soc() as soc:
        text = read_until(boot(soc, tmp_path, model, image(program)), "--port`.\r\n")
        assert re.search(message, text)
        assert FirmwareLink(soc, BOOT_SECONDS).greet()["memory_bytes"]


def converse(chat, messages=("abc", "/temperature 0.7", "a\nb", "a" * 50, "cé", "d", "dd", "ab")):
    texts, notes = [], []
    turns = [chat.say(each, Listener(texts.append, notes.append)) for each in messages]
    ids = [turn and (turn.text, turn.tokens, turn.prompt_tokens) for turn in turns]
    shown = re.sub(r"[\x1b\x9b]", "", "".join(texts))
    return turns, (ids, shown, [re.sub(SPEED, "", note) for note in notes])


@pytest.mark.slow
def test_a_pc_takes_over_a_chatting_board_and_gets_the_golden_models_turns(
    cli, new_soc, model, program, tmp_path, monkeypatch
):
    def typed_turns(*flags):
        monkeypatch.setattr(sys, "stdin", io.StringIO("ab\n/top-k 3\né"))
        turns = cli("chat", model.paths[0], "-n", 3, "--seed", 1, *flags, "--json").json["turns"]
        return [(turn["text"], turn["tokens"], turn["prompt_tokens"]) for turn in turns]

    with open_chat(model, SETTINGS, TWO, context=CONTEXT) as golden:
        _, expected = converse(golden)
    with new_soc() as soc:
        read_until(boot(soc, tmp_path, model, program.image))
        with behind_terminal(soc) as port:
            board = OnBoard(port=port, timeout=120)
            with open_chat(model, SETTINGS, TWO, board, context=CONTEXT) as chat:
                assert converse(chat)[1] == expected
            assert run_model(model, "ab", 2, TWO, board).mismatches == 0
            assert typed_turns("--port", port, "--timeout", 120) == typed_turns() != []


@pytest.mark.slow
@pytest.mark.usefixtures("drafting")
@pytest.mark.parametrize(("family", "context"), [("lfm2", 30), ("qwen35", 30), ("window", 270)])
def test_a_ring_follows_ctrl_c_and_a_full_context(new_soc, tmp_path, monkeypatch, family, context):
    monkeypatch.setattr(board_runner, "SimulatedSoc", lambda *_: new_soc())
    model = write_talker(tmp_path / "m.gguf", context=context, **WITH_RINGS[family])
    settings, notes = ChatSettings("a", Sampling(1, seed=3, top_k=2), 6), []
    is_stopped_when_full = False
    with (
        open_chat(model, settings, TWO, keys="Q8_0") as golden,
        open_chat(model, settings, TWO, OnBoard(ORANGECRAB_85F), keys="Q8_0") as board,
    ):
        for n in range(5):
            message, texts = "cd"[n % 2] * (context // 5), []
            wants_stop = texts.__len__ if n % 2 else lambda: False
            turn = board.say(message, Listener(texts.append, notes.append, wants_stop))
            stops = iter([False] * (len(turn.tokens) - 1) + [True])
            expected = golden.say(message, Listener(wants_stop=stops.__next__))
            assert (turn.tokens, turn.prompt_tokens) == (expected.tokens, expected.prompt_tokens)
            is_stopped_when_full |= len(turn.tokens) < 6 and len(golden._reply.text) > context
    assert Note.STOPPED.value in notes and any("oldest turns go" in note for note in notes)
    assert is_stopped_when_full or family != "qwen35"  # Then no turn may go before the next one.


@pytest.mark.slow
def test_the_npu_finds_the_candidates_and_leaves_the_cpu_few_cycles():
    """With SmolLM2's vocabulary, 173,000 a token are 5% of a pass of four."""
    quick, full = cpu_cycles(49_152)
    assert quick < 110_000 and full < 350_000
