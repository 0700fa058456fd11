"""The very C driver that ships, against the RTL, with every fault that it must survive."""

import sys
from dataclasses import astuple, replace
from pathlib import Path

import gguf
import numpy as np
import pytest

from quantloom.engine import MAX_ROWS, CoreConfig, EngineConfig
from quantloom.engine.software import software_files
from quantloom.formats import F16, find_format, find_formats
from quantloom.tools import programs
from quantloom.tools.files import write_texts
from quantloom_sim.models.sample import sample_inputs
from quantloom_sim.runners import native
from quantloom_sim.runners.engine import driver_program
from quantloom_sim.runners.engine_job import MemoryImage
from quantloom_sim.runners.matmul import golden_matmul
from quantloom_sim.runners.simulation import Simulation

CORE = CoreConfig(find_formats("Q4_0,Q4_K,F16"), vectors=2, buffer_bytes=512)
CONFIG = EngineConfig(CORE, addr_bits=40)
Q4_0 = find_format("Q4_0")
BASE = (1 << 36) - 128  # so that the weights cross 4 KiB, and every higher address bit


def play(scenario, folder, format, weights, inputs, stall=0.0, **changes):
    image = MemoryImage.of(format, weights, inputs, CORE.bus_bytes, base=BASE, offset=3)
    image.data.tofile(folder / "before.bin")
    image.with_results(golden_matmul(format, weights, inputs)[0]).tofile(folder / "expected.bin")
    program = driver_program(CONFIG, Path(__file__).with_name("driver_scenarios.cpp"))
    job = astuple(replace(image.job, **changes))
    arguments = [scenario, stall, BASE, image.data.size, *job]
    return native.run_program(program, arguments, folder, Simulation())


@pytest.mark.parametrize("stall", [0, 0.3])
@pytest.mark.parametrize(
    "scenario",
    [
        "abort_at_every_cycle",
        "bus_error_at_every_word",
        "hardware_refuses_bad_jobs",
        "driver_refuses_bad_jobs",
        "queue_holds_one_job",
        "a_failed_job_spares_the_queued_one",
        "a_handler_lowers_the_interrupt_and_keeps_the_fault",
        "slow_memory_times_out",
        "cache_hooks_cover_the_buffers",
    ],
)
def test_scenario(scenario, stall, tmp_path, random_bytes):
    data = random_bytes(Q4_0, rows=7, columns=64, vectors=2)
    assert play(scenario, tmp_path, Q4_0, *data, stall).endswith("finished\n")


def test_float_jobs_abort_at_every_cycle(tmp_path, random_bytes):
    data = random_bytes(F16, rows=9, columns=7, vectors=2)
    assert play("abort_at_every_cycle", tmp_path, F16, *data).endswith("finished\n")


@pytest.mark.parametrize(("rows", "vectors"), [(MAX_ROWS, 1), (MAX_ROWS + 2, 1), (3, 5)])
def test_large_products_are_split_into_jobs(rows, vectors, tmp_path, random_bytes):
    data = random_bytes(F16, rows, 1, vectors)
    assert play("check_next_job_runs", tmp_path, F16, *data).endswith("finished\n")


def test_the_quantizer_gives_ggufs_bytes_or_refuses(tmp_path, random_bytes):
    rng = np.random.default_rng(3)
    any_scale = rng.normal(size=(4000, 32)) * 2.0 ** rng.uniform(-30, 20, (4000, 1))
    ties = np.hstack([np.full((64, 1), 127), rng.integers(-253, 254, (64, 31)) / 2])
    scale_ties = np.ones((64, 32)) * 127 * (1 + np.arange(64)[:, None] / 2048) * 2.0**-15
    good = np.vstack([sample_inputs().reshape(-1, 32), any_scale, ties, scale_ties, np.zeros(32)])
    bad = np.zeros((3, 32))
    bad[:, 5] = np.nan, -np.inf, 127 * 65520
    floats = np.vstack([good, bad]).astype(np.float32)
    floats.tofile(tmp_path / "floats.bin")

    play("quantize", tmp_path, Q4_0, *random_bytes(Q4_0, 1, 32), columns=floats.size)
    blocks = np.fromfile(tmp_path / "blocks.bin", np.uint8).reshape(-1, 34)
    wanted = gguf.quants.quantize(floats[:-3], gguf.GGMLQuantizationType.Q8_0)
    np.testing.assert_array_equal(blocks[:-3], wanted)
    refused = np.fromfile(tmp_path / "statuses.bin", np.uint8) != 0
    assert refused.tolist() == [False] * len(good) + [True] * 3


def test_the_driver_is_freestanding_c99_under_any_prefix(tmp_path):
    files = software_files(EngineConfig(), "npu0_")
    assert not any("ql_" in text.lower() for text in files.values())
    write_texts(tmp_path, files)
    flags = ["-std=c99", "-pedantic", "-Wall", "-Wextra", "-Wconversion", "-Werror", "-O2"]
    target = ["-target", "riscv32-freestanding", "-ffreestanding"]
    compiler = [sys.executable, "-m", "ziglang", "cc"]
    programs.run([*compiler, *target, *flags, "-c", "npu0_engine.c", "-o", "driver.o"], tmp_path)
    symbols = (tmp_path / "driver.o").read_bytes()
    assert b"npu0_engine_matmul" in symbols
    assert not any(name in symbols for name in (b"malloc", b"memcpy", b"memset"))
