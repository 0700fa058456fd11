"""Other FPGA families, and the boards."""

from pathlib import Path

import pytest

UP5K = {
    "mac": ("mac --rows 1 --cols 1 --lanes 2", 2),
    "decoder": ("decoder --formats Q4_0,Q8_0 --bus-bytes 4", 0),
    "lock": ("lock", 0),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", UP5K)
def test_the_three_units_route_on_the_up5k(name, cli):
    words, dsps = UP5K[name]
    report = cli("synth", *words.split(), "--device", "ice40up5k", "--json").json
    assert report["dsps"] == dsps and 100 < report["luts"] <= 5_280
    assert report["fmax_mhz"] > 20
    assert 1000 / report["fmax_mhz"] == pytest.approx(report["critical_path"][-1][0], abs=0.1)


@pytest.mark.slow
def test_a_design_too_dense_to_place_is_told_how_to_shrink(cli):
    outcome = cli("synth", "mac", "--rows", 1, "--cols", 1, "--lanes", 4, "--device", "iCE40UP5K")
    assert outcome.status == 1 and "no legal place" in outcome.err
    assert "Try fewer --lanes, or fewer --modes." in outcome.err


@pytest.mark.slow
def test_the_engine_maps_to_the_7_series_rams_and_multipliers(cli):
    report = cli("synth", "engine", "--device", "XC7A35T", "--json").json
    parts = {part["name"]: part for part in report["submodules"]}
    assert report["fmax_mhz"] is None and parts["core.dot0"]["dsps"] == report["dsps"] >= 16
    for name in ("reader.words", "core.buffer0", "core.results", "core.sequencer.decoder"):
        assert parts[name]["brams"] > 0


@pytest.mark.slow
@pytest.mark.parametrize(
    ("board", "device", "brams"), [("ulx3s-25f", "LFE5U-25F", 54), ("ulx3s-85f", "LFE5U-85F", 78)]
)
def test_a_board_gets_a_bitstream_for_its_fpga(board, device, brams, cli, tmp_path):
    report = cli("synth", "engine", "--board", board, "--json").json
    assert (report["device"], report["dsps"], report["brams"]) == (device, 24, brams)
    assert report["fmax_mhz"] >= 80 and report["bitstream"] == f"{board}.bit"
    assert "at 80.00 MHz" in Path(report["log"]).read_text()  # so nextpnr saw through the PLL
    bitstream = (tmp_path / report["bitstream"]).read_bytes()
    assert f"Part: {device}-6CABGA381".encode() in bitstream[:100]
    assert bytes.fromhex("ffffbdb3") in bitstream[:100] and len(bitstream) > 100_000


@pytest.mark.slow
def test_a_demo_that_does_not_fit_leaves_the_old_bitstream(cli, tmp_path):
    (tmp_path / "demo.bit").write_bytes(b"old")
    words = "engine --formats Q4_0 --buffer-bytes 131072 --board ulx3s-25f -o demo.bit"
    outcome = cli("synth", *words.split())
    assert outcome.status == 1 and "block RAMs of 56" in outcome.err
    assert "a smaller --buffer-bytes" in outcome.err
    assert (tmp_path / "demo.bit").read_bytes() == b"old"
