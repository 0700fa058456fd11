"""The arithmetic of one input vector: a step of weights in, an exact sum for each row out."""

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from itertools import zip_longest
from operator import or_
from typing import TypeVar

from amaranth import Cat, Module, Signal, Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from quantloom.arith.accumulator import Accumulator
from quantloom.arith.floats import BF16, FP16, OperandShape
from quantloom.arith.term import SumShape, TermShape
from quantloom.core.buffer import activations_layout
from quantloom.core.config import HALF_BYTES, CoreConfig
from quantloom.core.groups import GroupTerms
from quantloom.core.terms import INPUT_SCALE
from quantloom.formats.description import CODE_BITS
from quantloom.lib.asic import is_asic
from quantloom.lib.logic import Struct, gated, valid_only
from quantloom.lib.pipeline import Pipeline, delayed
from quantloom.lib.unit import Component

T = TypeVar("T")

_FLOAT_TYPES = {"F16": FP16, "BF16": BF16}
_FLOAT_LATENCY = 6
"""With the stage in which the two front ends' terms meet."""


def step_layout(config: CoreConfig) -> data.StructLayout:
    """Return the weights of one cycle: decoded groups, or floats of which `used` marks the real."""
    return data.StructLayout(
        {
            "decoded": config.steps.schedule.layout if config.steps else 0,
            "floats": data.ArrayLayout(8 * HALF_BYTES, config.float_lanes),
            "used": config.float_lanes,
            "ends_row": 1,
            "ends_job": 1,
        }
    )


