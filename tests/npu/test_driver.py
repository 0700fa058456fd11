"""The C driver and the program's C files, as they ship, against the RTL and its faults."""

import re
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from quantloom import CoreConfig, NpuConfig, find_formats
from quantloom.npu import program_header
from quantloom.npu.status import Status
from quantloom.tools import programs
from quantloom.tools.files import write_texts
from quantloom.tools.simulators import cxx_compiler, verilator
from quantloom_sim import Simulation, compile_model, open_model, write_program
from quantloom_sim.device.npu import npu_for
from quantloom_sim.device.simulated_device import BUS_HEADERS
from quantloom_sim.harness import native
from quantloom_sim.run.runners import golden_model
from tests.fixtures.hybrid_shapes import delta_heads
from tests.fixtures.npus import FOUR, PLAIN
from tests.fixtures.random_models import Shape, write_model
from tests.marks import release, slow
from tests.npu.generated_pages import DOCS, pages

CONFIG = NpuConfig(CoreConfig(find_formats("Q8_0"), vectors=2, buffer_bytes=512), addr_bits=18)
STORED = Path(__file__).parents[1] / "compiler" / "data"
SHAPE = Shape("llama", 1, 32, 32, 2, 1, 16, 20, 5, ("Q8_0",))
ON_ANY_NPU = [
    "bus_errors",
    "counts_every_cycle",
    "registers_keep_what_is_written",
    "hardware_refuses",
]


@pytest.fixture(scope="module")
def play(tmp_path_factory):
    return player(tmp_path_factory.mktemp("npu"), CONFIG)


def player(folder, config, shape=SHAPE):
    npu = npu_for(config)
    program = compile_model(open_model(write_model(folder / "model.gguf", shape)), config)
    golden_model(program.network).logits([1, 2, 3, 4, 5]).tofile(folder / "logits.bin")
    write_program(program, folder)
    texts = {name: text for name, text in npu.extra_files("ql_").items() if name[-2:] in ".c.h"}
    texts |= {name: (folder / name).read_text() for name in ("ql_program.c", "ql_program.h")}
    sources = [*BUS_HEADERS, Path(__file__).with_name("token_scenarios.cpp")]
    bench = native.build_program(npu, sources, texts=texts)
    return lambda *arguments: native.run_program(bench, arguments, folder, Simulation())


@pytest.mark.parametrize(
    ("scenario", "stall"),
    [
        ("runs_tokens", 0),
        ("runs_tokens", 0.5),
        ("reads_prompts", 0.2),
        ("counts_every_cycle", 0),
        ("counts_every_cycle", 0.5),
        ("registers_keep_what_is_written", 0.3),
        ("abort_at_any_cycle", 0.3),
        ("reset_at_any_cycle", 0.1),
        ("bus_errors", 0.3),
        ("damaged_programs", 0.1),
        ("hardware_refuses", 0),
        ("driver_refuses", 0),
        slow("abort_at_every_cycle", 0),
        slow("many_damaged_programs", 0.2),
    ],
)
def test_scenario(play, scenario, stall):
    assert "finished" in play(scenario, stall)


@pytest.mark.release
@pytest.mark.parametrize("scenario", ON_ANY_NPU)
def test_scenario_on_the_npu_that_runs_the_models(scenario, tmp_path):
    assert "finished" in player(tmp_path, PLAIN)(scenario, 0.3)


@pytest.mark.release
@pytest.mark.parametrize("scenario", ["reads_prompts", "abort_at_any_cycle", *ON_ANY_NPU])
def test_scenario_with_four_vectors(scenario, tmp_path):
    assert "finished" in player(tmp_path, FOUR)(scenario, 0.3)


@pytest.mark.parametrize(
    "scenario",
    [
        release("keeps_to_its_state"),
        *map(slow, ["reads_prompts", "abort_at_any_cycle", "bus_errors"]),
    ],
)
def test_scenario_with_a_recurrent_state(scenario, tmp_path):
    play = player(
        tmp_path, CONFIG, replace(SHAPE, architecture="qwen35", metadata=delta_heads(1, 1, 32))
    )
    assert "finished" in play(scenario, 0.3)


def test_the_driver_is_freestanding_c99_under_any_prefix(tmp_path):
    files = npu_for(CONFIG).extra_files("chip_")
    assert not any("ql_" in text.lower() for text in files.values())
    write_texts(tmp_path, files)
    flags = ["-std=c99", "-pedantic", "-Wall", "-Wextra", "-Wconversion", "-Werror", "-O2"]
    target = ["-target", "riscv32-freestanding", "-ffreestanding"]
    compiler = [sys.executable, "-m", "ziglang", "cc"]
    assert {"chip_npu.c", "chip_npu_reply.c"} < {*files}
    for source in tmp_path.glob("*.c"):
        programs.run([*compiler, *target, *flags, "-c", source, "-o", "part.o"], tmp_path)
        symbols = (tmp_path / "part.o").read_bytes()
        assert b"chip_npu_" in symbols
        # The last are the helpers of floats, on a CPU that has none.
        assert not re.search(rb"malloc|memcpy|memset|\0__\w+[sd]f\w*\0", symbols), source.name


def test_the_generated_pages_are_current():
    for name, text in pages().items():
        found = (DOCS / name).read_text(encoding="utf-8")
        assert found == text, "run `python -m tests.npu.generated_pages`"


def pass_starter(folder, config):
    """Return what gives the driver's status for a program of the stored model, and a pass."""
    write_texts(folder, npu_for(config).extra_files("ql_"))
    source = Path(__file__).with_name("load_program.c")
    words = [cxx_compiler(tool := verilator()), "-xc", "-I.", source, "ql_npu.c", "-o", "load"]
    programs.run(words, folder, env=tool.env)

    def start(program, tokens=1):
        words = [folder / "load", STORED / "model.gguf", program, str(tokens)]
        return subprocess.run(words).returncode

    return start


def test_a_later_driver_loads_a_stored_program_and_refuses_a_newer_one(tmp_path, monkeypatch):
    monkeypatch.setattr(program_header, "VERSION", 3)
    start = pass_starter(tmp_path, PLAIN)
    image, statuses = bytearray((STORED / "program-v1.bin").read_bytes()), []
    for version in range(5):
        image[program_header.FIELDS["version"].span] = version.to_bytes(4, "little")
        (tmp_path / "program").write_bytes(image)
        statuses.append(start(tmp_path / "program"))
    assert statuses == [Status.WRONG_VERSION, *[Status.OK] * 3, Status.WRONG_VERSION]


def test_a_pass_with_more_tokens_than_the_program_has_vectors_is_refused(tmp_path):
    start = pass_starter(tmp_path, FOUR)
    statuses = [start(STORED / "program-v1.bin", tokens) for tokens in (1, 2, 4)]
    assert statuses == [Status.OK, Status.BAD_INPUT, Status.BAD_INPUT]
