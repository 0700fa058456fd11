"""The very C driver that ships, against the RTL, with every fault that it must survive."""

import functools
import sys
from dataclasses import astuple, replace
from pathlib import Path

import gguf
import numpy as np
import pytest

from quantloom.core import MAX_ROWS, CoreConfig
from quantloom.engine import Engine, EngineConfig
from quantloom.formats import F16, find_format, find_formats
from quantloom.tools import programs
from quantloom.tools.files import write_texts
from quantloom_sim.device.engine import engine_for
from quantloom_sim.device.engine_job import MemoryImage
from quantloom_sim.device.simulated_device import BUS_HEADERS
from quantloom_sim.gguf.matrix import PackedMatrix
from quantloom_sim.gguf.sample import sample_inputs, sample_model
from quantloom_sim.harness import native
from quantloom_sim.harness.simulation import Simulation
from quantloom_sim.ops.matmul import matmul
from quantloom_sim.ops.matmul_operands import golden_matmul
from quantloom_sim.quantize.activations import prepare_activations
from tests.engine.images import whole

CORE = CoreConfig(find_formats("Q4_0,Q4_K,F16,BF16"), vectors=2, buffer_bytes=512)
CONFIG = EngineConfig(CORE, addr_bits=40)
Q4_0 = find_format("Q4_0")
BASE = (1 << 36) - 128  # so that the weights cross 4 KiB, and every higher address bit


@functools.cache
def driver_program():
    engine, here = engine_for(CONFIG), Path(__file__).parent
    files = engine.extra_files("ql_")
    driver = {name: text for name, text in files.items() if name.endswith((".c", ".h"))}
    sources = [*BUS_HEADERS, here / "engine_bench.hpp", here / "driver_scenarios.cpp"]
    return native.build_program(engine, sources, texts=driver)


def play(scenario, folder, format, weights, inputs, stall=0.0, **changes):
    image = MemoryImage.of(format, weights, inputs, CORE.bus_bytes, base=BASE, offset=3)
    whole(image).tofile(folder / "before.bin")
    whole(image, golden_matmul(format, weights, inputs)[0]).tofile(folder / "expected.bin")
    np.uint64(astuple(replace(image.job, **changes))).tofile(folder / "job.bin")
    arguments = [scenario, stall, BASE, image.size]
    return native.run_program(driver_program(), arguments, folder, Simulation())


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


def test_the_driver_sleeps_until_each_interrupt(tmp_path, random_bytes):
    data = random_bytes(Q4_0, rows=7, columns=64, vectors=6)
    *counters, end = play("sleep_until_each_interrupt", tmp_path, Q4_0, *data).split()
    assert end == "finished" and all(int(count) > 0 for count in counters)


def test_float_jobs_abort_at_every_cycle(tmp_path, random_bytes):
    data = random_bytes(F16, rows=9, columns=7, vectors=2)
    assert play("abort_at_every_cycle", tmp_path, F16, *data).endswith("finished\n")


@pytest.mark.parametrize(("rows", "vectors"), [(MAX_ROWS, 1), (MAX_ROWS + 2, 1), (3, 5)])
def test_large_products_are_split_into_jobs(rows, vectors, tmp_path, random_bytes):
    data = random_bytes(F16, rows, 1, vectors)
    assert play("check_next_job_runs", tmp_path, F16, *data).endswith("finished\n")


def test_the_quantizer_gives_ggufs_bytes_or_refuses(tmp_path, random_bytes):
    rng = np.random.default_rng(3)
    any_scale = rng.normal(size=(4000, 32)) * 2.0 ** rng.uniform(-10, 20, (4000, 1))
    ties = np.hstack([np.full((64, 1), 127), rng.integers(-253, 254, (64, 31)) / 2])
    scale_ties = np.ones((64, 32)) * 127 * (1 + np.arange(64)[:, None] / 2048) * 2.0**-15
    good = np.vstack([sample_inputs().reshape(-1, 32), any_scale, ties, scale_ties, np.zeros(32)])
    bad = np.zeros((6, 32))
    bad[:, 5] = np.nan, -np.inf, 127 * 65520, 1e-4, 1e-6, 1e-44
    floats = np.vstack([good, bad]).astype(np.float32)
    floats.tofile(tmp_path / "floats.bin")

    play("quantize", tmp_path, Q4_0, *random_bytes(Q4_0, 1, 32), columns=floats.size)
    blocks = np.fromfile(tmp_path / "blocks.bin", np.uint8).reshape(-1, 34)
    wanted = gguf.quants.quantize(floats[:-6], gguf.GGMLQuantizationType.Q8_0)
    np.testing.assert_array_equal(blocks[:-6], wanted)
    refused = np.fromfile(tmp_path / "statuses.bin", np.uint8) != 0
    assert refused.tolist() == [False] * len(good) + [True] * 6


