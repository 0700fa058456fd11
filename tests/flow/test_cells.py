"""Units in Debian's OSU 180 nm cells. These need the packages opensta and qflow-tech-osu018."""

import re
import shutil
from pathlib import Path

import pytest

OSU = Path("/usr/share/qflow/tech/osu018/osu018_stdcells.lib")
AREAS = r"cell \((\w+)\) \{[^{}]*?area : ([\d.]+)"


ENGINE = ["engine", "--formats", "Q4_0,Q8_0", "--buffer-bytes", 2048]


def in_cells(cli, *words):
    return cli("synth", *words, "--target", "asic", "--liberty", OSU, "--json").json


@pytest.mark.slow
@pytest.mark.parametrize(
    "words",
    [
        ["lock", "--reset", "async-low"],
        ["gather", "--formats", "Q4_1", "--in-flight", 4],
        [*ENGINE, "--clock-gating"],
    ],
)
def test_the_mapped_netlist_has_that_area_and_passes_the_vectors(cli, words, run_verilog):
    shutil.copy(OSU, library := Path("my $cells; [1].lib"))
    data = cli("synth", *words, "--target", "asic", "--liberty", library, "--json").json
    netlist, areas = Path(data["netlist"]).read_text(), re.findall(AREAS, OSU.read_text())
    assert data["library"] == "osu018_stdcells"
    assert data["area_um2"] == sum(float(x) * netlist.count(f" {cell} ") for cell, x in areas)
    assert sum(data["memories"].values()) == data["ram_bits"]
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

    ternary = in_cells(cli, "engine", "--formats", "TQ1_0", "--buffer-bytes", 2048)
    assert ternary["area_um2"] / 64 < 0.36 * plain["area_um2"] / 16


@pytest.mark.parametrize(
    ("text", "flags", "message"),
    [
        (None, ["--target", "asic"], "there is no Liberty file"),
        ("module INV;", ["--target", "asic"], "is no Liberty file"),
        ("library (a) {}", [], "give --target asic"),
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
