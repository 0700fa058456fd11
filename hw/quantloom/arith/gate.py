"""Table-driven activations, of the form x * gate(x).

Taking the gate from the table, and not the whole function, keeps small results accurate. Both gates
have gate(x) = 1 - gate(-x), so the table holds only the negative half.
"""

import math
from collections.abc import Callable, Mapping
from itertools import pairwise

from amaranth import Cat, Module, Mux, Value
from amaranth.lib import memory
from amaranth.utils import exact_log2

from quantloom.arith.floats import FP32
from quantloom.arith.rounder import round_sum
from quantloom.arith.term import SumShape
from quantloom.lib.logic import gated, one_of, pack
from quantloom.lib.pipeline import Pipeline

_FALLING_GATES: dict[str, Callable[[float], float]] = {
    "gelu": lambda distance: math.erfc(distance / math.sqrt(2)) / 2,
    "silu": lambda distance: 1 / (1 + math.exp(distance)),
}

_REACH = 16
"""From this distance from zero on, both gates are 0 or 1 to within the table's last bit."""
_SEGMENT_BITS = 9
_OFFSET_BITS = 12
"""A distance is a segment of the table, and an offset along that segment's straight line."""
_GATE_BITS = 20
_GATE = SumShape(low=-_GATE_BITS, high=1)


def _segments(name: str) -> list[tuple[int, int]]:
    """Each segment's first value and its drop, in units of 2^-_GATE_BITS."""
    count = 1 << _SEGMENT_BITS
    gate = _FALLING_GATES[name]
    knots = [round(gate(knot * _REACH / count) * 2**_GATE_BITS) for knot in range(count + 1)]
    return [(start, start - end) for start, end in pairwise(knots)]


def look_up_gate(m: Module, p: Pipeline, x: Value, selects: Mapping[str, Value]) -> Value:
    """The gate of `x` as FP32, from the selected table; 1 if none is. `p` must carry the inputs."""
    p.stage("gate_exponent")
    negative, exponent, fraction = FP32.split(p.carry(x))
    furthest = FP32.bias + exact_log2(_REACH) - 1
    distance_bits = _SEGMENT_BITS + _OFFSET_BITS
    shift = p.reg("shift", (furthest - exponent)[: distance_bits.bit_length()])
    tiny = p.reg("tiny", exponent <= furthest - distance_bits)
    far = p.reg("far", exponent > furthest)
    significand = p.reg("significand", Cat(fraction, 1)[-distance_bits:])
    falling = p.reg("falling", negative & Cat(map(p.carry, selects.values())).any())

    p.stage("gate_distance")
    distance = p.reg("value", gated(~tiny, significand >> shift))

    p.stage("gate_read")
    entries = {}
    for name in selects:
        words = [start | drop << _GATE_BITS for start, drop in _segments(name)]
        table: memory.Memory[int, Value] = memory.Memory(
            shape=max(words).bit_length(), depth=len(words), init=words
        )
        m.submodules[f"{name}_table"] = table
        port = table.read_port()
        m.d.comb += port.addr.eq(distance[_OFFSET_BITS:])
        entries[name] = port.data

    p.stage("gate_entry")
    near = ~p.carry(far)
    entry = p.reg("value", one_of((p.carry(selects[n]) & near, entries[n]) for n in selects))
    offset = p.reg("offset", p.carry(distance)[:_OFFSET_BITS])

    p.stage("gate_slope")
    fall = p.reg("fall", (entry[_GATE_BITS:] * offset)[_OFFSET_BITS:])

    p.stage("gate_tail")
    tail = p.reg("value", (p.carry(entry)[:_GATE_BITS] - fall)[:_GATE_BITS])

    p.stage("gate_fixed")
    gate = Mux(p.carry(falling), tail, (1 << _GATE_BITS) - tail)
    fixed = p.reg("value", pack(_GATE.layout, value=gate, events=0))
    rounded: Value = round_sum(p, _GATE, fixed, "gate_").value
    return rounded
