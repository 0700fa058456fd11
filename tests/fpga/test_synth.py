import pytest

from quantloom.engine import Core, CoreConfig, Engine
from quantloom.fpga import synthesize

TINY = ["mac", "--modes", "int8", "--rows", "1", "--cols", "1"]


def test_synth_gives_routed_area_and_clock(cli):
    report = cli("synth", *TINY, "--lanes", "2", "--json").json
    assert (report["device"], report["dsps"], report["brams"]) == ("LFE5U-85F", 2, 0)
    assert 50 < report["luts"] < 500 and report["bitstream"] is None
    assert report["ffs"] > 2 * 2 * 8 + 32  # the ports' registers alone
    # The clock is the routed critical path's, not the placer's estimate.
    assert 1000 / report["fmax_mhz"] == pytest.approx(report["critical_path"][-1][0], abs=0.6)


def test_a_design_that_does_not_fit_says_by_how_much(cli):
    outcome = cli("synth", *TINY, "--lanes", "29", "--device", "lfe5u-25f", "--no-route")
    assert (
        outcome.status == 1 and "does not fit the LFE5U-25F: it needs 29 DSPs of 28" in outcome.err
    )


def test_an_unknown_device_lists_the_known_ones(cli):
    outcome = cli("synth", "lock", "--device", "XC7")
    assert outcome.status == 2 and "LFE5U-25F, LFE5U-45F, LFE5U-85F" in outcome.err


def test_the_gate_count_is_labelled_and_leaves_memories_out(cli):
    short, long = (
        cli("synth", "lock", "--target", "asic", "--line-bytes", n, "--json").json for n in (32, 64)
    )
    assert short["estimate"] and (short["ram_bits"], long["ram_bits"]) == (256, 512)
    assert short["gates"] > short["ffs"] > 0 and long["ffs"] - short["ffs"] < 256


@pytest.mark.slow
def test_the_small_core_meets_its_figures():
    report = synthesize(Core(CoreConfig.preset("small")))
    assert report.dsps <= 26 and report.brams <= 38 and report.fmax_mhz >= 80


@pytest.mark.slow
def test_the_small_engine_meets_its_figures():
    report = synthesize(Engine())
    assert report.luts <= 14_000 and report.dsps <= 28 and report.brams <= 42
    assert report.fmax_mhz >= 80
