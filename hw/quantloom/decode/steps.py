"""A step is one cycle's share of a block. All that a decoder does is planned step by step."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, cached_property

from quantloom.decode.config import DecoderConfig
from quantloom.formats import BlockFormat
from quantloom.formats.description import Group
from quantloom.formats.expressions import Bit
from quantloom.formats.formulas import Formula, LaneFormula, formula_of

_formula_of = cache(formula_of)


@dataclass(frozen=True, eq=False)
class Step:
    """Some groups of one format. `row` is the step's place in the step table."""

    format: BlockFormat
    row: int
    groups: tuple[Group, ...]

    @cached_property
    def lanes(self) -> tuple[LaneFormula, ...]:
        """How each lane makes its `q`."""
        return tuple(lane for group in self.groups for lane in group.lanes)

    @cached_property
    def scales(self) -> tuple[dict[str, Formula], ...]:
        """How each group makes `sc`, `m`, `d` and `dmin`."""
        return tuple(
            {
                "sc": _formula_of((group.sc,)),
                "m": _formula_of((group.m,)),
                "d": _formula_of(group.d.parts),
                "dmin": _formula_of(group.dmin.parts),
            }
            for group in self.groups
        )

    def reads(self) -> Iterator[tuple[tuple[str, int, int], Bit]]:
        """Every bit of the block that the step needs, after a name for the wire that takes it."""
        for number, lane in enumerate(self.lanes):
            for place, bit in enumerate(lane.inputs, lane.level_bits):
                yield ("code", number, place), bit
            for place, bit in enumerate(() if lane.entry is None else lane.entry.index.bits):
                yield ("index", number, place), bit
        for number, formulas in enumerate(self.scales):
            for name, formula in formulas.items():
                for place, bit in enumerate(formula.inputs):
                    yield (name, number, place), bit


def step_bits(config: DecoderConfig) -> int:
    """The width of a step's number within its block."""
    return (max(format.weights for format in config.formats) // config.lanes - 1).bit_length()


def steps_of(config: DecoderConfig) -> list[Step]:
    """The steps of all formats. A row is the format's place in the list, then the step's."""
    return [
        Step(format, slot << step_bits(config) | number, format.groups[first:][: config.groups])
        for slot, format in enumerate(config.formats)
        for number, first in enumerate(range(0, len(format.groups), config.groups))
    ]
