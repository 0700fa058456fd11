"""Carries out the sequencer's SET instructions."""

from amaranth import Cat, Module, Signal, Value
from amaranth.lib import data, stream
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from quantloom.bus.area_writer import ENTRY, Entry
from quantloom.lib.enables import only_when
from quantloom.lib.logic import Struct, gated, one_of, valid_only
from quantloom.lib.pipeline import delayed
from quantloom.lib.unit import Component
from quantloom.npu.config import NpuConfig
from quantloom.npu.instructions import BANK_SHIFT, SKIP_BITS, Setting
from quantloom.npu.program_sequencer import ORDER
from quantloom.vector.operation import COUNT_BITS, MODE

_REGIONS = {
    "model": (Setting.LOAD_MODEL, Setting.MULTIPLY_MODEL),
    "program": (Setting.LOAD_PROGRAM, Setting.PAGE, Setting.INPUTS_PROGRAM),
    "work": (Setting.LOAD_WORK, Setting.INPUTS_WORK, Setting.MULTIPLY_WORK),
}
_LOADS = (Setting.LOAD_MODEL, Setting.LOAD_PROGRAM, Setting.LOAD_WORK, Setting.PAGE)


class Dispatch(Component):
    """Keeps the settings, turns offsets into addresses, and starts loads and jobs.

    Nothing that reads the work area starts while `storing`. `sets_index` marks the cycle in which
    the order's value is FIRST_INDEX. `order_coming` is as the sequencer gives it.
    """

    order: stream.Interface
    order_coming: Signal
    model: Signal
    program: Signal
    work: Signal
    storing: Signal
    has_room: Signal
    count: Signal
    mode: Struct
    sets_index: Signal
    entry: stream.Interface
    load: stream.Interface
    job: stream.Interface

    def __init__(self, config: NpuConfig, load: data.Layout, job: data.Layout) -> None:
        self._config = config
        super().__init__(
            {
                "order": In(stream.Signature(ORDER)),
                "order_coming": In(1),
                **{name: In(config.addr_bits) for name in _REGIONS},
                "storing": In(1),
                "has_room": In(1),
                "count": Out(COUNT_BITS),
                "mode": Out(MODE),
                "sets_index": Out(1),
                "entry": Out(valid_only(ENTRY)),
                "load": Out(stream.Signature(load)),
                "job": Out(stream.Signature(job)),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        order, value = self.order, self.order.payload.value
        sets = {each: Signal(name=each.name.lower(), reset_less=True) for each in Setting}
        m.d.sync += [flag.eq(order.payload.setting == each) for each, flag in sets.items()]

        def any_of(name: str, *settings: Setting) -> Value:
            flag = Signal(name=name, reset_less=True)
            m.d.sync += flag.eq(Cat(order.payload.setting == each for each in settings).any())
            return flag

        bank = Signal(max(0, self._config.addr_bits - BANK_SHIFT))
        base, address = (
            Signal(self._config.addr_bits, name=n, reset_less=True) for n in ("base", "address")
        )
        bases = {
            "model": Cat(self.model[:BANK_SHIFT], self.model[BANK_SHIFT:] + bank),
            "program": self.program,
            "work": self.work,
        }
        chosen = [
            (Cat(order.payload.setting == each for each in settings).any(), bases[name])
            for name, settings in _REGIONS.items()
        ]
        m.d.sync += [base.eq(one_of(chosen)), address.eq(base + value)]

        job = Signal.like(self.job.payload, name="job", reset_less=True)
        count = Signal(COUNT_BITS, reset_less=True)
        inputs_are_work = Signal(reset_less=True)
        input_count, skip = Signal.like(job.vectors, init=1), Signal(SKIP_BITS)
        word_bits = exact_log2(self._config.core.bus_bytes)
        loads = any_of("loads", *_LOADS)
        multiplies = any_of("multiplies", Setting.MULTIPLY_MODEL, Setting.MULTIPLY_WORK)
        names_inputs = any_of("names_inputs", Setting.INPUTS_PROGRAM, Setting.INPUTS_WORK)
        places = any_of("places", Setting.STORE, Setting.STRIDE)
        flags = *sets.values(), loads, multiplies, names_inputs, places
        only_when(m, self.order_coming, base, *flags)
        only_when(m, delayed(m, "has_base", self.order_coming, 1), address)
        kept = {
            Setting.COUNT: count,
            Setting.FORMAT: job.format,
            Setting.ROWS: job.rows,
            Setting.COLUMNS: job.columns,
            Setting.BANK: bank,
            Setting.MODE: self.mode,
            Setting.SKIP: skip,
        }
        if self._config.core.vectors > 1:
            kept[Setting.INPUT_COUNT] = input_count
            with m.If(order.valid & sets[Setting.INPUT_STRIDE]):
                m.d.sync += job.stride.eq(value[word_bits:])
        for setting, register in kept.items():
            with m.If(order.valid & sets[setting]):
                m.d.sync += register.eq(value)

        reads_work = (
            sets[Setting.LOAD_WORK] | sets[Setting.MULTIPLY_WORK] | (multiplies & inputs_are_work)
        )
        may_start, started, has_address = Signal(), Signal(), Signal()
        takes = (self.load.valid & self.load.ready) | (self.job.valid & self.job.ready)
        m.d.sync += [
            may_start.eq(order.valid & ~(reads_work & self.storing) & ~takes & ~started),
            started.eq(takes),
            has_address.eq(order.valid & names_inputs & ~has_address),
        ]
        with m.If(started & loads):
            m.d.sync += skip.eq(0)
        with m.If(has_address):
            m.d.sync += job.inputs.eq(address[word_bits:])
            m.d.sync += inputs_are_work.eq(sets[Setting.INPUTS_WORK])
        is_instant = ~loads & ~multiplies & ~names_inputs & (~places | self.has_room)
        m.d.comb += [
            order.ready.eq(is_instant | started | has_address),
            self.count.eq(count),
            self.sets_index.eq(order.valid & sets[Setting.FIRST_INDEX]),
            self.entry.valid.eq(order.valid & places & self.has_room),
            self.entry.payload.data.eq(value),
            self.entry.payload.kind.eq(Entry.OFFSET.value | gated(sets[Setting.STRIDE], 1)),
            self.load.valid.eq(may_start & loads & order.valid),
            self.load.payload.address.eq(address),
            self.load.payload.count.eq(count),
            self.load.payload.skip.eq(skip),
            self.job.valid.eq(may_start & multiplies & order.valid),
            self.job.payload.eq(job),
            self.job.payload.vectors.eq(input_count),
            self.job.payload.weights.eq(address),
            self.job.payload.is_cached.eq(sets[Setting.MULTIPLY_WORK]),
        ]
        return m
