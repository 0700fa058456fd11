"""Each type's cycles for 576 x 1536 weights, from start to interrupt."""

from dataclasses import replace

import numpy as np
import pytest

from quantloom import CoreConfig, find_formats
from quantloom_sim import matmul, measure_roofline, sample_inputs, sample_model
from tests.marks import slow

# On `small` and on `full`. Lower them when the engine gets faster, and the manual's with them.
CYCLES = {
    "Q4_0": (62_561, 31_459),
    "Q4_1": (69_473, 34_915),
    "Q5_0": (76_385, 38_371),
    "Q5_1": (83_297, 41_827),
    "Q8_0": (117_857, 59_107),
    "Q2_K": (36_647, 28_008),
    "Q3_K": (47_883, 28_009),
    "Q4_K": (62_575, 31_466),
    "Q5_K": (76_399, 38_378),
    "Q6_K": (91_087, 45_722),
    "IQ4_NL": (62_561, 31_459),
    "IQ4_XS": (59_119, 29_738),
    "MXFP4": (59_105, 29_731),
    "NVFP4": (62_563, 31_460),
    "IQ1_S": (55_654, 28_006),
    "IQ1_M": (55_654, 28_006),
    "IQ2_XXS": (55_656, 28_007),
    "IQ2_XS": (55_657, 28_007),
    "IQ2_S": (55_658, 28_008),
    "IQ3_XXS": (55_660, 28_009),
    "IQ3_S": (55_661, 28_009),
    "TQ1_0": (23_684, 28_006),
    "TQ2_0": (28_871, 28_007),
    "Q1_0": (15_905, 28_004),
    "Q2_0": (31_457, 28_004),
    "F16": (221_696, 111_106),
    "BF16": (221_696, 111_106),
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
