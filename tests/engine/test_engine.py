import json
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from quantloom.core import CoreConfig
from quantloom.engine import Engine, EngineConfig, predict_cycles
from quantloom.errors import CheckFailed
from quantloom.export import Style
from quantloom.formats import F16, find_format, find_formats
from quantloom_sim.device.engine import SimulatedEngine, engine_for
from quantloom_sim.device.engine_job import MemoryImage
from quantloom_sim.gguf.matrix import PackedMatrix
from quantloom_sim.gguf.sample import sample_inputs, sample_model
from quantloom_sim.harness.cocotb_run import run_bench
from quantloom_sim.harness.simulation import Simulation
from quantloom_sim.ops.matmul import matmul
from quantloom_sim.ops.matmul_operands import golden_matmul
from tests.engine import low_reset_bench, register_bench

SMALL = CoreConfig()
TINY = CoreConfig(find_formats("Q4_0"), bus_bytes=4, vectors=2, buffer_bytes=256)
Q4_0 = find_format("Q4_0")
COCOTB = ["icarus", pytest.param("verilator", marks=pytest.mark.slow)]


def tall(name, rows):
    matrix = sample_model().matrix(name)
    return replace(matrix, rows=rows, data=np.resize(matrix.data, (rows, matrix.row_bytes)))


@pytest.mark.parametrize("format", SMALL.formats, ids=lambda format: format.name)
def test_real_weights_are_exact_and_near_the_roofline_and_the_prediction(format):
    result = matmul(tall(format.name, 64), sample_inputs()[:2], SMALL)
    assert (result.mismatches, result.flags) == (0, [])
    loading = 1536 * 2 // 8 if format.weights == 1 else 1536 // 32 * 34 // 8
    assert 0 < result.cycles - result.roofline_cycles <= 2 * (loading + 160)
    weight_bytes = 64 * 1536 // format.weights * format.bytes
    assert result.bus_share == pytest.approx(2 * weight_bytes / (8 * result.cycles))
    assert predict_cycles(SMALL, format, 64, 1536, 2) == pytest.approx(result.cycles, rel=0.01)


def test_weights_start_at_any_byte_under_stalls(random_bytes):
    for number, format in enumerate(SMALL.formats):
        columns = 3 * max(32, format.weights) - (format.weights == 1)
        weights, inputs = random_bytes(format, 5, columns, vectors=2, wild=number % 2)
        image = MemoryImage.of(format, weights, inputs, 8, base=4096 - 96, offset=number % 8)
        simulation = Simulation(stall=0.3, reset_at=60, seed=number)
        with SimulatedEngine(EngineConfig(SMALL), simulation, latency=1 + number) as engine:
            results, reply = engine.run(image)
        values, flags = golden_matmul(format, weights, inputs)
        assert results.tobytes() == values.tobytes(), format.name
        assert reply.flags == np.bitwise_or.reduce(flags, axis=None)


def test_latency_is_hidden_but_for_the_first_read_and_the_last_write():
    near, far = (matmul(tall("Q8_0", 16), sample_inputs()[0], SMALL, latency=n) for n in (30, 200))
    assert far.cycles - near.cycles == 2 * 170
    assert far.counters.read_wait - near.counters.read_wait == 170
    assert far.counters.write_wait - near.counters.write_wait == 170
    assert far.counters.working == near.counters.working
    assert 0 < near.cycles - sum(vars(near.counters).values()) < 40  # planning is not counted


def test_a_reset_that_comes_too_late_is_an_error():
    with pytest.raises(CheckFailed, match="the run was over before its reset"):
        matmul(tall("Q4_0", 1), sample_inputs()[0], SMALL, Simulation(reset_at=100_000))


def test_counters_blame_the_slow_side():
    x = sample_inputs()[0]
    reads = matmul(tall("F16", 8), x, SMALL, latency=2000).counters
    assert reads.read_wait > 4 * reads.working > 0
    narrow = PackedMatrix("narrow", "F16", 4000, 1, np.zeros((4000, 2), np.uint8))
    writes = matmul(narrow, x[:1], SMALL, latency=200).counters
    assert writes.write_wait > writes.working > writes.read_wait


