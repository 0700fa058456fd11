"""Real weights in every type, and real inputs for them. README.md here has their credit."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from quantloom_sim.gguf.arrays import load_array
from quantloom_sim.gguf.model import Model, open_model

SAMPLE_MODEL = Path(__file__).with_name("weights.gguf")
SAMPLE_INPUTS = Path(__file__).with_name("inputs.npy")


def sample_model() -> Model:
    """Open the same 8 x 1536 weights in 25 block types, F16, BF16 and F32, named by their types."""
    return open_model(SAMPLE_MODEL)


def sample_inputs() -> NDArray[np.float32]:
    """Return four vectors that those weights met in their model, as 4 x 1536."""
    return load_array(SAMPLE_INPUTS).astype(np.float32)
