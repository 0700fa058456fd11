import numpy as np
import pytest

from quantloom.decode import BlockDecoder, DecoderConfig
from quantloom.errors import InputError
from quantloom.formats import find_format
from quantloom_sim.golden.gather import rounded
from quantloom_sim.harness.simulation import Simulation
from quantloom_sim.ops.decoder_jobs import DecodeJob, run_jobs


def test_a_difference_is_rounded_only_once():
    tie, speck = 1 + 2.0**-24, 2.0**-100
    weights = rounded(np.array([tie, tie, tie, -tie]), np.array([-speck, speck, 0, speck]))
    assert weights.tolist() == [1 + 2.0**-23, 1, 1, -1 - 2.0**-23]


@pytest.mark.parametrize(
    ("name", "size", "offset", "message"),
    [
        ("Q8_0", 34, 0, "Q8_0 is not built into this decoder, which has Q4_0"),
        ("Q4_0", 18, 8, "offset must be .* 0 to 7, not 8"),
        ("Q4_0", 0, 0, "count of blocks must be"),
        ("Q4_0", 20, 0, "no whole number"),
    ],
)
def test_jobs_that_cannot_run_are_refused_before_simulating(name, size, offset, message):
    decoder = BlockDecoder(DecoderConfig([find_format("Q4_0")]))
    job = DecodeJob(find_format(name), np.zeros(size, np.uint8), offset)
    with pytest.raises(InputError, match=message):
        run_jobs(decoder, [job], Simulation())