class DotProduct(Component):
    """A pipeline of at most `latency` cycles with two front ends, for groups and for floats.

    `x` goes with each step, and `is_float` picks the front end. `takes_groups`, or the bit of
    `takes_floats` for the float type, lets its terms count; without, results are zero. All three
    must stay steady until `drained` says that the job's last step has reached the accumulator.
    So must `format`, which with `is_early` is for a `FormatUse`. `o` keeps each sum until the next.
    The port `ends_row` says of each row what `drained` says of the job.
    """

    i: stream.Interface
    x: Struct
    is_float: Signal
    format: Signal
    is_early: Signal
    takes_groups: Signal
    takes_floats: Signal
    ends_row: Signal
    drained: Signal
    o: stream.Interface

    def __init__(self, config: CoreConfig) -> None:
        self._config = config
        self._bias = INPUT_SCALE.bias
        of_floats = []
        if config.float_formats:
            self._operand = OperandShape([_FLOAT_TYPES[f.name] for f in config.float_formats])
            of_floats = [self._operand.product_shape] * config.float_lanes
            self._bias = self._operand.product_shape.bias
        self._groups = config.steps and GroupTerms(config, config.steps, self._bias)
        of_groups = self._groups.shapes if self._groups else []
        self._group_latency = self._groups.latency + 1 if self._groups else 0
        # One front end is always idle, so the two share the accumulator's shifters and adders.
        shapes = [_covering(sharers) for sharers in _paired(of_groups, of_floats)]
        most_steps = config.buffer_bytes // config.step_widths[0]
        terms_a_row = (
            config.buffer_bytes // HALF_BYTES if of_floats else most_steps * len(of_groups)
        )
        sum_shape = SumShape.holding(shapes, terms_a_row)
        self._accumulator = Accumulator(shapes, sum_shape, in_halves=True)
        self.sum_shape = sum_shape
        self.sum_latency = self._accumulator.latency
        """From the port `ends_row` to that row's sum."""
        self.latency = max(self._group_latency, _FLOAT_LATENCY) + self.sum_latency
        super().__init__(
            {
                "i": In(valid_only(step_layout(config))),
                "x": In(activations_layout(config)),
                "is_float": In(1),
                "format": In(CODE_BITS),
                "is_early": In(1),
                "takes_groups": In(1),
                "takes_floats": In(len(config.float_formats)),
                "ends_row": Out(1),
                "drained": Out(1),
                "o": Out(valid_only(sum_shape.layout)),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.accumulator = accumulator = self._accumulator
        wiring.connect(m, accumulator.o, wiring.flipped(self.o))

        groups = self._groups
        if groups:
            m.submodules.groups = groups
            m.d.comb += [
                groups.enable.eq(self.takes_groups),
                groups.valid.eq(self.i.valid),
                groups.format.eq(self.format),
                groups.is_early.eq(self.is_early),
                groups.weights.eq(self.i.payload.decoded),
                groups.x.eq(self.x),
                groups.lend.eq(self.is_float),
            ]
        group_terms, float_terms = groups.terms if groups else [], []
        if self._config.float_formats:
            lender = groups if groups and groups.lent and not is_asic(platform) else None
            float_terms = self._float_terms(m, lender)

        def with_terms(name: str, tag: Value | int, lead: int = 0) -> Value:
            """A tag of a step, `lead` cycles before its terms reach the accumulator."""
            tagged, is_float = self.i.valid & tag, self.is_float
            latencies = _FLOAT_LATENCY - lead, max(0, self._group_latency - lead)
            of_floats = delayed(m, f"float_{name}", tagged & is_float, latencies[0])
            of_groups = delayed(m, f"group_{name}", tagged & ~is_float, latencies[1])
            return of_floats | of_groups

        by_floats = [self.is_early | self.is_float] * len(float_terms)
        users = _paired(list(groups.used) if groups else [], by_floats)
        m.d.comb += accumulator.needed.eq(Cat(reduce(or_, each) for each in users))
        p = Pipeline(m, with_terms("coming", 1, lead=1))
        p.stage("shared")
        for lane, sharers in enumerate(_paired(group_terms, float_terms)):
            shape = accumulator.shapes[lane]
            fields = ([term[name] for name in shape.layout.members] for term in sharers)
            widened = [Value.cast(shape.term(*each)) for each in fields]
            with p.needed_if(accumulator.needed[lane]):
                m.d.comb += accumulator.terms[lane].eq(p.reg(f"term{lane}", reduce(or_, widened)))

        m.d.comb += [
            accumulator.i.valid.eq(with_terms("valid", 1)),
            self.ends_row.eq(with_terms("ends_row", self.i.payload.ends_row)),
            accumulator.i.payload.last.eq(self.ends_row),
            self.drained.eq(with_terms("ends_job", self.i.payload.ends_job)),
        ]
        return m

    def _float_terms(self, m: Module, lender: GroupTerms | None) -> list[Struct]:
        """The terms of a step of floats, a cycle short of `_FLOAT_LATENCY`; else zero."""
        shape, step = self._operand, self.i.payload
        lanes = range(self._config.float_lanes)
        p = Pipeline(m, self.i.valid & self.is_float)

        p.stage("operands")
        selects = [[takes & step.used[lane] for takes in self.takes_floats] for lane in lanes]
        weights = [p.reg(f"weight{n}", shape.unpack(step.floats[n], selects[n])) for n in lanes]
        inputs = [p.reg(f"input{n}", shape.unpack(self.x.floats[n], selects[n])) for n in lanes]

        p.stage("pairs")
        pairs = [p.reg(f"pair{n}", shape.pair(weights[n], inputs[n])) for n in lanes]
        factors = [shape.factors(pair) for pair in pairs]

        p.stage("factors")
        if lender is None:
            held = [(p.reg(f"a{n}", a), p.reg(f"b{n}", b)) for n, (a, b) in enumerate(factors)]
            products = p.multiply(held)
        else:
            p.stage("multiplied")
            p.stage("products")
            m.d.comb += [lender.lent_factors[n][i].eq(factors[n][i]) for n in lanes for i in (0, 1)]
            products = [lender.lent_products[n] for n in lanes]

        p.stage("terms")
        terms = [shape.term(p.carry(pairs[n]), products[n]) for n in lanes]
        return [data.View(term.shape(), gated(self.is_float, term)) for term in terms]


def _paired(first: Sequence[T], second: Sequence[T]) -> list[list[T]]:
    return [[each for each in pair if each is not None] for pair in zip_longest(first, second)]


def _covering(shapes: Sequence[TermShape]) -> TermShape:
    """The shape that holds a term of any of these, which have one bias and are prescaled."""
    return replace(
        shapes[0],
        bits=max(shape.bits for shape in shapes),
        low=min(shape.low for shape in shapes),
        high=max(shape.high for shape in shapes),
    )
