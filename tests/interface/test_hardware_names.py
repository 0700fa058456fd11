"""Each unit's Verilog ports and macros, the C headers, and the register map."""

import json
import re

import pytest

from quantloom import (
    BlockDecoder,
    Cluster,
    ClusterConfig,
    Core,
    CoreConfig,
    CpuCluster,
    DecoderConfig,
    Demo,
    DemoConfig,
    Engine,
    LineLock,
    LockConfig,
    MacArray,
    MacConfig,
    WaitQueue,
    write_bundle,
)
from quantloom.export import module_name, ports_of
from quantloom.mac import ACTIVATIONS, MODES, OUTPUTS
from quantloom_sim.locks import firmware

EVERY_FEATURE = MacConfig(
    MODES, 1, 2, 2, addend=True, sparse=True, activations=ACTIVATIONS, outputs=OUTPUTS
)
CLUSTER = ClusterConfig(cores=2, counters=True)
# Between them they have every port that an option can add.
UNITS = {
    "mac": lambda: MacArray(EVERY_FEATURE),
    "decoder": lambda: BlockDecoder(DecoderConfig(lanes=32)),
    "core": lambda: Core(CoreConfig()),
    "engine": Engine,
    "demo": lambda: Demo(DemoConfig()),
    "lock": lambda: LineLock(LockConfig(counters=True)),
    "wait_queue": lambda: WaitQueue(LockConfig()),
    "cluster": lambda: Cluster(CLUSTER),
    "cpu_cluster": lambda: CpuCluster(CLUSTER),
}


def macro(name, value):
    """Latencies may move. That is why the headers have them."""
    return name if "LATENCY" in name else f"{name} {value}".rstrip()


def verilog_names(unit):
    yield f"module {module_name(unit)}"
    for port in ports_of(unit):
        yield f"{'input ' if port.is_input else 'output'} {port.range:8} {port.name}"
    for name, value in unit.constants().items():
        yield f"`define {macro(name, int(value))}"


def c_declarations(header):
    """The header without comments, and without the bodies of functions and long macros."""
    text = re.sub(r"(?s)/\*.*?\*/", "", header)
    text = re.sub(r"(?m) *\\\n(.*\\\n)*.*", "", text)
    text = re.sub(r"(?m)\) \{( .*\}$|\n(.*\n)*?\})", ");", text)
    for line in map(str.rstrip, text.splitlines()):
        if defined := re.match(r"(#define \S+) ?(.*)", line):
            yield macro(*defined.groups())
        elif line and not line.startswith("#"):
            yield line


def register_map(described):
    yield f"version {described['version']}"
    for register in described["registers"]:
        yield "{offset:#04x} {name}: {access}, {bits} bits, reset {reset:#x}".format(**register)
        for field in register["fields"]:
            yield "    {name}: {bits} from bit {shift}".format(**field)
    for each in described["formats"]:
        yield "format {name}: code {code}, {weights} weights in {bytes} bytes".format(**each)


@pytest.mark.parametrize("name", UNITS)
def test_ports_and_macros(name, compare_with_record):
    compare_with_record(f"verilog/{name}", verilog_names(UNITS[name]()))


@pytest.mark.parametrize(
    ("unit", "file"),
    [
        ("engine", "ql_engine.h"),
        ("engine", "ql_engine_registers.h"),
        ("lock", "ql_lock.h"),
        ("cpu_cluster", "ql_cluster.h"),
    ],
)
def test_c_headers(unit, file, compare_with_record):
    compare_with_record(f"c/{file}", c_declarations(UNITS[unit]().extra_files("ql_")[file]))


def test_the_header_of_a_users_program(compare_with_record):
    header = (firmware.FOLDER / "rig.h").read_text(encoding="utf-8")
    compare_with_record("c/rig.h", c_declarations(header))


def test_the_files_of_a_bundle(compare_with_record, tmp_path):
    write_bundle(UNITS["lock"](), tmp_path)
    extras = {
        name for unit in ("engine", "cpu_cluster") for name in UNITS[unit]().extra_files("ql_")
    }
    compare_with_record("files", sorted(extras | {path.name for path in tmp_path.iterdir()}))


def test_registers(compare_with_record):
    described = json.loads(Engine().extra_files("ql_")["ql_engine_registers.json"])
    compare_with_record("registers", register_map(described))
