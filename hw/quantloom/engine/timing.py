"""How long a matrix product takes: at best, and on the engine."""

from quantloom.core.config import HALF_BYTES, INPUT_BLOCK, MAX_ROWS, CoreConfig
from quantloom.formats import FloatFormat, Format

DEFAULT_LATENCY = 30
"""Cycles from a request to memory to its answer."""

_PLANNING = 27
"""Of the first job only; later ones are planned while another runs."""
_FILL_AND_DRAIN = {True: 41, False: 64}
"""Of each job's pipelines, for float types and for block types. Measured in simulation."""


def roofline_cycles(
    config: CoreConfig, format: Format, rows: int, columns: int, vectors: int = 1
) -> int:
    """Return the cycles of the lanes or of the bus, whichever are more, over all passes."""
    blocks = rows * columns // format.weights
    lanes = 0 if isinstance(format, FloatFormat) else blocks * config.block_cycles(format)
    one_pass = max(lanes, -(-blocks * format.bytes // config.bus_bytes))
    return one_pass * -(-vectors // config.vectors)


def predict_cycles(
    config: CoreConfig,
    format: Format,
    rows: int,
    columns: int,
    vectors: int = 1,
    latency: int = DEFAULT_LATENCY,
) -> int:
    """Estimate the engine's cycles from start to interrupt, for a latency that it can hide."""
    is_float = isinstance(format, FloatFormat)
    passes, tiles = -(-vectors // config.vectors), -(-rows // MAX_ROWS)
    if is_float:
        load = -(-columns * HALF_BYTES // config.bus_bytes)
        multiply = passes * rows * load
    else:
        load = -(-columns // INPUT_BLOCK * (INPUT_BLOCK + HALF_BYTES) // config.bus_bytes)
        multiply = roofline_cycles(config, format, rows, columns, vectors)
    # A job waits for memory twice: for its first read, and for the answer to its last write.
    waits = passes * (2 * latency + _FILL_AND_DRAIN[is_float])
    return _PLANNING + multiply + tiles * (vectors * load + waits)
