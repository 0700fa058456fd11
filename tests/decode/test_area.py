import pytest

from quantloom.decode import BlockDecoder, DecoderConfig
from quantloom.formats import block_formats, find_formats
from quantloom.fpga import synthesize


@pytest.mark.slow
@pytest.mark.parametrize(("names", "luts", "brams"), [("all", 4300, 28), ("Q4_0", 650, 7)])
def test_area_and_clock(names, luts, brams):
    report = synthesize(BlockDecoder(DecoderConfig(block_formats(find_formats(names)))))
    assert report.luts <= luts
    assert report.brams <= brams
    assert report.dsps == 0
    assert report.fmax_mhz >= 110
