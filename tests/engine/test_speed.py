"""Each type's cycles for 576 x 1536 weights, from start to interrupt."""

from dataclasses import replace

import numpy as np
import pytest

from quantloom import CoreConfig, find_formats
from quantloom_sim import matmul, measure_roofline, sample_inputs, sample_model
from tests.marks import slow

# On `small` and on `full`. Lower them when the engine gets faster, and the manual's with them.
CYCLES = {
    "Q4_0": (62_560, 31_458),
    "Q4_1": (69_472, 34_914),
    "Q5_0": (76_384, 38_370),
    "Q5_1": (83_296, 41_826),
    "Q8_0": (117_856, 59_106),
    "Q2_K": (36_646, 28_007),
    "Q3_K": (47_882, 28_008),
    "Q4_K": (62_574, 31_465),
    "Q5_K": (76_398, 38_377),
    "Q6_K": (91_086, 45_721),
    "IQ4_NL": (62_560, 31_458),
    "IQ4_XS": (59_118, 29_737),
    "MXFP4": (59_104, 29_730),
    "NVFP4": (62_562, 31_459),
    "IQ1_S": (55_653, 28_005),
    "IQ1_M": (55_653, 28_005),
    "IQ2_XXS": (55_655, 28_006),
    "IQ2_XS": (55_656, 28_006),
    "IQ2_S": (55_657, 28_007),
    "IQ3_XXS": (55_659, 28_008),
    "IQ3_S": (55_660, 28_008),
    "TQ1_0": (23_683, 28_005),
    "TQ2_0": (28_870, 28_006),
    "Q1_0": (15_904, 28_003),
    "Q2_0": (31_456, 28_003),
    "F16": (221_695, 111_105),
    "BF16": (221_695, 111_105),
}
CODEBOOK_TYPES = [name for name in CYCLES if name.startswith(("IQ1", "IQ2", "IQ3"))]


@pytest.mark.parametrize(("preset", "column"), [("small", 0), slow("full", 1)])
def test_no_type_has_slowed(preset, column):
    runs = measure_roofline([preset])
    assert {run.type: run.cycles for run in runs} == {t: both[column] for t, both in CYCLES.items()}
    assert not any(run.mismatches for run in runs)
    if preset == "small":
        assert [run.type for run in runs if run.bus_share < 0.97] == CODEBOOK_TYPES


@pytest.mark.slow
@pytest.mark.parametrize(
    ("config", "names"),
    [
        (CoreConfig(lanes=32), CODEBOOK_TYPES),
        (CoreConfig(find_formats("TQ1_0,TQ2_0,Q1_0,Q2_0")), ["TQ1_0", "TQ2_0", "Q1_0", "Q2_0"]),
    ],
    ids=["32 lanes", "ternary"],
)
def test_other_builds_fill_the_bus(config, names):
    for name in names:
        sample = sample_model().matrix(name)
        matrix = replace(sample, rows=576, data=np.resize(sample.data, (576, sample.row_bytes)))
        result = matmul(matrix, sample_inputs()[0], config)
        assert result.mismatches == 0
        assert result.bus_share >= (0.75 if name.startswith("IQ1") else 0.95), name
