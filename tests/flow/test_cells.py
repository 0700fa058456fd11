"""Units in Debian's OSU 180 nm cells. These need the packages opensta and qflow-tech-osu018."""

import gzip
import re
import shutil
from pathlib import Path

import pytest

from quantloom import LineLock, LockConfig, map_to_cells
from quantloom_sim import estimate_energy
from tests.fixtures.tiny_liberty import CELLS, DRIVERS, LOGIC, PS_FF, SEQUENTIAL, library

OSU = Path("/usr/share/qflow/tech/osu018/osu018_stdcells.lib")
AREAS = r"cell \((\w+)\) \{[^{}]*?area : ([\d.]+)"


ENGINE = ["engine", "--formats", "Q4_0,Q8_0", "--buffer-bytes", 2048]
NPU = ["npu", "--formats", "Q4_0,Q8_0"]


def in_cells(cli, *words):
    return cli("synth", *words, "--target", "asic", "--liberty", OSU, "--json").json


@pytest.mark.slow
@pytest.mark.parametrize(
    "words",
    [
        ["lock", "--reset", "async-low"],
        ["gather", "--formats", "Q4_1", "--in-flight", 4],
        [*ENGINE, "--clock-gating"],
        ["decoder", "--formats", "Q4_0,IQ2_XXS", "--clock-gating", "--reset", "async-low"],
        [*NPU, "--clock-gating"],
    ],
)
def test_the_mapped_netlist_has_that_area_and_passes_the_vectors(cli, words, run_verilog):
    shutil.copy(OSU, odd_name := Path("my $cells; [1].lib"))
    data = cli("synth", *words, "--target", "asic", "--liberty", odd_name, "--json").json
    netlist, areas = Path(data["netlist"]).read_text(), re.findall(AREAS, OSU.read_text())
    assert data["library"] == "osu018_stdcells"
    areas = dict(areas) | {"LATCH": dict(areas)["DFFPOSX1"]}  # The file gives it none.
    assert data["area_um2"] == sum(float(x) * netlist.count(f" {n} ") for n, x in areas.items())
    assert netlist.count(" LATCH ") == data["clock_gates"] and "__clock_gate" not in netlist
    assert bool(data["clock_gates"]) == ("--clock-gating" in words)
    assert sum(data["memories"].values()) == data["ram_bits"] + data["rom_bits"]
    assert 0.7 < data["critical_path"][-1][0] * data["fmax_mhz"] / 1000 <= 1.001

    bundle = cli("vectors", *words, "--target", "asic", "-o", "check", "--json").json
    Path("check", f"{bundle['unit']}.v").write_text(netlist)
    shutil.copy(OSU.with_suffix(".v"), "check")
    result = run_verilog(Path("check"), bundle["top"], [*bundle["verilog"], "osu018_stdcells.v"])
    assert result.stdout.endswith("PASS\n")


@pytest.mark.slow
def test_the_engines_area_clock_and_energy(cli):
    plain, gated = in_cells(cli, *ENGINE), in_cells(cli, *ENGINE, "--clock-gating")
    assert plain["fmax_mhz"] >= 250 and 1e6 * plain["fmax_mhz"] / plain["area_um2"] >= 220
    assert plain["ungated_ffs"] == plain["ffs"] and 0 < gated["ungated_ffs"] < gated["ffs"] / 10
    energy = plain["energy"]
    assert energy["weights"] == 32 * 1536 < 16 * energy["cycles"]
    # A flip-flop's clock pin has 28 fF at 1.8 V, and its tables give 0.117 pJ for two edges.
    clock = energy["shares"]["clock"] * energy["pj_per_cycle"] / plain["ffs"]
    assert clock == pytest.approx(0.0279 * 1.8**2 + 0.117, rel=0.01)

    ternary = in_cells(
        cli, "engine", "--formats", "TQ1_0", "--buffer-bytes", 2048, "--clock-gating"
    )
    assert ternary["area_um2"] / 64 < 0.36 * gated["area_um2"] / 16


