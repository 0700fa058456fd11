"""One LineLock against its cycle-by-cycle golden model."""

from pathlib import Path

import numpy as np
import pytest

from quantloom.export import ports_of, write_bundle
from quantloom.lock import LineLock, LockConfig, Op, Outcome
from quantloom_sim.harness import native, packing
from quantloom_sim.harness.simulation import Simulation
from quantloom_sim.locks.cycles import lock_cycles
from quantloom_sim.vectors.benches import cycle_bench


@pytest.mark.parametrize(
    "config",
    [
        LockConfig(),
        LockConfig(line_bytes=4, addr_bits=3, max_cycles=1, max_instructions=1, cores=1),
        LockConfig(line_bytes=2, word_bytes=1, addr_bits=9, max_cycles=9, max_instructions=4),
        LockConfig(line_bytes=128, word_bytes=8, addr_bits=64, max_cycles=2**32, counters=True),
    ],
)
def test_every_cycle_is_as_the_model_says(config, tmp_path, run_verilog):
    unit = LineLock(config)
    bench = cycle_bench(unit, "ql_lock", "Corner cases", *lock_cycles(config, seed=1))
    bundle = write_bundle(unit, tmp_path, bench=bench)
    assert (
        run_verilog(tmp_path, "ql_lock_bench", [bundle.bench, *bundle.verilog]).stdout == "PASS\n"
    )


@pytest.fixture(scope="module")
def lock():
    return LineLock(LockConfig())


@pytest.mark.parametrize("seed", range(8))
def test_every_cycle_from_a_random_state(lock, seed, tmp_path):
    inputs, expected = lock_cycles(lock.config, seed)
    ports, cycles = {port.name: port for port in ports_of(lock)}, len(inputs["core_valid"])
    for name, values in inputs.items():
        packing.pack(ports[name], values, cycles).tofile(tmp_path / f"{name}.bin")
    program = native.build_program(lock, [Path(__file__).with_name("cycles.cpp")])
    arguments = [cycles, len(inputs), *inputs, *expected]
    native.run_program(program, arguments, tmp_path, Simulation(seed=seed))
    for name, wanted in expected.items():
        raw = np.fromfile(tmp_path / f"{name}.bin", np.uint8).reshape(cycles, -1)
        pairs = enumerate(zip(packing.unpack(ports[name], raw).tolist(), wanted, strict=True))
        assert [cycle for cycle, (got, value) in pairs if value not in (None, got)] == [], name


def test_the_corner_cases_reach_every_outcome():
    inputs, expected = lock_cycles(LockConfig())
    answers = zip(inputs["core_op"], expected["core_read_data"], strict=True)
    assert {word for op, word in answers if op == Op.UNLOCK} == {None, *Outcome}
