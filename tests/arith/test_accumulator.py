"""The accumulator and the rounder, on term shapes that the array does not use."""

import numpy as np
import pytest
from amaranth import Module
from amaranth.sim import Simulator

from quantloom.arith.accumulator import Accumulator
from quantloom.arith.rounder import Rounder
from quantloom.arith.term import TermShape
from quantloom_sim.golden.exact import sum_terms

SHAPES = {
    "wide and leaving the window": [TermShape(48, -160, 130), TermShape(40, -48, 10)],
    "odd count, biased": [TermShape(5, -60, 60, bias=63), TermShape(1, 0, 3), TermShape(17, -9, 9)],
    "narrow": [TermShape(3, -2, 2)],
}


def random_term(rng, shape):
    exponent = int(rng.integers(shape.low, shape.high + 1))
    if rng.random() < 0.8:
        exponent = int(rng.integers(max(shape.low, -70), min(shape.high, 57 - shape.bits) + 1))
    magnitude = int(rng.integers(1 << shape.bits)) >> int(rng.integers(shape.bits))
    magnitude = (magnitude << int(rng.integers(shape.bits))) % (1 << shape.bits)
    negative, nan, infinite = (bool(bit) for bit in rng.random(3) < [0.5, 0.01, 0.02])
    size = np.nan if nan else np.inf if infinite else magnitude * 2.0**exponent
    fields = {"negative": negative, "magnitude": magnitude, "exponent": exponent + shape.bias}
    return {**fields, "nan": nan, "infinite": infinite}, -size if negative else size


@pytest.mark.parametrize("in_halves", [False, True])
@pytest.mark.parametrize("name", SHAPES)
def test_sums_follow_the_contract_after_the_stated_latency(name, in_halves):
    shapes, rng = SHAPES[name], np.random.default_rng(1)
    m = Module()
    m.submodules.accumulator = accumulator = Accumulator(shapes, in_halves=in_halves)
    m.submodules.rounder = rounder = Rounder(accumulator.sum_shape)
    m.d.comb += [
        rounder.i.valid.eq(accumulator.o.valid),
        rounder.i.payload.eq(accumulator.o.payload),
    ]
    latency = accumulator.latency + rounder.latency
    expected, got = [], []

    async def bench(ctx):
        pending = []
        for cycle in range(600 + latency):
            valid, last = cycle < 600 and rng.random() < 0.9, rng.random() < 0.6
            terms = [random_term(rng, shape) for shape in shapes]
            payload = {f"term{index}": fields for index, (fields, _) in enumerate(terms)}
            ctx.set(accumulator.i.payload, {**payload, "last": last})
            ctx.set(accumulator.i.valid, valid)
            pending += [value for _, value in terms if valid]
            if valid and last:
                value, flags = sum_terms(pending)
                expected.append((cycle + latency, int(value.view(np.uint32)), int(flags)))
                pending = []
            if ctx.get(rounder.o.valid):
                result = ctx.get(rounder.o.payload)
                got.append((cycle, result.value, result.flags))
            await ctx.tick()

    simulator = Simulator(m)
    simulator.add_clock(1e-8)
    simulator.add_testbench(bench)
    simulator.run()
    assert len(expected) > 250
    assert got == expected
