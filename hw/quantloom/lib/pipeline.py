"""Fixed-latency pipelines, and the FIFO that absorbs back-pressure at their edge."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar, overload

from amaranth import Cat, Module, Signal, Value
from amaranth.hdl import ShapeLike, ValueLike
from amaranth.lib import data, fifo, stream
from amaranth.lib.wiring import In, Out

from quantloom.lib.enables import ALWAYS, Enables, only_when
from quantloom.lib.unit import Component

ViewT = TypeVar("ViewT", bound="data.View[Any]")
_LONG_DELAY = 5
"""So many flip-flops are worth a clock gate of their own."""


class Pipeline:
    """Names the registers of a pipeline after its stages, and counts its latency.

    `stage` opens a rank of registers, and `reg` adds one to it. What feeds them must belong to the
    rank before; `carry` brings an older value that far. Only `valid` is reset::

        p = Pipeline(m, self.i.valid)
        p.stage("product")
        product = p.reg("value", a * b)
        p.stage("sum")
        total = p.reg("value", product + p.carry(c))

    With clock gating its registers change only while `needed`, which must be steady as long as data
    is under way. Unless `clocks_bubbles`, they also mean nothing while their stage is not valid.
    """

    def __init__(
        self, m: Module, valid: ValueLike, needed: Value = ALWAYS, clocks_bubbles: bool = False
    ) -> None:
        self._m = m
        self._stages: list[str] = []
        # By id, since comparing values builds logic. Each entry keeps its value alive.
        self._copies: dict[int, tuple[int, list[ValueLike]]] = {}
        self.valid = Value.cast(valid)
        """Whether the newest stage holds data."""
        self._enables, self._clocks_bubbles = Enables(m), clocks_bubbles
        self._arrivals: list[Value] = []
        self._needed: tuple[Value, ...] = (needed,)
        self._needs: dict[int, tuple[Value, ...]] = {}
        self._feeds: dict[int, tuple[ValueLike, Value]] = {}

    @property
    def latency(self) -> int:
        """The number of stages so far."""
        return len(self._stages)

    def stage(self, name: str) -> None:
        """Open the next stage."""
        self._stages.append(name)
        self._arrivals.append(ALWAYS if self._clocks_bubbles else self.valid)
        valid = Signal(name=f"{name}_valid")
        self._m.d.sync += valid.eq(self.valid)
        self.valid = valid

    @contextmanager
    def needed_if(self, condition: Value) -> Iterator[None]:
        """Add a condition to `needed`, for the registers made within and all copies of them."""
        outer = self._needed
        self._needed += (condition,)
        yield
        self._needed = outer

    @overload
    def reg(self, name: str, value: ViewT) -> ViewT: ...
    @overload
    def reg(self, name: str, value: ValueLike, shape: ShapeLike | None = None) -> Signal: ...
    def reg(self, name: str, value: ValueLike, shape: ShapeLike | None = None) -> ValueLike:
        """Register `value` in the newest stage, as `shape` if one is given."""
        register = self._register(self.latency - 1, name, value, self._needed, shape)
        self._needs[id(register)] = self._needed
        self._copies[id(register)] = (self.latency, [register])
        return register

    def product(self, name: str, a: Value, b: Value) -> Signal:
        """Register `a * b` in the newest stage, so that a plain register may follow it.

        Yosys 0.71's `synth_ice40 -dsp` would move that second register into the DSP, leave it
        driving the same net, and then drop the multiplier. `keep` stops the move.
        """
        register = self.reg(name, a * b)
        register.attrs["keep"] = 1
        return register

    def twin(self, register: Value) -> Signal:
        """Return a copy of one of this pipeline's registers, for a DSP far from its first one.

        The two are equal only while their stage is valid. That keeps synthesis from merging them.
        It is for FPGAs, so no clock gate serves it.
        """
        assert isinstance(register, Signal)
        value, arrives = self._feeds[id(register)]
        twin = Signal.like(register, name_suffix="_twin")
        with self._m.If(arrives):
            self._m.d.sync += twin.eq(value)
        return twin

    def multiply(self, factors: Sequence[tuple[Value, Value]]) -> list[Value]:
        """Multiply each pair of the newest stage, in two more.

        The first has no logic behind it, so that the placer can put it beside the DSP.
        """
        self.stage("multiplied")
        products = [self.product(f"value{lane}", a, b) for lane, (a, b) in enumerate(factors)]
        self.stage("product")
        return [self.reg(f"value{lane}", product) for lane, product in enumerate(products)]

    @overload
    def carry(self, value: ViewT) -> ViewT: ...
    @overload
    def carry(self, value: ValueLike) -> Value: ...
    def carry(self, value: ValueLike) -> ValueLike:
        """Delay one of `reg`'s registers, or an input of the pipeline, to feed the newest stage."""
        rank, copies = self._copies.setdefault(id(value), (0, [value]))
        if rank == self.latency:
            raise ValueError(f"{value!r} belongs to the newest stage, so it cannot feed it")
        name = getattr(Value.cast(value), "name", "carried")
        if rank:
            name = name.removeprefix(f"{self._stages[rank - 1]}_")
        needs = self._needs.get(id(value), self._needed)
        for stage in range(rank + len(copies) - 1, self.latency - 1):
            copies.append(self._register(stage, name, copies[-1], needs))
        return copies[-1]

    def delay(self, value: Value, latency: int, name: str) -> Value:
        """Open stages up to that latency, and return a copy of `value` in the newest."""
        while self.latency < latency:
            self.stage(f"{name}{self.latency + 1}")
            value = self.reg("value", value)
        return value

    def _register(
        self,
        stage: int,
        name: str,
        value: ValueLike,
        needs: Sequence[Value],
        shape: ShapeLike | None = None,
    ) -> Signal:
        if shape is None:
            shape = value.shape() if isinstance(value, data.View) else Value.cast(value).shape()
        register = Signal(shape, name=f"{self._stages[stage]}_{name}", reset_less=True)
        self._m.d.sync += Value.cast(register).eq(value)
        self._feeds[id(register)] = value, self._arrivals[stage]
        for condition in (*needs, self._arrivals[stage]):
            self._enables.add(condition, register)
        return register


