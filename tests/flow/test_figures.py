"""What the designs of `bench area` must keep."""

import pytest

from quantloom import synthesize
from quantloom_sim.cli.bench_area import build_design

# Yosys's count, before packing. Lower one when a design shrinks.
LUTS = {
    "mac-three": 2_876,
    "decoder": 3_342,
    "engine-small": 10_863,
    "npu-q4-q8": 8_212,
    "lock": 366,
}
GROWTH = 1.05


@pytest.mark.release
@pytest.mark.parametrize("name", LUTS)
def test_luts_have_not_grown(name):
    whole = synthesize(build_design(name), route=False).submodules[0]
    # The lower bound keeps the record honest, or a saving could later be spent unseen.
    assert LUTS[name] / GROWTH <= whole.luts <= LUTS[name] * GROWTH


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "luts", "dsps", "brams", "mhz"),
    [
        ("mac-fp16", 2_700, 8, 0, 115),
        ("mac-int8", 1_300, 32, 0, 125),
        ("mac-ternary", 1_000, 0, 0, 180),
        ("mac-three", 3_200, 8, 0, 120),
        ("mac-six", 4_800, 8, 0, 115),
        ("decoder", 3_500, 0, 27, 110),
        ("decoder-q4", 1_050, 0, 0, 150),
        ("gather-three", 2_500, 7, 1, 100),
        ("lock", 400, 0, 0, 150),
        ("lock-wishbone", 2_100, 0, 0, 75),
        ("core", 10_900, 24, 44, 80),
        ("engine-q4-q8", 4_200, 19, 11, 115),
        ("engine-ternary", 6_100, 6, 39, 115),
        ("engine-small", 11_600, 24, 46, 105),
        ("engine-full", 25_000, 46, 76, 90),
        ("npu-q4-q8", 9_300, 23, 21, 110),
        ("npu-two", 12_000, 26, 30, 105),
        ("npu-four", 13_700, 80, 48, 85),
        ("npu", 17_000, 28, 56, 105),
    ],
)
def test_area_and_clock(name, luts, dsps, brams, mhz):
    """The ECP5's RAMs and DSPs have no simulation models, so their counts must be exact."""
    report = synthesize(build_design(name))
    assert (report.dsps, report.brams) == (dsps, brams)
    assert report.luts <= luts and report.fmax_mhz >= mhz


@pytest.mark.slow
def test_an_fp16_lane_does_three_times_the_best_peers_work_for_its_luts():
    report = synthesize(build_design("mac-fp16"))
    assert 8 * report.fmax_mhz / report.luts >= 0.324
