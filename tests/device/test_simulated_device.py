"""A `Device` as its user drives it, on engines that other tests build too."""

import numpy as np
import psutil
import pytest

from quantloom.core import CoreConfig
from quantloom.engine import EngineConfig
from quantloom.errors import CheckFailed, InputError, ToolError
from quantloom.formats import find_format, find_formats
from quantloom.mac import MacArray, MacConfig
from quantloom_sim import EngineJob, SimulatedDevice, Simulation
from quantloom_sim.device.engine import engine_for
from quantloom_sim.device.engine_host import EngineHost
from quantloom_sim.ops.matmul_operands import golden_matmul

Q4_0 = find_format("Q4_0")
TINY = EngineConfig(CoreConfig(find_formats("Q4_0"), bus_bytes=4, vectors=2, buffer_bytes=256))
BOTH = pytest.mark.parametrize("simulator", ["native", "icarus"])
FILE = 0x8000


def opened(simulator="native", **settings):
    engine = engine_for(EngineConfig() if simulator == "native" else TINY)
    device = SimulatedDevice(engine, Simulation(simulator, **settings))
    device.add_memory(0, 256)
    return device


def job(weights=FILE, results=128):
    return EngineJob(Q4_0.code, 4, 32, 1, weights, 0, results, 0, 0)


@pytest.fixture
def file(tmp_path):
    path = tmp_path / "a file\n.bin"
    path.write_bytes(bytes(72))
    return path


@BOTH
def test_many_jobs_read_one_mapped_file(simulator, file, random_bytes):
    weights, inputs = random_bytes(Q4_0, 4, 32, vectors=3)
    file.write_bytes(bytes(5001) + weights.tobytes())
    with opened(simulator) as device:
        device.map_file(FILE, file, offset=5001)
        assert device.read_memory(FILE, weights.size) == weights.tobytes()
        host = EngineHost(device)
        for vector, expected in zip(inputs, golden_matmul(Q4_0, weights, inputs)[0], strict=True):
            device.write_memory(0, vector)
            host.run([job()])
            assert device.read_memory(128, 16) == expected.tobytes()
        with pytest.raises(CheckFailed, match="reported misaligned"):
            host.run([job(results=130)])
        assert host.run([job()])[1].working > 0


@BOTH
@pytest.mark.parametrize(
    ("bad", "message"),
    [(job(weights=200), "a burst leaves the memory"), (job(results=FILE), "read-only memory")],
)
def test_a_stray_burst_ends_the_run_and_keeps_its_waves(simulator, bad, message, file, tmp_path):
    waves = tmp_path / "waves.fst" if simulator == "icarus" else None
    device = opened(simulator, waves=waves)
    device.map_file(FILE, file)
    with pytest.raises(CheckFailed, match=f"in {simulator}, .*{message}"):
        EngineHost(device).run([bad])
    assert file.read_bytes() == bytes(72) and (waves is None or waves.stat().st_size)
    with pytest.raises(InputError, match="is closed"):
        device.read_register(0)


def test_an_interrupt_that_never_comes_is_a_hang():
    with opened() as device, pytest.raises(CheckFailed, match="hung: no interrupt"):
        device.wait_for_interrupt()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda d, f: d.read_memory(250, 7), "0x100 is outside the memory .* has 0x0 to 0xFF"),
        (lambda d, f: d.write_memory(-1, b"x"), "an address must be a whole number"),
        (lambda d, f: d.write_memory(FILE + 3, b"x"), "at 0x8000 is read-only"),
        (lambda d, f: d.read_register(2), "a multiple of 4"),
        (lambda d, f: d.write_register(4096, 0), "offset must be a whole number from 0 to 4,092"),
        (lambda d, f: d.write_register(0, 1 << 32), "value must be a whole number"),
        (lambda d, f: d.add_memory(255, 2), "overlap the memory at 0x0"),
        (lambda d, f: d.add_memory(2**32 - 1, 2), "from 1 to 1, not 2"),
        (lambda d, f: d.map_file(512, f, 70, 3), "from 1 to 2, not 3"),
        (lambda d, f: d.map_file(512, f.parent / "none"), "there is no file"),
        (lambda d, f: d.remove_memory(4), "starts at 0x4"),
    ],
)
def test_bad_input_is_refused_and_leaves_the_device_open(call, message, file):
    with opened() as device:
        device.map_file(FILE, file)
        with pytest.raises(InputError, match=message):
            call(device, file)
        device.write_memory(4, np.arange(4, dtype=np.uint16)[::2])
        assert device.read_memory(3, 5) == b"\0\0\0\2\0"


def test_a_unit_without_the_ports_is_refused():
    with pytest.raises(InputError, match="cannot be a device: it has no port m_axi"):
        SimulatedDevice(MacArray(MacConfig(("int8",), 1, 1, 1)))


def with_its_process():
    earlier = set(psutil.Process().children())
    device = opened()
    (process,) = set(psutil.Process().children()) - earlier
    return device, process


def test_a_killed_simulator_is_named():
    device, process = with_its_process()
    process.kill()
    with pytest.raises(ToolError, match="the native simulator was killed by SIGKILL"):
        device.read_register(0)


def test_no_process_outlives_a_close_or_an_interrupt():
    device, process = with_its_process()
    device.close()
    assert not process.is_running()
    device, process = with_its_process()
    with pytest.raises(KeyboardInterrupt), device:
        raise KeyboardInterrupt
    assert not process.is_running()
