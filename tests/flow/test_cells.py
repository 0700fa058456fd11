"""Units in Debian's OSU 180 nm cells. These need the packages opensta and qflow-tech-osu018."""

import re
import shutil
from pathlib import Path

import pytest

OSU = Path("/usr/share/qflow/tech/osu018/osu018_stdcells.lib")
AREAS = r"cell \((\w+)\) \{[^{}]*?area : ([\d.]+)"


@pytest.mark.slow
@pytest.mark.parametrize(
    "words", [["lock", "--reset", "async-low"], ["gather", "--formats", "Q4_1", "--in-flight", 4]]
)
def test_the_mapped_netlist_has_that_area_and_passes_the_vectors(cli, words, run_verilog):
    shutil.copy(OSU, library := Path("my $cells; [1].lib"))
    data = cli("synth", *words, "--target", "asic", "--liberty", library, "--json").json
    netlist, areas = Path(data["netlist"]).read_text(), re.findall(AREAS, OSU.read_text())
    assert data["library"] == "osu018_stdcells"
    assert data["area_um2"] == sum(float(x) * netlist.count(f" {cell} ") for cell, x in areas)
    assert sum(data["memories"].values()) == data["ram_bits"] > 0
    assert 0.7 < data["critical_path"][-1][0] * data["fmax_mhz"] / 1000 <= 1.001

    bundle = cli("vectors", *words, "--target", "asic", "-o", "check", "--json").json
    Path("check", f"{bundle['unit']}.v").write_text(netlist)
    shutil.copy(OSU.with_suffix(".v"), "check")
    result = run_verilog(Path("check"), bundle["top"], [*bundle["verilog"], "osu018_stdcells.v"])
    assert result.stdout.endswith("PASS\n")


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
