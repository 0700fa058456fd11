"""The weights that a format's bytes should give, from the most independent source there is."""

import logging
from functools import cache
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from quantloom.errors import InputError
from quantloom.formats import BlockFormat, decode_split, is_shipped
from quantloom.formats.description import Reference, SplitWeights
from quantloom.formats.software import as_blocks
from quantloom_sim.golden.weights import split_weights

Source = Literal["golden", "reference", "description"]


def reference_source(format: BlockFormat) -> Source:
    """What results are checked against: the golden model, the format's `reference`, or itself."""
    if is_shipped(format):
        return "golden"
    return "description" if format.reference is None else "reference"


def reference_weights(format: BlockFormat, data: NDArray[np.uint8]) -> SplitWeights:
    """Bytes [..., n * bytes] as `(scaled, offset)`, like `golden.weights.split_weights`."""
    if reference_source(format) == "golden":
        return split_weights(format.name, data)
    if format.reference is None:
        _say_that_it_checks_itself(format.name)
        return decode_split(format, data)
    scaled, offset = _from_reference(format, format.reference, as_blocks(format, data))
    shape = (*data.shape[:-1], data.shape[-1] // format.bytes * format.weights)
    return scaled.reshape(shape), None if offset is None else offset.reshape(shape)


@cache
def _say_that_it_checks_itself(name: str) -> None:
    logging.getLogger(__name__).info(
        f"{name} has no `reference` decoder, so results are checked against its own description: "
        "that tests the RTL, and not the description."
    )


def _from_reference(
    format: BlockFormat, reference: Reference, blocks: NDArray[np.uint8]
) -> SplitWeights:
    try:
        with np.errstate(invalid="ignore"):
            result = reference(blocks.copy())
        scaled, offset = result if isinstance(result, tuple) else (result, None)
        terms = [np.array(term, np.float64) for term in (scaled, offset) if term is not None]
    except Exception as error:  # The reference may be anyone's code.
        raise InputError(f"{format.name}'s reference failed: {error}") from error
    shape = (len(blocks), format.weights)
    if scaled is None or any(term.shape != shape for term in terms):
        found = " and ".join(str(term.shape) for term in terms) or "None"
        raise InputError(f"{format.name}'s reference must return shape {shape}, not {found}")
    broken = ~np.isfinite(terms).all(axis=0)
    for term in terms:
        term[broken] = np.nan
    return terms[0], None if offset is None else terms[1]