def delayed(m: Module, name: str, strobe: ValueLike, cycles: int) -> Value:
    """Return a one-bit strobe, `cycles` later. Reset clears those under way.

    The strobe must be known from reset on, since a gated clock's enable reads it.
    """
    history = Signal(cycles, name=name)
    m.d.sync += history.eq(Cat(strobe, history))
    if cycles >= _LONG_DELAY:
        only_when(m, Cat(strobe, history).any(), history)
    return history[-1] if cycles else Value.cast(strobe)


class History:
    """Some values of a stage, as they were a number of valid cycles ago."""

    def __init__(
        self, m: Module, name: str, values: Mapping[int, Value], valid: Value, needed: Value
    ) -> None:
        self._m, self._name, self._valid, self._needed = m, name, valid, needed
        self._copies = {key: [value] for key, value in values.items()}

    def at(self, age: int, key: int) -> Value:
        """Return that value at that age, where 0 is the present."""
        copies = self._copies[key]
        while len(copies) <= age:
            name = f"{self._name}{key}_age{len(copies)}"
            older = Signal(len(copies[0]), name=name, reset_less=True)
            with self._m.If(self._valid):
                self._m.d.sync += older.eq(copies[-1])
            only_when(self._m, self._needed, older)
            copies.append(older)
        return copies[age]


class CreditFifo(Component):
    """Turns a pipeline that cannot stall into a stream that can.

    Raise `claim`, only while `available`, when work enters the pipeline; its result must reach `i`
    some cycles later. One result a cycle needs a `depth` of that many cycles plus `ROUND_TRIP`.
    """

    LATENCY = 2
    """Cycles from `i.valid` to `o.valid`."""
    ROUND_TRIP = LATENCY + 1

    claim: Signal
    available: Signal
    i: stream.Interface
    o: stream.Interface

    def __init__(self, layout: ShapeLike, depth: int) -> None:
        self._depth = depth
        super().__init__(
            {
                "claim": In(1),
                "available": Out(1),
                "i": In(stream.Signature(layout, always_ready=True)),
                "o": Out(stream.Signature(layout)),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        width = len(Value.cast(self.i.payload))
        m.submodules.queue = queue = fifo.SyncFIFOBuffered(width=width, depth=self._depth)
        m.d.comb += [
            queue.w_en.eq(self.i.valid),
            queue.w_data.eq(self.i.payload),
            self.o.valid.eq(queue.r_rdy),
            self.o.payload.eq(queue.r_data),
            queue.r_en.eq(self.o.ready),
        ]

        # One less than the credits, so that the sign bit alone says when none is left.
        spare = Signal(range(-1, self._depth), init=self._depth - 1)
        returned = self.o.valid & self.o.ready
        with m.If(self.claim != returned):
            m.d.sync += spare.eq(spare + (self.claim.replicate(len(spare)) | 1))
        m.d.comb += self.available.eq(~spare[-1])
        return m