@pytest.mark.slow
def test_clock_gating_saves_energy_while_they_work(cli):
    engine, all_types, npu = (
        in_cells(cli, *x, "--clock-gating") for x in (ENGINE, ["engine"], NPU)
    )
    assert engine["fmax_mhz"] >= 240 and engine["area_um2"] <= 1.1e6
    assert engine["energy"]["pj_per_weight"] <= 75 and all_types["energy"]["pj_per_weight"] <= 130
    assert npu["energy"]["pj_per_weight"] <= 1.5 * engine["energy"]["pj_per_weight"]
    assert npu["energy"]["weights"] == 576 * (2 * 576 + 2 * 192 + 3 * 1536 + 8)


@pytest.mark.slow
def test_the_memories_traffic_is_what_the_job_needs(cli):
    energy = in_cells(cli, *ENGINE, "--clock-gating")["energy"]
    blocks, rows = 1536 // 32, 32
    read = blocks * (34 + rows * 18)
    assert (energy["dram_bytes_read"], energy["dram_bytes_written"]) == (read, 4 * rows)
    counts = {name.split("unit__")[1]: tuple(x.values()) for name, x in energy["memories"].items()}
    assert counts["reader__words__ram"] == (read // 8, read // 8)
    assert counts["core__buffer0__bank0"] == (2 * blocks * rows, 2 * blocks)
    assert counts["core__results__ram"] == (rows, rows)


@pytest.mark.slow
def test_a_library_in_gzipped_parts_and_other_units_gives_the_same_figures(cli):
    Path("whole.lib").write_text(library("tiny", CELLS))
    lock, options = LineLock(LockConfig()), {"reset": "async", "dont_use": ["NOR"]}
    whole = map_to_cells(lock, "whole.lib", **options)
    energy = estimate_energy(lock, Path("whole.lib"), **options)
    assert " NOR " not in whole.netlist.read_text()
    # Each cell leaks 1 nW.
    leakage_pj = (whole.gates + whole.ffs) * 1e-3 / whole.fmax_mhz
    assert energy.shares["leakage"] == pytest.approx(leakage_pj / energy.pj_per_cycle, abs=1e-4)
    assert energy.shares["leakage"] > 0.001

    flags = ["--target", "asic", "--reset", "async", "--dont-use", "NOR", "--json"]
    for name, cells in {"drivers": DRIVERS, "sequential": SEQUENTIAL, "logic": LOGIC}.items():
        Path(f"{name}.lib.gz").write_bytes(gzip.compress(library(name, cells, PS_FF).encode()))
        flags += ["--liberty", f"{name}.lib.gz"]
    parts = cli("synth", "lock", *flags).json
    assert parts["library"] == "drivers + sequential + logic"
    assert (parts["area_um2"], parts["fmax_mhz"]) == (whole.area_um2, whole.fmax_mhz)
    assert parts["energy"]["pj_per_cycle"] == pytest.approx(energy.pj_per_cycle, rel=1e-3)


@pytest.mark.parametrize(
    ("text", "flags", "message"),
    [
        (None, ["--target", "asic"], "there is no Liberty file"),
        ("module INV;", ["--target", "asic"], "is no Liberty file"),
        ("library (a) {}", [], "give --target asic"),
        ("library (a) {}", ["--target", "asic", "--liberty", "b.lib"], "no Liberty file 'b.lib'"),
        ("library (a) {}", ["--target", "asic", "--dont-use", "X*"], "matches 'X*'"),
    ],
)
def test_bad_input_is_refused(cli, text, flags, message):
    if text:
        Path("a.lib").write_text(text)
    outcome = cli("synth", "lock", "--liberty", "a.lib", *flags)
    assert outcome.status == 2 and message in outcome.err


def test_a_missing_timer_is_named(cli, monkeypatch):
    Path("a.lib").write_text("library (a) {}")
    monkeypatch.setenv("PATH", "")
    assert (
        "OpenSTA is missing" in cli("synth", "lock", "--target", "asic", "--liberty", "a.lib").err
    )
