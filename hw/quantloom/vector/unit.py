"""The vector unit: one operation at a time, on one element a cycle."""

from typing import Any

from amaranth import Cat, Module, Mux, Signal, Value
from amaranth.lib import data, memory, stream, wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import ceil_log2, exact_log2

from quantloom.arith.floats import FP32
from quantloom.core.config import INPUT_BLOCK
from quantloom.lib.enables import only_when
from quantloom.lib.logic import Struct, gated, pack, select, valid_only
from quantloom.lib.pipeline import Pipeline
from quantloom.lib.ram_fifo import NO_COLLISION_LOGIC
from quantloom.lib.unit import Unit
from quantloom.vector.arithmetic import add, flushed, is_special, multiply
from quantloom.vector.functions import evaluate
from quantloom.vector.operation import (
    COUNT_BITS,
    MODE,
    OPERATION,
    OVERLAP_CYCLES,
    SCRATCH_BITS,
    SCRATCH_WORDS,
    Function,
    Reduction,
    Source,
    Store,
)
from quantloom.vector.quantizer import PIECE, Quantizer
from quantloom.vector.reducer import INDEX, INDEX_BITS, Reducer

PIECES_UNDER_WAY = 96
"""More than can still leave the unit after `has_room` falls."""
NUMBER = data.StructLayout({"value": FP32.bits})
_ORDERS = data.StructLayout({"to": SCRATCH_BITS, "keep": 1, "overlaps": 1, "last": 1})


