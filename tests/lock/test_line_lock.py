"""The lock as a unit of its own: its parameters, its bundle, its area and its clock."""

import re
from importlib.resources import files

import pytest

from quantloom.cluster import Atomic
from quantloom.cluster.cpu import ALIAS_SHIFT, EXTERNAL_IRQ, Alias, Register
from quantloom.errors import InputError
from quantloom.export import ports_of, write_bundle
from quantloom.flow import synthesize
from quantloom.lock import LineLock, LockConfig, Outcome
from quantloom.tools import programs
from quantloom.tools.simulators import icarus
from quantloom_sim.golden import sections


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"line_bytes": 24}, "line_bytes must be one of 4, 8, 16, .*not 24"),
        ({"line_bytes": 4, "word_bytes": 8}, "line_bytes must be one of 8, .*not 4"),
        ({"word_bytes": 3}, "word_bytes .* not 3"),
        ({"addr_bits": 5}, "addr_bits .* from 6 to 64, not 5"),
        ({"max_cycles": 0}, "max_cycles .* not 0"),
        ({"max_instructions": -1}, "max_instructions .* not -1"),
        ({"cores": 0}, "cores .* not 0"),
        ({"counters": "no"}, "counters .* not 'no'"),
    ],
)
def test_bad_parameters_are_refused(settings, message):
    with pytest.raises(InputError, match=message):
        LockConfig(**settings)


@pytest.mark.parametrize(
    "config",
    [
        LockConfig(),
        LockConfig(line_bytes=4, addr_bits=3, max_cycles=1, max_instructions=1, cores=1),
        LockConfig(line_bytes=128, word_bytes=8, addr_bits=64, max_cycles=2**32, counters=True),
    ],
)
def test_bundle_compiles_for_any_geometry(config, tmp_path):
    unit = LineLock(config)
    bundle = write_bundle(unit, tmp_path, prefix="my_")
    assert (bundle.top, bundle.verilog) == ("my_lock", ("my_lock.v", "my_wait_queue.v"))
    sources = [*bundle.verilog, "my_lock_checker.sv"]
    programs.run([icarus().program, "-g2005", "-o", "lock.vvp", *sources], tmp_path)
    checker = (tmp_path / "my_lock_checker.sv").read_text()
    assert f"module my_lock_checker #(\n  parameter REQUESTERS = {config.cores + 1}," in checker
    assert f"#define QL_LINE_BYTES {config.line_bytes}\n" in (tmp_path / "my_lock.h").read_text()
    for part in (unit, *unit.companions()):
        assert all(port.note for port in ports_of(part))


def test_generate_takes_the_limits(cli, tmp_path):
    flags = ["--line-bytes", 64, "--addr-bits", 40, "--max-cycles", 246, "--max-instructions", 9]
    assert cli("generate", "lock", "-o", "out", *flags, "--json").json["top"] == "ql_lock"
    header = (tmp_path / "out" / "ql_lock.vh").read_text()
    for line in ("LINE_BYTES 64", "LINE_BITS 34", "MAX_CYCLES 246", "MAX_INSTRUCTIONS 9"):
        assert f"`define QL_LOCK_{line}\n" in header


def test_c_headers_and_golden_model_have_the_hardwares_codes():
    text = (files("quantloom.lock") / "ql_lock.h").read_text()
    text += (files("quantloom.cluster") / "ql_cluster.h").read_text()
    in_c = {name: int(value) for name, value in re.findall(r"QL_(\w+) (?:= )?(\d+)\b", text)}
    codes = {"ALIAS_SHIFT": ALIAS_SHIFT, "IRQ_EXTERNAL": EXTERNAL_IRQ}
    codes |= {outcome.name: outcome for outcome in Outcome}
    codes |= {f"ALIAS_{alias.name}": alias for alias in Alias if alias}
    codes |= {f"REGISTER_{register.name}": register for register in Register}
    assert {name: in_c[name] for name in codes} == codes
    assert tuple(outcome.name.lower() for outcome in Outcome) == sections.OUTCOMES
    assert tuple(atomic.name.lower() for atomic in Atomic if atomic) == sections.ATOMICS


@pytest.mark.slow
def test_area_and_clock():
    report = synthesize(LineLock(LockConfig(line_bytes=32)))
    assert report.luts <= 450
    assert report.fmax_mhz >= 125
