"""From a step of block weights and its inputs to its terms."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import reduce
from operator import add
from typing import NamedTuple

from amaranth import Cat, Module, Mux, Shape, Signal, Value
from amaranth.lib import data
from amaranth.lib.wiring import In, Out
from amaranth.utils import ceil_log2, exact_log2

from quantloom.arith.digits import dot_by_digits, dot_in_cells
from quantloom.arith.tree import adder_tree
from quantloom.core.buffer import activations_layout
from quantloom.core.config import CoreConfig
from quantloom.core.scaling import Bounds, Scaler, largest_part
from quantloom.core.steps import BlockSteps, factor_name
from quantloom.core.terms import Part
from quantloom.formats import GROUP, BlockFormat
from quantloom.formats.description import CODE_BITS
from quantloom.lib.asic import is_asic
from quantloom.lib.enables import FormatUse
from quantloom.lib.logic import Struct, gated, one_of, resize
from quantloom.lib.pipeline import Pipeline
from quantloom.lib.unit import Component

FLOAT_FACTOR_BITS = 15
"""Holds a float's significand with its share of the fine shift."""
_DOT_STAGES = 1 + 2 + exact_log2(GROUP)
"""The factors, the products, a copy of them, and their tree."""

_Rows = dict[tuple[int, int], tuple[dict[Part, int], set[BlockFormat]]]
"""What a term adds up, by place value and by side: exclusive parts with their largest values, and
the formats that ever take one."""


class _Row(NamedTuple):
    place: int
    largest: int
    value: Value
    users: frozenset[BlockFormat]


