"""The cocotb benches on ASIC Verilog: unknown at power-up in Icarus, and random in Verilator."""

from pathlib import Path

import numpy as np
import pytest
from amaranth import Module
from amaranth.lib import memory
from amaranth.lib.wiring import Out

from quantloom.core import CoreConfig
from quantloom.decode import DecoderConfig
from quantloom.errors import InputError
from quantloom.export import Style, to_verilog
from quantloom.formats import find_formats
from quantloom.lib.unit import Unit
from quantloom.mac import MacConfig
from quantloom_sim.gguf.matrix import PackedMatrix
from quantloom_sim.gguf.sample import sample_inputs, sample_model
from quantloom_sim.harness.simulation import Simulation
from quantloom_sim.ops.decode import decode_matrix
from quantloom_sim.ops.gemm import solve
from quantloom_sim.ops.matmul import matmul
from quantloom_sim.testvectors.mac import corner_problems


def rough(simulator, reset):
    return Simulation(simulator, stall=0.2, reset_at=20, style=Style("asic", reset))


slow_simulations = pytest.mark.parametrize(
    "simulation",
    [rough("icarus", "sync"), rough("icarus", "async"), rough("verilator", "async-low")],
    ids=lambda each: f"{each.simulator}-{each.style.reset}",
)


def first_blocks(name):
    matrix = sample_model().matrix(name)
    return PackedMatrix(name, name, 3, 256, matrix.data[:3, : matrix.row_bytes // 6])


def check_engine(formats, simulation):
    config = CoreConfig(find_formats(formats), buffer_bytes=512)
    for format in config.formats:
        result = matmul(first_blocks(format.name), sample_inputs()[0, :256], config, simulation)
        assert result.mismatches == 0 and np.abs(result.values).min() > 0


@pytest.mark.release
def test_the_engines_own_datapath_for_cells():
    check_engine(
        "Q6_K,Q2_K,TQ1_0,F16", Simulation("icarus", style=Style("asic", clock_gating=True))
    )


def test_the_engine_with_an_active_low_reset():
    check_engine("IQ2_XXS", rough("icarus", "async-low"))


@pytest.mark.slow
@slow_simulations
def test_the_engine_and_its_core(simulation):
    check_engine("Q4_K,IQ3_S,BF16", simulation)


@pytest.mark.slow
@pytest.mark.parametrize("shape", [[], ["--preset", "full"], ["--formats", "Q4_0,Q8_0,MXFP4"]])
@pytest.mark.parametrize("gating", [[], ["--clock-gating"]])
def test_every_types_corner_cases(shape, gating, cli, run_verilog):
    bundle = cli("vectors", "core", *shape, "--target", "asic", *gating, "-o", "out", "--json").json
    assert run_verilog(Path("out"), bundle["top"], bundle["verilog"]).stdout == "PASS\n"


@pytest.mark.slow
@slow_simulations
def test_the_decoder(simulation):
    config = DecoderConfig(find_formats("IQ1_M,IQ2_XS,TQ1_0,Q6_K"))
    for format in config.formats:
        assert decode_matrix(first_blocks(format.name), config, simulation).mismatches == 0


@pytest.mark.slow
@slow_simulations
def test_the_array(simulation):
    config = MacConfig(rows=2, cols=1, lanes=2, addend=True, activations=("gelu",))
    for problem in corner_problems(config)[1::2]:
        assert solve(problem, config, simulation).mismatches == 0


def test_a_ram_that_needs_its_power_up_contents_is_refused():
    class Preloaded(Unit):
        name = "preloaded"
        value: Out(8)

        def elaborate(self, platform):
            m = Module()
            m.submodules.ram = ram = memory.Memory(shape=8, depth=2, init=[1, 2])
            ram.write_port()
            m.d.comb += self.value.eq(ram.read_port().data)
            return m

    assert "initial" in to_verilog(Preloaded())
    with pytest.raises(InputError, match="RAM with power-up contents"):
        to_verilog(Preloaded(), style=Style("asic"))
