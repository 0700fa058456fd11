"""Runs a job on the engine's exported Verilog: through the C driver, or under cocotb."""

import functools
from dataclasses import astuple
from pathlib import Path

import numpy as np

from quantloom.engine import DEFAULT_LATENCY, Engine, EngineConfig
from quantloom.errors import InputError, require_range
from quantloom.export.style import DEFAULT_STYLE, Style
from quantloom.lib.unit import DEFAULT_PREFIX
from quantloom.tools.disk import scratch_folder
from quantloom_sim.device.engine_job import Bytes, Counters, EngineReply, MemoryImage
from quantloom_sim.harness import native
from quantloom_sim.harness.cocotb_run import run_bench
from quantloom_sim.harness.simulation import OnProgress, Simulation
from quantloom_sim.harness.stream_job import PATIENCE

MAX_LATENCY = 10_000


@functools.cache
def engine_for(config: EngineConfig) -> Engine:
    """Return the one engine of that shape, so that it is exported only once."""
    return Engine(config)


@functools.cache
def driver_program(
    config: EngineConfig, main: Path, *, waves: bool = False, style: Style = DEFAULT_STYLE
) -> Path:
    """Build the engine, its C driver and `main`, which includes `engine_bench.hpp`."""
    engine = engine_for(config)
    files = engine.extra_files(DEFAULT_PREFIX)
    driver = {name: text for name, text in files.items() if name.endswith((".c", ".h"))}
    sources = [native.CPP / "axi_memory.hpp", native.CPP / "engine_bench.hpp", main]
    return native.build_program(engine, sources, texts=driver, waves=waves, style=style)


def run_engine(
    config: EngineConfig,
    image: MemoryImage,
    simulation: Simulation,
    latency: int | None = None,
    on_progress: OnProgress | None = None,
) -> tuple[Bytes, EngineReply]:
    """Run the image's job, and return the memory afterwards. Progress is counted in cycles.

    `latency` is that of the C++ loop's memory. cocotb's answers as fast as it can.
    """
    if image.base + image.data.size > 1 << config.addr_bits:
        raise InputError(
            f"the weights, inputs and results take {image.data.size:,} bytes, which is more than "
            f"{config.addr_bits} address bits reach"
        )
    if simulation.simulator == "native":
        latency = DEFAULT_LATENCY if latency is None else latency
        require_range("latency", latency, 1, MAX_LATENCY)
        return _run_native(config, image, simulation, latency, on_progress)
    if latency is not None:
        raise InputError(f"only the native memory has a latency to set, not {simulation.simulator}")
    from quantloom_sim.device import engine_bench as bench  # cocotb takes long to import

    engine = engine_for(config)
    arguments = (engine.registers, image)
    after, reply = run_bench(engine, bench, simulation, arguments, on_progress)
    return after, reply


def _run_native(
    config: EngineConfig,
    image: MemoryImage,
    simulation: Simulation,
    latency: int,
    on_progress: OnProgress | None,
) -> tuple[Bytes, EngineReply]:
    program = driver_program(
        config,
        native.CPP / "engine.cpp",
        waves=simulation.waves is not None,
        style=simulation.style,
    )
    arguments = [simulation.stall, simulation.seed, simulation.reset_at or 0, PATIENCE, latency]
    arguments += [image.base, image.data.size, *astuple(image.job)]
    with scratch_folder() as folder:
        image.data.tofile(folder / "memory.bin")
        output = native.run_program(program, arguments, folder, simulation, on_progress)
        after = np.fromfile(folder / "memory.bin", np.uint8)
    cycles, flags, *counters = map(int, output.rpartition("result: ")[2].split()[:5])
    return after, EngineReply(cycles, flags, Counters(*counters))