@pytest.mark.parametrize("simulator", COCOTB)
def test_products_under_cocotb_with_stalls_and_a_reset(simulator, random_bytes):
    weights, inputs = random_bytes(Q4_0, 5, 64, vectors=3)
    image = MemoryImage.of(Q4_0, weights, inputs, 4, base=4096 - 96, offset=3)
    simulation = Simulation(simulator, stall=0.2, reset_at=50)
    with SimulatedEngine(EngineConfig(TINY), simulation) as engine:
        results, _ = engine.run(image)
    assert results.tobytes() == golden_matmul(Q4_0, weights, inputs)[0].tobytes()


@pytest.mark.slow
@pytest.mark.parametrize("preset", ["small", "full"])
@pytest.mark.parametrize("simulator", ["icarus", "verilator"])
def test_the_presets_under_cocotb(preset, simulator):
    config, x = CoreConfig.preset(preset), sample_inputs()[:3]
    for name in ("IQ2_XS", "BF16"):
        result = matmul(tall(name, 3), x, config, Simulation(simulator, stall=0.1))
        assert result.mismatches == 0


@pytest.mark.parametrize("simulator", COCOTB)
def test_registers_and_faults_under_cocotb(simulator, random_bytes):
    weights, inputs = random_bytes(Q4_0, 6, 128, vectors=2)
    image = MemoryImage.of(Q4_0, weights, inputs, 4, offset=1)
    engine = engine_for(EngineConfig(TINY))
    arguments = engine.registers, image, golden_matmul(Q4_0, weights, inputs)[0]
    run_bench(engine, register_bench, Simulation(simulator, stall=0.1), arguments)


@pytest.mark.slow
def test_the_cocotb_driver_takes_a_reset_that_is_active_low():
    engine, style = engine_for(EngineConfig(TINY)), Style(reset="async-low")
    run_bench(engine, low_reset_bench, Simulation("icarus", style=style), engine.registers)


@pytest.mark.parametrize(("words", "prot"), [([], "2"), (["--axprot", 1], "1")])
def test_axprot_is_the_users_choice(words, prot, cli, run_verilog, tmp_path):
    small = ["--formats", "F16", "--buffer-bytes", 256]
    assert cli("generate", "engine", *small, *words, "-o", ".").status == 0
    shown = "$display(e.m_axi_arprot, e.m_axi_awprot);"
    (tmp_path / "top.v").write_text(f"module top; ql_engine e(); initial #1 {shown} endmodule")
    assert run_verilog(tmp_path, "top", ["top.v", "ql_engine.v"]).stdout.strip() == 2 * prot


def test_a_write_to_a_guard_byte_is_noticed(random_bytes):
    image = MemoryImage.of(F16, *random_bytes(F16, 3, 2), 8)
    after = image.tail.copy()
    after[image.job.results + 12 - image.tail_at] = 0
    with pytest.raises(CheckFailed, match="outside its results"):
        image.results(after)


def test_the_header_and_the_json_agree():
    files = Engine(EngineConfig(TINY, addr_bits=48)).extra_files("ql_")
    registers = json.loads(files["ql_engine_registers.json"])["registers"]
    offsets = re.findall(r"QL_ENGINE_REG_(\w+) (\w+)u", files["ql_engine_registers.h"])
    assert [(name, int(at, 16)) for name, at in offsets] == [
        (r["name"], r["offset"]) for r in registers
    ]
    by_name = {register["name"]: register for register in registers}
    assert by_name["WEIGHTS_HIGH"]["bits"] == 16
    assert by_name["FORMATS0"]["reset"] == 1 << 2
    assert by_name["SHAPE"]["reset"] == 0x30_02_04_10


def test_the_manuals_register_page_is_current():
    page = Path(__file__).parents[2] / "docs" / "registers.md"
    assert page.read_text() == Engine().extra_files("ql_")["ql_engine_registers.md"], (
        "copy it from `generate engine`"
    )
