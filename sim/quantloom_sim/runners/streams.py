"""Plays numpy arrays through the streams of any unit, on any simulator."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from quantloom.errors import InputError
from quantloom.export import Port, ports_of
from quantloom.tools.progress import progress
from quantloom.unit import Unit
from quantloom_sim.runners import native, packing
from quantloom_sim.runners.cocotb_run import run_bench
from quantloom_sim.runners.simulation import OnProgress, Simulation, run_folder
from quantloom_sim.runners.stream_job import AFTERWARDS, PATIENCE, TIME_BYTES, Job, StreamJob


@dataclass(frozen=True)
class StreamRun:
    """What came out of the simulated Verilog."""

    outputs: dict[str, dict[str, NDArray[Any]]]
    """By stream and field, an array with one entry for each beat."""
    cycles: int
    """Clock edges from the end of reset to the last beat."""
    times: dict[str, NDArray[np.int64]]
    """For each output stream, the edge at which each beat was taken, counted the same way."""


def run_streams(
    unit: Unit,
    inputs: Mapping[str, Mapping[str, ArrayLike]],
    outputs: Mapping[str, int],
    simulation: Simulation,
    levels: Mapping[str, int] | None = None,
) -> StreamRun:
    """Send `inputs`, by stream and field, and collect so many beats of each of `outputs`.

    Field `a` of stream `i` is the port `i_a`. Every field must be given; a scalar serves for all
    beats. Inputs outside those streams keep their value in `levels`, or zero. A hang, an unknown
    value, a beat too many or one that changes while it waits raises `CheckFailed`.
    """
    ports = ports_of(unit)
    fields = {name: _fields(ports, name) for name in (*inputs, *outputs)}
    sources = [_source(name, fields[name], values) for name, values in inputs.items()]
    sinks = [StreamJob(name, _sizes(fields[name]), beats) for name, beats in outputs.items()]
    idle = {port.name: 0 for port in ports if port.is_input and port.name not in ("clk", "rst")}
    job = Job(sources, sinks, {**idle, **(levels or {})})

    with progress("Simulating", sum(source.beats for source in sources), "beats") as bar:
        if simulation.simulator == "native":
            collected, cycles = _run_native(unit, job, simulation, bar.update)
        else:
            bench = "quantloom_sim.benches.streams"
            collected, cycles = run_bench(unit, bench, simulation, job, bar.update)
    results, times = {}, {}
    for sink in sinks:
        ends = np.cumsum([*sink.port_sizes.values(), TIME_BYTES])
        beats = np.frombuffer(collected[sink.name], np.uint8).reshape(sink.beats, ends[-1])
        *columns, time = np.hsplit(beats, ends[:-1])
        results[sink.name] = {
            field: packing.unpack(port, column)
            for (field, port), column in zip(fields[sink.name].items(), columns, strict=True)
        }
        times[sink.name] = time.copy().view("<i8").ravel()
    return StreamRun(results, cycles, times)


def _fields(ports: list[Port], stream: str) -> dict[str, Port]:
    fields = {
        port.name.removeprefix(f"{stream}_"): port
        for port in ports
        if port.member.replace("__", "_") == f"{stream}_payload"
    }
    if not fields:
        raise InputError(f"the unit has no stream {stream!r}")
    return fields


def _sizes(fields: dict[str, Port]) -> dict[str, int]:
    return {port.name: -(-port.width // 8) for port in fields.values()}


def _source(name: str, fields: dict[str, Port], values: Mapping[str, ArrayLike]) -> StreamJob:
    if set(values) != set(fields):
        raise InputError(f"stream {name} has the fields {list(fields)}, not {list(values)}")
    beats = max((np.shape(value)[0] for value in values.values() if np.ndim(value)), default=1)
    columns = [packing.pack(port, values[field], beats) for field, port in fields.items()]
    return StreamJob(name, _sizes(fields), beats, np.hstack(columns).tobytes())


def _run_native(
    unit: Unit, job: Job, simulation: Simulation, on_progress: OnProgress
) -> tuple[dict[str, bytes], int]:
    waves = simulation.waves is not None
    program = native.build_program(unit, [native.CPP / "streams.cpp"], waves=waves)
    arguments: list[object] = [simulation.stall, simulation.seed, simulation.reset_at or 0]
    arguments += [PATIENCE, AFTERWARDS]
    for port, value in job.levels.items():
        arguments += ["level", port, value]
    for kind, streams in (("source", job.sources), ("sink", job.sinks)):
        for stream in streams:
            ports = stream.port_sizes
            arguments += [kind, stream.name, stream.beats, len(ports), *ports]
    with run_folder() as folder:
        for source in job.sources:
            (folder / f"{source.name}.bin").write_bytes(source.data)
        output = native.run_program(program, arguments, folder, simulation, on_progress)
        collected = {sink.name: (folder / f"{sink.name}.bin").read_bytes() for sink in job.sinks}
    return collected, int(output.rpartition("cycles: ")[2].split()[0])
