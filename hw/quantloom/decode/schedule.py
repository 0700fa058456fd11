"""What a decoder gives in each step of each format, and the payload that carries it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import NamedTuple, TypeAlias

import numpy as np
from amaranth import Shape, unsigned
from amaranth.hdl import ShapeLike
from amaranth.lib import data

from quantloom.decode.config import DecoderConfig, signed_shape
from quantloom.decode.functions import truths
from quantloom.decode.steps import Step, steps_of, turns
from quantloom.formats import GROUP, BlockFormat
from quantloom.formats.description import Group
from quantloom.formats.expressions import Bits, Constant, Number, hull
from quantloom.formats.formulas import LaneFormula, formula_of, levels, tabulate
from quantloom.formats.scales import Scale

SCALE_PARTS = ("significand", "exponent", "negative", "finite")

Numbers: TypeAlias = Mapping[str, Number | Scale]

_formula_of = cache(formula_of)


class Slot(NamedTuple):
    """Sixteen lanes for these values of `q`. They give `q + zero`, signed if `zero` is 0."""

    q: range
    zero: int = 0

    @property
    def shape(self) -> Shape:
        if not self.zero:
            return signed_shape(self.q)
        return unsigned((self.q[-1] + self.zero).bit_length())


@dataclass(frozen=True, eq=False)
class Schedule:
    """A decoder whose steps give `widths[format]` weights, in `slots`, and their `numbers`.

    The first `config.lanes` lanes can give any `q`. `numbers` takes a format and a step's groups,
    and always gives the same names.
    """

    config: DecoderConfig
    widths: Mapping[BlockFormat, int]
    slots: Sequence[Slot]
    numbers: Callable[[BlockFormat, Sequence[Group]], Numbers]

    @classmethod
    def uniform(cls, config: DecoderConfig) -> "Schedule":
        """Return that of the decoder alone: `lanes` weights a step, with each group's scales."""

        def numbers(format: BlockFormat, groups: Sequence[Group]) -> Numbers:
            names = ("sc", "m", "d", "dmin")
            own = {f"{name}{n}": getattr(g, name) for n, g in enumerate(groups) for name in names}
            return {**own, "k": Constant(format.k)}

        widths = dict.fromkeys(config.formats, config.lanes)
        return cls(config, widths, [Slot(config.ranges.q)] * config.groups, numbers)

    def step_count(self, format: BlockFormat) -> int:
        """Return the steps of one block."""
        return len(turns(format, self.widths[format], self.config.lanes))

    @property
    def step_bits(self) -> int:
        """The width of a step's number within its block."""
        return (max(map(self.step_count, self.config.formats)) - 1).bit_length()

    @cached_property
    def steps(self) -> list[Step]:
        """The steps of all formats. A row is the format's place in the list, then the step's."""
        steps, step_bits = [], self.step_bits
        for place, format in enumerate(self.config.formats):
            width, groups = self.widths[format], format.groups
            plan = turns(format, width, self.config.lanes)
            formulas = {
                group: [_biased(lane, self.slots[slot]) for lane in groups[group].lanes]
                for turn in plan
                for slot, group in enumerate(turn.gives)
            }
            own = steps_of(format, place << step_bits, plan, formulas, width > self.config.lanes)
            for step, turn in zip(own, plan, strict=True):
                given = self.numbers(format, [groups[n] for n in turn.gives]) if turn.gives else {}
                step.numbers = {name: _formula_of(_parts(each)) for name, each in given.items()}
            steps += own
        return steps

    @cached_property
    def layout(self) -> data.StructLayout:
        """`q0` and so on for the slots, the numbers, and whether the step is its job's `last`."""
        fields: dict[str, ShapeLike] = {
            f"q{n}": data.ArrayLayout(slot.shape, GROUP) for n, slot in enumerate(self.slots)
        }
        giving = [step.numbers for step in self.steps if step.lanes]
        for name in giving[0]:
            functions = zip(*{numbers[name].functions for numbers in giving}, strict=True)
            shapes = [_shape(hull(*(each.bounds() for each in part))) for part in functions]
            is_scale = len(shapes) == len(SCALE_PARTS)
            parts = dict(zip(SCALE_PARTS, shapes, strict=False))
            fields[name] = data.StructLayout(parts) if is_scale else shapes[0]
        return data.StructLayout({**fields, "last": 1})


def _parts(number: Number | Scale) -> tuple[Number, ...]:
    return number.parts if isinstance(number, Scale) else (number,)


def _shape(values: range) -> Shape:
    return signed_shape(values) if values[0] < 0 else unsigned(max(1, values[-1].bit_length()))


@cache
def _biased(lane: LaneFormula, slot: Slot) -> LaneFormula:
    """Add the slot's zero. Where that leaves only wiring, all formats get the one same function."""
    if not slot.zero:
        return lane
    width = slot.shape.width
    identity = Bits(tuple((place,) for place in range(width)))
    values = tabulate(lane.function, lane.code_bits) + slot.zero
    if lane.entry is None:
        bits = truths(values, width)
        if all(bit is None or (len(bit.inputs), bit.table) == (1, 0b10) for bit in bits):
            inputs = tuple(lane.inputs[bit.inputs[0]] if bit else () for bit in bits)
            return LaneFormula(identity, None, inputs)
    elif lane.code_bits == lane.level_bits == width:
        used = np.arange(len(levels(lane.entry.table)))
        if (values[used] == used).all():
            return replace(lane, function=identity)
    return replace(lane, function=lane.function + slot.zero)
