"""The C driver as firmware: a PicoRV32 reaches the engine's registers at 0x40000000."""

import sys
from dataclasses import astuple
from importlib import resources
from pathlib import Path

import numpy as np
import pytest
from amaranth import ClockSignal, Instance, Module, Mux, Signal
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from quantloom.core import CoreConfig
from quantloom.engine import Engine, EngineConfig
from quantloom.formats import find_formats
from quantloom.lib.unit import Unit
from quantloom.tools import programs
from quantloom.tools.files import write_texts
from quantloom_sim.device.engine_job import MemoryImage
from quantloom_sim.device.simulated_device import BUS_HEADERS
from quantloom_sim.gguf.sample import sample_inputs, sample_model
from quantloom_sim.harness import native
from quantloom_sim.harness.simulation import Simulation
from quantloom_sim.ops.matmul_operands import golden_matmul
from quantloom_sim.quantize.activations import prepare_activations
from tests.engine.images import whole

HERE = Path(__file__).parent
REQUEST, FLOATS, IMAGE = 0x8000, 0x8100, 0x9000
LINKER_SCRIPT = """OUTPUT_FORMAT(binary)
SECTIONS { .text 0 : { KEEP(*(.text.start)) *(.text* .rodata* .srodata* .data* .sdata*) }
           /DISCARD/ : { *(.eh_frame*) } }
"""


class System(Unit):
    name = "system"

    def __init__(self, engine):
        self.engine = engine
        ram = {"valid": Out(1), "address": Out(32), "write_data": Out(32), "strobes": Out(4)}
        ram |= {"ready": In(1), "read_data": In(32)}
        super().__init__({"ram": Out(wiring.Signature(ram)), "m_axi": Out(engine.m_axi.signature)})

    def library_sources(self):
        return [Path(resources.files("pythondata_cpu_picorv32") / "verilog" / "picorv32.v")]

    def elaborate(self, platform):
        m = Module()
        m.submodules.engine = self.engine
        wiring.connect(m, self.engine.m_axi, wiring.flipped(self.m_axi))
        ram, lite = self.ram, self.engine.s_axil
        runs, valid = Signal(), Signal()
        to_engine, writes = ram.address[30], ram.strobes.any()
        m.submodules.cpu = Instance(
            "picorv32",
            p_ENABLE_MUL=1,
            p_ENABLE_DIV=1,
            p_BARREL_SHIFTER=1,
            i_clk=ClockSignal(),
            i_resetn=runs,
            o_mem_valid=valid,
            o_mem_addr=ram.address,
            o_mem_wdata=ram.write_data,
            o_mem_wstrb=ram.strobes,
            i_mem_ready=Mux(to_engine, lite.bvalid | lite.rvalid, ram.ready),
            i_mem_rdata=Mux(to_engine, lite.rdata, ram.read_data),
        )
        asks = runs & valid & to_engine & ~lite.bvalid & ~lite.rvalid
        m.d.sync += runs.eq(1)
        m.d.comb += [
            ram.valid.eq(runs & valid & ~to_engine),
            *(port.eq(ram.address) for port in (lite.awaddr, lite.araddr)),
            *(port.eq(asks & writes) for port in (lite.awvalid, lite.wvalid)),
            *(port.eq(1) for port in (lite.bready, lite.rready)),
            lite.arvalid.eq(asks & ~writes),
            lite.wdata.eq(ram.write_data),
            lite.wstrb.eq(ram.strobes),
        ]
        return m


@pytest.mark.slow
def test_the_driver_runs_as_firmware(tmp_path):
    (format,) = formats = find_formats("Q4_0")
    engine = Engine(EngineConfig(CoreConfig(formats, bus_bytes=4, buffer_bytes=256)))
    write_texts(tmp_path, {**engine.extra_files("ql_"), "link.ld": LINKER_SCRIPT})
    target = ["-target", "riscv32-freestanding", "-mcpu=generic_rv32+m", "-O2", "-g0", "-I."]
    sources = [HERE / "firmware.c", "ql_engine.c", "-Wl,-T,link.ld", "-o", "firmware.bin"]
    programs.run([sys.executable, "-m", "ziglang", "cc", *target, *sources], tmp_path)

    weights, x = sample_model().matrix("Q4_0").data[:, :72], sample_inputs()[:2, :128]
    inputs = prepare_activations(x, "Q4_0")
    image = MemoryImage.of(format, weights, inputs, 4, base=IMAGE, offset=1)
    unquantized = MemoryImage.of(format, weights, np.zeros_like(inputs), 4, base=IMAGE, offset=1)
    parts = {
        0: np.fromfile(tmp_path / "firmware.bin", np.uint8),
        REQUEST: np.uint32([*astuple(image.job), FLOATS]),
        FLOATS: x,
        IMAGE: whole(unquantized),
    }
    memory = np.zeros(IMAGE + image.size, np.uint8)
    for address, part in parts.items():
        memory[address : address + part.nbytes] = np.frombuffer(part.tobytes(), np.uint8)
    memory.tofile(tmp_path / "ram.bin")

    sources = [*BUS_HEADERS, HERE / "firmware_system.cpp"]
    program = native.build_program(System(engine), sources)
    assert native.run_program(program, [memory.size], tmp_path, Simulation()) == "status 0\n"
    after = np.fromfile(tmp_path / "ram.bin", np.uint8)
    results = image.results(after[image.tail_at :])
    assert np.array_equal(after[IMAGE:], whole(image, results))
    np.testing.assert_array_equal(results, golden_matmul(format, weights, inputs)[0])
