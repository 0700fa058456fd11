"""Routed area and clock on the LFE5U-85F."""

import pytest

from quantloom.fpga import synthesize
from quantloom.mac import MODES, MacArray, MacConfig


@pytest.mark.slow
@pytest.mark.parametrize(
    ("config", "luts", "dsps", "mhz"),
    [
        (MacConfig(("fp16",), 1, 1, 8), 3700, 8, 125),
        (MacConfig(("int8",), 4, 2, 4), 1250, 32, 125),
        (MacConfig(("ternary",), 1, 1, 32), 1000, 0, 180),
        (MacConfig(("fp16", "int8", "ternary"), 1, 1, 8), 4400, 8, 120),
        (MacConfig(MODES, 1, 1, 8), 6000, 8, 115),
    ],
    ids=["fp16", "int8", "ternary", "three modes", "six modes"],
)
def test_area_and_clock(config, luts, dsps, mhz):
    report = synthesize(MacArray(config))
    assert report.luts <= luts
    assert (report.dsps, report.brams) == (dsps, 0)
    assert report.fmax_mhz >= mhz