class GroupTerms(Component):
    """`latency` cycles after `weights` and `x`, `terms` add up to their dot product.

    The terms' exponents have that `bias`, and they are zero unless `enable`. The first
    `lane_multipliers` lanes have one, and the others only add. While `lend`, the first `lent`
    multiply `lent_factors`, and give `lent_products` three cycles later. An ASIC has no DSPs to
    share, so there all lanes add and none is lent.

    `valid` marks the steps. `format` and `is_early` are for a `FormatUse`, by which `used` says
    for each term whether it can still change in this job.
    """

    enable: Signal
    valid: Signal
    format: Signal
    is_early: Signal
    used: Signal
    weights: Struct
    x: Struct
    lend: Signal
    lent_factors: Struct
    lent_products: Struct

    def __init__(self, config: CoreConfig, steps: BlockSteps, bias: int) -> None:
        self._steps, self._multipliers = steps, config.lane_multipliers
        self._shares_weights = config.vectors > 2
        self.lent = lent = min(self._multipliers, config.float_lanes)
        self._rows = [_rows(steps, term) for term in range(len(steps.terms))]
        mixes = any(len(parts) > 1 for parts in steps.parts)
        self._sum_stages = _DOT_STAGES + mixes * (1 + ceil_log2(max(map(len, self._rows))))
        self._scalers = [Scaler(Bounds.of(t, bias), self._sum_stages - 1) for t in steps.terms]
        self.shapes = [scaler.shape for scaler in self._scalers]
        self.latency = self._sum_stages + Scaler.LATENCY
        layouts = {f"term{n}": shape.layout for n, shape in enumerate(self.shapes)}
        super().__init__(
            {
                "enable": In(1),
                "valid": In(1),
                "format": In(CODE_BITS),
                "is_early": In(1),
                "used": Out(len(steps.terms)),
                "weights": In(steps.schedule.layout),
                "x": In(activations_layout(config)),
                "lend": In(1),
                "lent_factors": In(data.ArrayLayout(data.ArrayLayout(FLOAT_FACTOR_BITS, 2), lent)),
                "lent_products": Out(data.ArrayLayout(2 * FLOAT_FACTOR_BITS, lent)),
                **{name: Out(layout) for name, layout in layouts.items()},
            }
        )
        self.terms: list[Struct] = [getattr(self, name) for name in layouts]

    def elaborate(self, platform: object) -> Module:
        m = Module()
        weights, scales = self.weights, self.x.scale
        codes = {format: format.code for format in self._steps.widths}
        self._use = FormatUse(self.format, codes, self.is_early)
        used = sorted({part for parts in self._steps.parts for part in parts})
        parts = {part: self._part(m, part, is_asic(platform)) for part in used}
        for n, (scaler, term) in enumerate(zip(self._scalers, self.terms, strict=True)):
            m.submodules[f"scaler{n}"] = scaler
            users = [format for format, _ in self._steps.terms[n]]
            needed, enable = self._needed(users), Value.cast(self.enable)
            if is_asic(platform) and n:
                # A scale of zero would leave the term's sign changing, so it could not stand still.
                enable &= self._use.is_one_of(users)
            p, scale = Pipeline(m, self.valid, needed), weights[f"scale{n}"]
            p.stage(f"factors{n}")
            factors = {
                "negative": scale.negative,
                "significand": scale.significand,
                "exponent": scale.exponent + weights[f"k{n}"],
                "finite": scale.finite,
                "integer": weights[f"integer{n}"],
                "dx": Mux(weights[f"far{n}"], scales[-1], scales[0]) if n else scales[0],
            }
            m.d.comb += [
                *(getattr(scaler, name).eq(p.reg(name, value)) for name, value in factors.items()),
                scaler.dot.eq(self._sum(m, n, parts, needed)),
                scaler.valid.eq(p.valid),
                scaler.needed.eq(needed),
                self.used[n].eq(needed),
                scaler.enable.eq(enable),
                term.eq(scaler.term),
            ]
        return m

    def _needed(self, formats: Iterable[BlockFormat]) -> Value:
        return self._use.by(formats) & (self.enable | self.is_early)

    def _part(self, m: Module, part: Part, for_asic: bool) -> Value:
        """One slot's sum, `_DOT_STAGES` after its inputs."""
        terms = (each for of_scaler in self._steps.terms for each in of_scaler)
        needed = self._needed(format for format, term in terms if part in dict(term.parts))
        p = Pipeline(m, self.valid, needed)
        name, first = f"{part.kind}{part.slot}", GROUP * part.slot
        x = [self.x.q[first + lane] for lane in range(GROUP)]
        if part.kind == "inputs":
            return p.delay(adder_tree(p, x, name), _DOT_STAGES, name)

        slot, q = self._steps.slots[part.slot], self.weights[f"q{part.slot}"]
        if for_asic:
            total = dot_in_cells(p, list(zip(q, x, strict=True)), slot.q, slot.zero, name)
            return p.delay(total, _DOT_STAGES, name)

        multipliers = min(max(self._multipliers - first, 0), GROUP)
        sums = []
        if multipliers:
            p.stage(f"{name}_factors")
            factors = []
            for lane in range(multipliers):
                a, b = q[lane] - slot.zero if slot.zero else q[lane], x[lane]
                if self._shares_weights:
                    # Or synthesis would leave one register for all vectors' DSPs, far from most.
                    a = gated(self.enable, a)
                if first + lane < self.lent:
                    lent_a, lent_b = self.lent_factors[lane]
                    a, b = Mux(self.lend, lent_a, a), Mux(self.lend, lent_b, b)
                factors.append((p.reg(f"q{lane}", a), p.reg(f"x{lane}", b)))
            products = p.multiply(factors)
            if not first:
                m.d.comb += [self.lent_products[n].eq(products[n]) for n in range(self.lent)]
            bits = len(q[0]) + bool(slot.zero) + len(x[0])
            total = adder_tree(p, [product[:bits].as_signed() for product in products], name)
            if multipliers == GROUP:
                return total
            sums.append(p.delay(total, _DOT_STAGES - 1, f"{name}_waiting"))
        others = [(q[lane], x[lane]) for lane in range(multipliers, GROUP)]
        sums += dot_by_digits(m, others, slot.q, slot.zero, _DOT_STAGES - 1)
        p.stage(name)
        return p.reg("value", reduce(add, sums), _holding(largest_part(slot.q, part)))

    def _sum(self, m: Module, term: int, parts: Mapping[Part, Value], needed: Value) -> Value:
        """That term's parts times their factors, `_sum_stages` after the inputs."""
        own, name = self._steps.parts[term], f"term{term}"
        p = Pipeline(m, self.valid, needed)
        factors = {part: Value.cast(self.weights[factor_name(term, part)]) for part in own}
        while p.latency < _DOT_STAGES:
            p.stage(f"{name}_waiting{p.latency}")
        if len(own) == 1:  # A format without this term has a scale of zero for it.
            return p.delay(parts[own[0]], self._sum_stages, name)

        # Each bit of a factor is the reset pin of a row of registers.
        p.stage(f"{name}_rows")
        rows = []
        for (place, side), (choices, users) in self._rows[term].items():
            gates = [(p.carry(factors[part])[place], parts[part]) for part in choices]
            largest = max(choices.values())
            with p.needed_if(self._use.by(users)):
                value = p.reg(f"{place}_{side}", one_of(gates), _holding(largest))
            rows.append(_Row(place, largest, value, frozenset(users)))
        while len(rows) > 1:
            p.stage(f"{name}_sum{p.latency - _DOT_STAGES}")
            rows = [self._add_rows(p, str(n), rows[n : n + 2]) for n in range(0, len(rows), 2)]
        return p.delay(rows[0].value.shift_left(rows[0].place), self._sum_stages, name)

    def _add_rows(self, p: Pipeline, name: str, rows: Sequence[_Row]) -> _Row:
        """Add one or two."""
        (place, largest, total, users), *others = rows
        for other in others:
            shift = other.place - place
            largest += other.largest << shift
            total = Cat(resize(total, shift), total.shift_right(shift) + other.value)
            users |= other.users
        with p.needed_if(self._use.by(users)):
            return _Row(place, largest, p.reg(name, total.as_signed(), _holding(largest)), users)


def _rows(steps: BlockSteps, term: int) -> _Rows:
    rows: _Rows = defaultdict(lambda: ({}, set()))
    for format, spec in steps.terms[term]:
        for part, factor in spec.parts:
            for place in range(factor.bounds()[-1].bit_length()):
                row, users = rows[place, part.slot % 2]
                users.add(format)
                row[part] = max(row.get(part, 0), largest_part(format.ranges.q, part))
    return dict(sorted(rows.items()))


def _holding(largest: int) -> Shape:
    return Shape.cast(range(-largest, largest + 1))
