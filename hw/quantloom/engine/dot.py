"""The arithmetic of one input vector: a step of weights in, a rounded result for each row out."""

from amaranth import Cat, Module, Signal, Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from quantloom.engine.buffer import activations_layout
from quantloom.engine.config import HALF_BYTES, CoreConfig
from quantloom.engine.groups import GroupTerms, has_lane_multipliers, term_bounds
from quantloom.formats import GROUP
from quantloom.mac import BF16, FP16, RESULT, Accumulator, OperandShape, Rounder, SumShape
from quantloom.mac.logic import Struct, gated, valid_only
from quantloom.pipeline import Pipeline, delayed
from quantloom.unit import Component

_FLOAT_TYPES = {"F16": FP16, "BF16": BF16}
_FLOAT_LATENCY = 5


def step_layout(config: CoreConfig) -> data.StructLayout:
    """Return the weights of one cycle: decoded groups, or floats of which `used` marks the real."""
    return data.StructLayout(
        {
            "decoded": config.decoder.step_layout if config.decoder else 0,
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
    """

    i: stream.Interface
    x: Struct
    is_float: Signal
    takes_groups: Signal
    takes_floats: Signal
    drained: Signal
    o: stream.Interface

    def __init__(self, config: CoreConfig) -> None:
        self._config = config
        shapes = []
        if decoder := config.decoder:
            shapes += [bounds.shape for bounds in term_bounds(decoder)] * decoder.groups
        if config.float_formats:
            self._operand = OperandShape([_FLOAT_TYPES[f.name] for f in config.float_formats])
            shapes += [self._operand.product_shape] * config.float_lanes
        terms_a_row = config.buffer_bytes // (HALF_BYTES if config.float_formats else GROUP // 2)
        self._accumulator = Accumulator(shapes, SumShape.holding(shapes, terms_a_row))
        self._rounder = Rounder(self._accumulator.sum_shape)
        self._sum_latency = self._accumulator.latency + self._rounder.latency
        self.latency = (GroupTerms.LATENCY if decoder else _FLOAT_LATENCY) + self._sum_latency
        super().__init__(
            {
                "i": In(valid_only(step_layout(config))),
                "x": In(activations_layout(config)),
                "is_float": In(1),
                "takes_groups": In(1),
                "takes_floats": In(len(config.float_formats)),
                "drained": Out(1),
                "o": Out(valid_only(data.StructLayout({"result": RESULT, "ends_job": 1}))),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.accumulator = accumulator = self._accumulator
        m.submodules.rounder = rounder = self._rounder
        wiring.connect(m, accumulator.o, rounder.i)

        groups = self._groups(m)
        terms: list[Value] = [term for group in groups for term in group.terms]
        if self._config.float_formats:
            terms += self._float_terms(m, next((g for g in groups if g.lent), None))
        m.d.comb += [slot.eq(term) for slot, term in zip(accumulator.terms, terms, strict=True)]

        def with_terms(name: str, tag: Value | int) -> Value:
            tagged = self.i.valid & tag
            of_floats = delayed(m, f"float_{name}", tagged & self.is_float, _FLOAT_LATENCY)
            of_groups = delayed(m, f"group_{name}", tagged & ~self.is_float, GroupTerms.LATENCY)
            return of_floats | of_groups

        m.d.comb += [
            accumulator.i.valid.eq(with_terms("valid", 1)),
            accumulator.i.payload.last.eq(with_terms("ends_row", self.i.payload.ends_row)),
            self.drained.eq(with_terms("ends_job", self.i.payload.ends_job)),
            self.o.valid.eq(rounder.o.valid),
            self.o.payload.result.eq(rounder.o.payload),
            self.o.payload.ends_job.eq(delayed(m, "sum_ends_job", self.drained, self._sum_latency)),
        ]
        return m

    def _groups(self, m: Module) -> list[GroupTerms]:
        decoder = self._config.decoder
        if decoder is None:
            return []
        groups = []
        for number in range(decoder.groups):
            lends = number == 0 and has_lane_multipliers(decoder)
            group = GroupTerms(decoder, self._config.float_lanes if lends else 0)
            m.submodules[f"group{number}"] = group
            m.d.comb += [
                group.enable.eq(self.takes_groups),
                group.weights.eq(self.i.payload.decoded.group[number]),
                group.x.eq(Cat(self.x.q[GROUP * number + lane] for lane in range(GROUP))),
                group.dx.eq(self.x.scale),
                group.lend.eq(self.is_float),
            ]
            groups.append(group)
        return groups

    def _float_terms(self, m: Module, lender: GroupTerms | None) -> list[Value]:
        shape, step = self._operand, self.i.payload
        lanes = range(self._config.float_lanes)
        p = Pipeline(m, 0)

        p.stage("operands")
        selects = [[takes & step.used[lane] for takes in self.takes_floats] for lane in lanes]
        weights = [p.reg(f"weight{n}", shape.unpack(step.floats[n], selects[n])) for n in lanes]
        inputs = [p.reg(f"input{n}", shape.unpack(self.x.floats[n], selects[n])) for n in lanes]

        p.stage("pairs")
        pairs = [p.reg(f"pair{n}", shape.pair(weights[n], inputs[n])) for n in lanes]
        factors = [shape.factors(pair) for pair in pairs]

        p.stage("factors")
        if lender is None:
            factors = [(p.reg(f"a{n}", a), p.reg(f"b{n}", b)) for n, (a, b) in enumerate(factors)]

        p.stage("products")
        if lender is None:
            products = [p.reg(f"lane{n}", a * b) for n, (a, b) in enumerate(factors)]
        else:
            m.d.comb += [lender.lent_factors[n][i].eq(factors[n][i]) for n in lanes for i in (0, 1)]
            products = [lender.lent_products[n] for n in lanes]

        p.stage("terms")
        terms = [shape.term(p.carry(pairs[n]), products[n]) for n in lanes]
        return [p.reg(f"term{n}", gated(self.is_float, terms[n])) for n in lanes]