def multiply_floats(folder, matrix, x):
    np.float32([matrix.scale, *x]).tofile(folder / "floats.bin")
    inputs = prepare_activations(np.zeros(len(x)), matrix.type)
    said = play("multiply_floats", folder, find_format(matrix.type), matrix.data, inputs)
    return said.splitlines()[0], np.fromfile(folder / "results.bin", np.float32)


@pytest.mark.parametrize("type", ["Q4_0", "F16", "BF16"])
@pytest.mark.parametrize(
    ("size", "scale"),
    [(1, 1), (1, 0.3), (1e-6, 1), (1e-42, 1e30), (1e5, 0.5), (1e35, 1e-40), (0, 2)],
)
def test_floats_of_any_size_give_what_matmul_gives(type, size, scale, tmp_path):
    sample, x = sample_model().matrix(type), np.float32(sample_inputs()[0, :256] * float(size))
    data = sample.data[:, : sample.row_bytes // 6].copy()
    matrix = PackedMatrix("w", type, len(data), 256, data, scale)
    status, results = multiply_floats(tmp_path, matrix, x)
    assert status == "ok" and results.tobytes() == matmul(matrix, x).values.tobytes()


@pytest.mark.parametrize(
    ("weights", "x", "status"),
    [
        ([1, 1e-30], [1, 1], "ok"),
        ([1e-30, 1e-30], [1, 1], "a term was too small"),
        ([1e18, 1e18], [1, 1], "a result is not finite"),
        ([1e5, 1e5], [1e38, 1e38], "a result is not finite"),
        ([1e-5, 1e-5], [1e-38, 1e-38], "a result is not finite, or too small"),
        ([1, 1], [np.inf, 1], "an input is not finite"),
    ],
)
def test_no_wrong_result_comes_with_ok(weights, x, status, tmp_path):
    data = gguf.quants.quantize(np.float32([weights]), gguf.GGMLQuantizationType.BF16)
    said, results = multiply_floats(tmp_path, PackedMatrix("w", "BF16", 1, 2, data, 1), x)
    assert said.startswith(status) and (said != "ok" or results.tolist() == [1])


@pytest.mark.parametrize(
    ("target", "fence"),
    [
        ("riscv32", "fence"),
        ("aarch64", "dsb"),
        ("thumb -mcpu=cortex_m0", "dsb"),
        ("x86_64", "mfence"),
    ],
)
def test_the_driver_fences_by_default(target, fence, tmp_path):
    write_texts(tmp_path, Engine().extra_files("ql_"))
    machine, *cpu = target.split()
    words = ["cc", "-target", f"{machine}-freestanding", *cpu, "-O2", "-S", "ql_engine.c"]
    programs.run([sys.executable, "-m", "ziglang", *words, "-o", "driver.s"], tmp_path)
    assert f"\t{fence}" in (tmp_path / "driver.s").read_text()


def test_the_driver_is_freestanding_c99_under_any_prefix(tmp_path):
    files = Engine().extra_files("npu0_")
    assert not any("ql_" in text.lower() for text in files.values())
    write_texts(tmp_path, files)
    flags = ["-std=c99", "-pedantic", "-Wall", "-Wextra", "-Wconversion", "-Werror", "-O2"]
    target = ["-target", "riscv32-freestanding", "-ffreestanding"]
    compiler = [sys.executable, "-m", "ziglang", "cc"]
    programs.run([*compiler, *target, *flags, "-c", "npu0_engine.c", "-o", "driver.o"], tmp_path)
    symbols = (tmp_path / "driver.o").read_bytes()
    assert b"npu0_engine_matmul" in symbols
    assert not any(name in symbols for name in (b"malloc", b"memcpy", b"memset"))