class VectorUnit(Unit):
    """From `start` to `done`, runs `operation` on `count` elements, of which there must be one.

    `operation` and `mode` must be steady from the cycle before `start` to the one after `done`,
    and the scalars `a`, `b` and `c` from the cycle after `start`. An operation with OVERLAP is done
    once its last element has started, and any other once its last result has left.

    `reduced` starts as `first`. ARGMAX keeps an `index` for each of `vectors`, that of the chosen
    `vector`. `invalid` stays high once a number was not finite, or too large for its sum or type.
    """

    name = "vector"

    start: Signal
    operation: Struct
    count: Signal
    mode: Struct
    vector: Signal
    first_index: stream.Interface
    a: Signal
    b: Signal
    c: Signal
    first: Signal
    core: stream.Interface
    loaded: stream.Interface
    has_room: Signal
    stored: stream.Interface
    done: Signal
    reduced: Signal
    index: Signal
    invalid: Signal

    def __init__(self, vectors: int = 1) -> None:
        self._vectors = vectors
        super().__init__(
            {
                "start": In(1),
                "operation": In(OPERATION),
                "count": In(COUNT_BITS),
                "mode": In(MODE),
                "vector": In(ceil_log2(vectors)),
                "first_index": In(valid_only(INDEX)),
                **{name: In(FP32.bits) for name in ("a", "b", "c", "first")},
                "core": In(stream.Signature(NUMBER)),
                "loaded": In(stream.Signature(NUMBER)),
                "has_room": In(1),
                "stored": Out(valid_only(PIECE)),
                "done": Out(1),
                "reduced": Out(FP32.bits),
                "index": Out(INDEX_BITS * vectors),
                "invalid": Out(1),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        op = self.operation
        m.submodules.reducer = reducer = Reducer(self._vectors)
        m.submodules.quantizer = quantizer = Quantizer()
        scratch: Any = memory.Memory(
            shape=FP32.bits, depth=SCRATCH_WORDS, init=[], attrs=NO_COLLISION_LOGIC
        )
        m.submodules.scratch = scratch
        write = scratch.write_port()

        issued, is_filler, last = self._issue(m)
        p = Pipeline(m, issued)
        p.stage("read")
        is_filler = p.reg("is_filler", is_filler)
        # The next operation may begin before this one's results come, so they carry their orders.
        overlaps = Signal(reset_less=True)
        m.d.sync += overlaps.eq(op.reduction == Reduction.OVERLAP)
        to = self._count_from(m, "to", op.to, issued)
        orders = p.reg("orders", pack(_ORDERS, to=to, keep=op.keep, overlaps=overlaps, last=last))
        is_plain = p.reg("is_plain", op.function == Function.NONE)
        rectify = p.reg("rectify", self.mode.rectify)

        from_core = p.reg("core", self.core.payload.value)
        loaded = p.reg("loaded", self.loaded.payload.value)
        second = Mux(op.b.source == Source.SCRATCH, op.b.at, op.c.at)
        ports = [
            self._read(m, scratch, "first", op.a.at, op.swap, issued),
            self._read(m, scratch, "second", second, 0, issued),
        ]

        p.stage("held")
        first, second = (p.reg(f"scratch{n}", port) for n, port in enumerate(ports))
        held_core, held_loaded = p.reg("core", from_core), p.reg("loaded", loaded)
        only_when(m, self._takes(Source.SCRATCH, "a"), ports[0], first)
        only_when(m, self._takes(Source.SCRATCH, "bc"), ports[1], second)
        only_when(m, self._takes(Source.CORE, "a"), from_core, held_core)
        only_when(m, self._takes(Source.MEMORY, "abc"), loaded, held_loaded)

        p.stage("operands")
        choices = {
            "a": [self.a, first, held_loaded, held_core],
            "b": [self.b, second, held_loaded],
            "c": [self.c, second, held_loaded],
        }
        a, b, c = (
            p.reg(name, gated(~p.carry(is_filler), select(op[name].source.as_value(), options)))
            for name, options in choices.items()
        )
        subtract = p.reg("subtract", op.subtract)
        faults = [p.valid & (is_special(a) | is_special(b) | is_special(c))]

        product, too_large = multiply(p, a, b, platform)
        addend = p.carry(c)
        addend = p.reg("addend", flushed(Cat(addend[:-1], addend[-1] ^ p.carry(subtract))))
        faults.append(p.valid & (too_large | is_special(product)))
        total, too_large = add(p, product, addend, rectify)
        faults.append(p.valid & (too_large | is_special(total)))
        orders, is_plain = p.reg("orders", p.carry(orders)), p.reg("is_plain", p.carry(is_plain))
        plain, has_plain = Cat(total, orders), p.valid & is_plain
        assert p.latency + 2 == OVERLAP_CYCLES

        p.valid &= ~is_plain
        curved = Cat(evaluate(m, p, op.function, total), p.reg("orders", p.carry(orders)))

        result, has_result = Signal(FP32.bits, reset_less=True), Signal()
        orders = data.View(_ORDERS, Signal(_ORDERS.size, name="orders", reset_less=True))
        m.d.sync += [
            Cat(result, orders).eq(Mux(p.valid, curved, plain)),
            has_result.eq(p.valid | has_plain),
        ]
        only_when(m, p.valid | has_plain, result, orders)
        for part in (reducer, quantizer):
            m.d.comb += [
                part.i.valid.eq(has_result & ~orders.overlaps),
                part.i.payload.eq(Cat(result, orders.last)),
            ]
        wiring.connect(m, quantizer.o, wiring.flipped(self.stored))
        wiring.connect(m, wiring.flipped(self.first_index), reducer.first_index)
        m.d.comb += [
            write.en.eq(has_result & orders.keep),
            write.addr.eq(orders.to),
            write.data.eq(result),
            reducer.reduction.eq(op.reduction),
            reducer.is_signed.eq(self.mode.signed_sum),
            reducer.vector.eq(self.vector),
            reducer.start.eq(self.start),
            reducer.first.eq(self.first),
            quantizer.store.eq(op.store),
            self.reduced.eq(reducer.value),
            self.index.eq(reducer.index),
        ]

        reducing, storing = Signal(), Signal()
        still_reducing = reducing & ~reducer.done
        still_storing = storing & ~(quantizer.o.valid & quantizer.o.payload.last)
        drained = (reducing | storing) & ~still_reducing & ~still_storing
        seen = Signal(len(faults))
        m.d.sync += [
            reducing.eq((self.start & ~overlaps) | still_reducing),
            storing.eq((self.start & (op.store != Store.NONE)) | still_storing),
            self.done.eq(Mux(overlaps, issued & last, drained)),
            seen.eq(Cat(faults)),
            self.invalid.eq(self.invalid | seen.any() | reducer.overflow | quantizer.overflow),
        ]
        return m

    def _takes(self, source: Source, operands: str) -> Value:
        """Return whether any of these operands comes from `source`."""
        is_source: Value = Cat(self.operation[name].source == source for name in operands)
        return is_source.any()

    def _issue(self, m: Module) -> tuple[Value, Value, Value]:
        """Return whether an element starts, whether it only fills a block, and whether it ends."""
        op = self.operation
        takes_core, takes_loaded, fills = (
            Signal(name=name, reset_less=True) for name in ("takes_core", "takes_loaded", "fills")
        )
        m.d.sync += [
            takes_core.eq(self._takes(Source.CORE, "a")),
            takes_loaded.eq(self._takes(Source.MEMORY, "abc")),
            fills.eq(op.store == Store.Q8_0),
        ]
        running, filling, may_go = Signal(), Signal(), Signal()
        left = Signal(COUNT_BITS + 1, reset_less=True)  # negative on the last element
        in_block = Signal(exact_log2(INPUT_BLOCK), reset_less=True)
        core_there, loaded_there = self.core.valid | ~takes_core, self.loaded.valid | ~takes_loaded
        takes = may_go & core_there & loaded_there
        issued = takes | filling
        ends_elements = takes & left[-1]
        ends_block = in_block.all() | ~fills
        goes_on = self.start | (running & ~ends_elements)
        m.d.comb += [
            self.core.ready.eq(may_go & takes_core & loaded_there),
            self.loaded.ready.eq(may_go & takes_loaded & core_there),
        ]
        m.d.sync += [
            running.eq(goes_on),
            may_go.eq(goes_on & self.has_room),
            filling.eq((ends_elements | filling) & ~ends_block),
        ]
        with m.If(self.start):
            m.d.sync += [left.eq(self.count - 2), in_block.eq(0)]
        with m.Elif(issued):
            m.d.sync += [left.eq(left - 1), in_block.eq(in_block + 1)]
        return issued, filling, (left[-1] | filling) & ends_block

    def _read(
        self, m: Module, scratch: Any, name: str, first: Value, swap: Value | int, step: Value
    ) -> Value:
        port = scratch.read_port()
        m.d.comb += port.addr.eq(self._count_from(m, f"{name}_at", first, step) ^ swap)
        word: Value = port.data
        only_when(m, step, word)
        return word

    def _count_from(self, m: Module, name: str, first: Value, step: Value) -> Value:
        """Return the scratch word of the element that starts."""
        at = Signal(SCRATCH_BITS, name=name, reset_less=True)
        with m.If(self.start | step):
            m.d.sync += at.eq(Mux(self.start, first, at + 1))
        return at

    def fingerprint(self) -> str | None:
        return f"{self.name}{self._vectors}"
