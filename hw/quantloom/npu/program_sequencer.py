"""Runs the program: integer work and branches itself, and the rest by telling the other parts."""

from typing import Any

from amaranth import Cat, Module, Mux, Signal, Value
from amaranth.lib import data, memory, stream
from amaranth.lib.wiring import In, Out
from amaranth.utils import ceil_log2, exact_log2

from quantloom.core.config import MAX_VECTORS
from quantloom.lib.enables import only_when
from quantloom.lib.logic import Struct, gated, one_of, select
from quantloom.lib.ram_fifo import NO_COLLISION_LOGIC
from quantloom.lib.unit import Component
from quantloom.npu.instructions import (
    ENTRY_INSTRUCTIONS,
    ENTRY_OFFSET,
    INSTRUCTION_BYTES,
    OWN_REGISTERS,
    PAGE_INSTRUCTIONS,
    REGISTERS,
    SCALAR,
    VECTOR,
    Opcode,
    Setting,
)
from quantloom.vector.operation import OPERATION, Reduction, Source

WORD = data.StructLayout({"value": 32, "last": 1})
ORDER = data.StructLayout({"setting": Setting, "value": 32})


class ProgramSequencer(Component):
    """Starts at the program's entry when reset ends, and runs one instruction at a time.

    Register 0 starts as zero, and the others hold anything. `more` is the number of `tokens` in
    the pass, less one, and `vector` the chosen one. `wants_results` comes a cycle before the
    `start` of an operation that takes the core's.

    Each SET leaves by `order`, whose payload is steady from the cycle before `valid` rises, which
    `order_coming` marks. Pages come by `page`. `ended` or `refused` stays high once the program has
    said so.
    """

    tokens: Struct
    more: Signal
    vector: Signal
    position: Signal
    is_prompt: Signal
    order: stream.Interface
    order_coming: Signal
    page: stream.Interface
    wants_results: Signal
    start: Signal
    operation: Struct
    a: Signal
    b: Signal
    c: Signal
    first: Signal
    done: Signal
    reduced: Signal
    ended: Signal
    refused: Signal

    def __init__(self, vectors: int) -> None:
        self._vectors = vectors
        super().__init__(
            {
                "tokens": In(data.ArrayLayout(32, vectors)),
                "more": In(ceil_log2(MAX_VECTORS)),
                "vector": Out(ceil_log2(vectors)),
                **{name: In(32) for name in ("position", "reduced")},
                "is_prompt": In(1),
                "order": Out(stream.Signature(ORDER)),
                "order_coming": Out(1),
                "page": In(stream.Signature(WORD)),
                "operation": Out(OPERATION),
                **{name: Out(32) for name in ("a", "b", "c", "first")},
                **{name: Out(1) for name in ("wants_results", "start", "ended", "refused")},
                "done": In(1),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        page: Any = memory.Memory(
            shape=8 * INSTRUCTION_BYTES, depth=PAGE_INSTRUCTIONS, init=[], attrs=NO_COLLISION_LOGIC
        )
        depth = REGISTERS + self._vectors * OWN_REGISTERS
        registers: Any = memory.Memory(shape=32, depth=depth, init=[])
        m.submodules.page, m.submodules.registers = page, registers
        fill, fetch = page.write_port(granularity=32), page.read_port()
        write = registers.write_port()
        first, second = (registers.read_port(domain="comb") for _ in range(2))

        counter = Signal(range(PAGE_INSTRUCTIONS), reset_less=True)
        is_high_half = Signal(reset_less=True)
        word = Signal(8 * INSTRUCTION_BYTES, reset_less=True)
        scalar, vector = data.View(SCALAR, word), data.View(VECTOR, word[: VECTOR.size])
        op = vector.operation
        left, right, result, c = (
            Signal(32, name=name, reset_less=True) for name in ("left", "right", "result", "c")
        )
        to = Signal.like(scalar.to, name="to", reset_less=True)
        does = {each: Signal(name=each.name.lower(), reset_less=True) for each in Opcode}
        subtracts, is_below = Signal(reset_less=True), Signal(reset_less=True)
        writes, on_vector = Signal(), Signal()
        entering = Signal(2, init=0b11)  # The two orders that fetch the first page.
        setting = data.View(ORDER, Cat(to[: ORDER["setting"].width], result)).setting
        total = left + right + subtracts

        def is_any(*opcodes: Opcode) -> Value:
            return Value.cast(scalar.opcode).matches(*(each.value for each in opcodes))

        # The common registers come first, and then each vector's own.
        own_bits, first_bank = exact_log2(OWN_REGISTERS), REGISTERS // OWN_REGISTERS
        own_bank = Signal(range(depth // OWN_REGISTERS), init=first_bank)

        def address(number: Value) -> Value:
            bank = Mux(number[own_bits + 1], own_bank, number[own_bits])
            return Cat(number[:own_bits], bank)

        lefts = Mux(on_vector, op.a.at, op.c.at), Cat(scalar.left, scalar.left_is_own)
        rights = Mux(on_vector, op.b.at, vector.reduced), Cat(scalar.right, scalar.right_is_own)
        m.d.comb += [
            fill.addr.eq(counter),
            fill.data.eq(self.page.payload.value.replicate(2)),
            fetch.addr.eq(counter),
            first.addr.eq(address(Mux(scalar.is_vector, *lefts))),
            second.addr.eq(address(Mux(scalar.is_vector, *rights))),
            write.en.eq(writes),
            write.addr.eq(address(to)),
            write.data.eq(result),
            self.order.payload.eq(Cat(setting, result)),
            self.operation.eq(op),
            self.a.eq(left),
            self.b.eq(right),
            self.c.eq(c),
            self.first.eq(right),
        ]
        # The registers are read in every cycle, so only the state says when that counts.
        negates = ~scalar.is_vector & is_any(
            Opcode.SUB, Opcode.BRANCH_BELOW, Opcode.BRANCH_NOT_BELOW
        )
        is_immediate = ~scalar.is_vector & scalar.is_immediate
        m.d.sync += [
            left.eq(gated(scalar.is_vector | (scalar.opcode != Opcode.MOVE), first.data)),
            right.eq(Mux(is_immediate, scalar.immediate, second.data) ^ negates.replicate(32)),
            subtracts.eq(negates),
            *(flag.eq(~scalar.is_vector & (scalar.opcode == each)) for each, flag in does.items()),
            writes.eq(0),
            self.start.eq(0),
        ]
        adds = Signal(reset_less=True)
        m.d.sync += adds.eq(
            ~scalar.is_vector & is_any(Opcode.ADD, Opcode.SUB, Opcode.MOVE, Opcode.SET)
        )
        outcome = one_of(
            [
                (adds, total),
                (does[Opcode.AND], left & right),
                (does[Opcode.TOKEN], select(self.vector, list(self.tokens))),
                (does[Opcode.BATCH], self.more + 1),
                (does[Opcode.VECTORS], self._vectors),
                (does[Opcode.POSITION], self.position),
                (on_vector, self.reduced),
            ]
        )

        with m.FSM() as fsm:
            with m.State("clear"):
                m.d.sync += [to.eq(0), result.eq(0), writes.eq(1)]
                m.next = "enter"
            with m.State("enter"):
                count = ENTRY_INSTRUCTIONS * INSTRUCTION_BYTES // 4
                m.d.sync += [
                    to.eq(Mux(entering[1], Setting.COUNT, Setting.PAGE)),
                    result.eq(Mux(entering[1], count, ENTRY_OFFSET)),
                    entering.eq(entering >> 1),
                ]
                m.next = "offer"
            with m.State("fetch"):
                m.d.sync += [word.eq(fetch.data), counter.eq(counter + 1)]
                m.next = "read"
            with m.State("read"):
                with m.If(scalar.is_vector):
                    m.d.comb += self.wants_results.eq(op.a.source == Source.CORE)
                    m.d.sync += [self.start.eq(1), on_vector.eq(1), to.eq(vector.reduced)]
                    m.next = "operate"
                with m.Else():
                    m.d.sync += to.eq(scalar.to)
                    m.next = "execute"
            with m.State("execute"):
                m.d.sync += [result.eq(outcome), is_below.eq(~total[32])]
                branches = (
                    Opcode.BRANCH_BELOW,
                    Opcode.BRANCH_NOT_BELOW,
                    Opcode.BRANCH_UNLESS_PROMPT,
                )
                with m.If(does[Opcode.SET]):
                    m.next = "offer"
                with m.Elif(Cat(does[each] for each in branches).any()):
                    m.next = "branch"
                with m.Elif(does[Opcode.END] | does[Opcode.REFUSE]):
                    m.d.sync += [
                        self.ended.eq(does[Opcode.END]),
                        self.refused.eq(does[Opcode.REFUSE]),
                    ]
                with m.Else():
                    m.d.sync += writes.eq(1)
                    m.next = "fetch"
            with m.State("operate"):
                m.d.sync += result.eq(outcome)
                with m.If(self.start):
                    m.d.sync += c.eq(left)
                with m.If(self.done):
                    gives = ~op.reduction.as_value().matches(Reduction.NONE, Reduction.OVERLAP)
                    m.d.sync += [writes.eq(gives), on_vector.eq(0)]
                    m.next = "fetch"
            with m.State("branch"):
                m.next = "fetch"
                below = is_below == does[Opcode.BRANCH_BELOW]
                with m.If(Mux(does[Opcode.BRANCH_UNLESS_PROMPT], ~self.is_prompt, below)):
                    m.d.sync += counter.eq(to)
                    m.next = "jump"
            with m.State("jump"):
                m.next = "fetch"
            with m.State("offer"):
                m.next = "order"
                with m.If(setting == Setting.VECTOR):
                    chosen = result[: len(self.vector)]
                    m.d.sync += [self.vector.eq(chosen), own_bank.eq(first_bank + chosen)]
            with m.State("order"):
                m.d.comb += self.order.valid.eq(1)
                m.d.sync += is_high_half.eq(0)
                with m.If(self.order.ready):
                    with m.If(entering[0]):
                        m.next = "enter"
                    with m.Elif(setting == Setting.PAGE):
                        m.d.sync += counter.eq(0)
                        m.next = "fetch page"
                    with m.Else():
                        m.next = "fetch"
            with m.State("fetch page"):
                m.d.comb += [self.page.ready.eq(1), fill.en.eq(self.page.valid << is_high_half)]
                with m.If(self.page.valid):
                    m.d.sync += [is_high_half.eq(~is_high_half), counter.eq(counter + is_high_half)]
                    with m.If(self.page.payload.last):
                        m.d.sync += counter.eq(0)
                        m.next = "jump"
        m.d.comb += self.order_coming.eq(fsm.ongoing("offer"))
        operands = left, right, subtracts, adds, *does.values()
        only_when(m, fsm.ongoing("read") | self.start, *operands)
        only_when(m, ~on_vector | self.done, result)
        only_when(m, ~on_vector & ~self.order.valid & ~self.page.ready, fetch.data)
        return m
