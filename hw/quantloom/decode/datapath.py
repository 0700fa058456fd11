"""The decoder's stages, from a step's number to its groups."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial, reduce
from operator import xor
from typing import Any

from amaranth import Cat, Const, Module, Mux, Signal, Value
from amaranth.lib import data

from quantloom.decode.codebooks import lane_roms
from quantloom.decode.config import DecoderConfig
from quantloom.decode.control import StepTable, Switch
from quantloom.decode.functions import Truth, arithmetic, small_truths
from quantloom.decode.levels import NIBBLE, LevelTable, remainder, table_contents
from quantloom.decode.placement import plan_windows
from quantloom.decode.schedule import SCALE_PARTS, Schedule
from quantloom.decode.step_sequencer import StepSequencer
from quantloom.decode.steps import Step
from quantloom.decode.windows import Rings, alignment_bits, shifted
from quantloom.formats import GROUP
from quantloom.formats.expressions import Bit, Number
from quantloom.formats.formulas import level_bits
from quantloom.lib.enables import FormatUse, lingering, only_when
from quantloom.lib.pipeline import History, Pipeline, delayed

Taps = tuple[tuple[int, int, int], ...]
"""Whose XOR is one bit of a block: an age, a window and its bit. None give the constant 1."""

_READ_STAGES = ("step", "control", "address", "row", "nibble", "window", "gather")
_CODEBOOK_STAGES = ("lookup", "entry", "code")
_VALUE_STAGES = ("level", "group")


def stages(config: DecoderConfig) -> tuple[str, ...]:
    """The names of the pipeline's stages."""
    lanes = (lane for format in config.formats for group in format.groups for lane in group.lanes)
    has_codebooks = any(lane.entry is not None for lane in lanes)
    return _READ_STAGES + (_CODEBOOK_STAGES if has_codebooks else ()) + _VALUE_STAGES


class Datapath:
    """Builds the pipeline behind `sequencer` into `m`.

    `payload` is its last stage, and `coming` says `notice` cycles ahead that it will hold weights.
    `occupied` says that any stage holds a step, and `loading` that none may be issued yet.
    """

    def __init__(
        self, m: Module, schedule: Schedule, sequencer: StepSequencer, notice: int, for_asic: bool
    ) -> None:
        config = schedule.config
        self._m, self._config, self._sequencer = m, config, sequencer
        self._steps = schedule.steps
        self._giving = [step for step in self._steps if step.lanes]
        self._by_row = {step.row: step for step in self._steps}
        self._plan = plan_windows(self._steps, config.bus_bytes, config.lanes)
        self._roms = lane_roms(self._steps, for_asic)
        self._q_bits = schedule.slots[0].shape.width
        self._tables = table_contents(self._steps, self._q_bits)
        self._valids: list[Value] = [sequencer.issued]
        self._table = StepTable(self._steps, sequencer, self._valids)
        m.submodules.step_table = self._table
        self._p = Pipeline(m, sequencer.issued)
        self._stages = iter(stages(config))
        self._use = self._format_use()
        self.loading: Value = Const(0, 1)

        self._remembers = self._used_by(lambda step: any(x.age for x in step.lanes.values()))
        windows = History(m, "window", self._read_windows(for_asic), self._p.valid, self._remembers)

        self._stage("gather")
        lanes = range(GROUP * len(schedule.slots))
        codes = [self._gather_code(lane, windows) for lane in lanes]
        numbers = {name: self._gather_number(name, windows) for name in self._giving[0].numbers}
        if self._roms:
            codes = self._look_up(codes, windows)

        self._stage("level")
        levels = self._read_levels(codes[: config.lanes])

        self._stage("group")
        step = schedule.layout(Signal(schedule.layout.size, name="step"))
        for lane in lanes:
            q = step[f"q{lane // GROUP}"][lane % GROUP]
            tables, level = (self._tables, levels[lane]) if lane < len(levels) else ({}, 0)
            rest = remainder(self._steps, lane, tables, len(q))
            code = self._p.carry(codes[lane])
            m.d.comb += q.eq(
                rest.build(self._table, self._rank, partial(Truth.of, code=code)) ^ level
            )
        for name, gathered in numbers.items():
            self._unpack(name, self._p.carry(gathered), step[name])
        m.d.comb += step.last.eq(self._p.carry(sequencer.last))
        self.payload = self._p.reg("step", step)
        for slot in range(len(schedule.slots)):
            only_when(m, self._with_lane(GROUP * slot), self.payload[f"q{slot}"])
        for name in numbers:
            only_when(m, self._varying(name), self.payload[name])
        self.occupied = Cat(self._valids[1:]).any()

        rank = self._p.latency - notice - 1
        gives = self._table.number({step: bool(step.lanes) for step in self._steps}, 1, rank)
        self.coming = delayed(m, "coming", self._valids[rank] & gives, 1)

    def _stage(self, name: str) -> None:
        assert name == next(self._stages), "`stages` must list the stages as they are built"
        self._p.stage(name)
        self._valids.append(self._p.valid)

    @property
    def _rank(self) -> int:
        """How many cycles after issue the newest stage's inputs are."""
        return self._p.latency - 1

    def _format_use(self) -> FormatUse:
        m, sequencer, in_first_block = self._m, self._sequencer, Signal()
        with m.If(sequencer.starting | sequencer.ends_block):
            m.d.sync += in_first_block.eq(sequencer.starting)
        is_early = lingering(m, "early", in_first_block, len(stages(self._config)))
        slots = {format: slot for slot, format in enumerate(self._config.formats)}
        return FormatUse(sequencer.slot, slots, is_early)

    def _used_by(self, uses: Callable[[Step], object]) -> Value:
        """Whether the job needs a part that only such steps use."""
        return self._use.by(step.format for step in self._steps if uses(step))

    def _with_lane(self, lane: int) -> Value:
        return self._used_by(lambda step: lane in step.lanes)

    def _with_windows(self, windows: Iterable[int]) -> Value:
        return self._use.by(step.format for n in windows for step in self._plan.views(n))

    def _varying(self, name: str) -> Value:
        """Whether that number may differ from step to step. In one that gives none, it may."""
        last = {step.format: step.numbers[name] for step in self._giving}
        return self._used_by(
            lambda step: step.numbers.get(name) != last[step.format] or last[step.format].inputs
        )

    def _read_windows(self, for_asic: bool) -> dict[int, Value]:
        m, p, config, sequencer = self._m, self._p, self._config, self._sequencer
        plan, shapes, sharers = self._plan, self._plan.windows, self._plan.rings()
        ring_of = {window: n for n, windows in enumerate(sharers) for window in windows}
        m.submodules.rings = rings = Rings(config, [shapes[windows[0]] for windows in sharers])
        m.d.comb += [
            rings.restart.eq(sequencer.starting),
            rings.delay.eq(sequencer.delay),
            rings.write.eq(sequencer.i.valid & sequencer.i.ready),
            rings.word.eq(sequencer.i.payload.data.as_value()),
            rings.needed.eq(Cat(map(self._with_windows, sharers))),
        ]

        # A block RAM's output is slow, so each is followed by a stage of its own.
        self._stage("step")
        self._stage("control")

        self._stage("address")
        base = p.carry(sequencer.base)
        aligned = alignment_bits(config)
        address_bits = aligned + len(base)
        tops = []
        for n, windows in enumerate(sharers):
            lasts = {step: view.last for w in windows for step, view in plan.views(w).items()}
            last = self._table.number(lasts, address_bits, self._rank)
            top = Cat(last[:aligned], base + last[aligned:])[:address_bits]
            with p.needed_if(self._with_windows(windows)):
                tops.append(p.reg(f"top{n}", top))

        # An SRAM's output can go straight to the shifter, so there the address waits instead.
        self._stage("row")
        if for_asic:
            self._stage("nibble")
        m.d.comb += rings.read.eq(self._valids[-2])
        shifts = []
        for n, top in enumerate(map(p.carry, tops)):
            m.d.comb += rings.address[n].eq(top[config.offset_bits :])
            with p.needed_if(self._with_windows(sharers[n])):
                shifts.append(p.reg(f"shift{n}", top[: config.offset_bits]))

        self._stage("window" if for_asic else "nibble")
        rows = []
        for n, shape in enumerate(shapes):
            row = rings.row(ring_of[n])
            if shape.is_nibbles:
                nibbles = {step: view.nibble or 0 for step, view in plan.views(n).items()}
                is_high = self._table.number(nibbles, 1, self._rank)
                row = Mux(is_high, row[len(row) // 2 :], row[: len(row) // 2])
            rows.append(row if for_asic else p.reg(f"row{n}", row))

        if not for_asic:
            self._stage("window")
        shown: dict[int, Value] = {}
        for n, (row, shape) in enumerate(zip(rows, shapes, strict=True)):
            bits = shifted(m, f"window{n}", row, p.carry(shifts[ring_of[n]]), shape)
            with p.needed_if(self._with_windows([n])):
                shown[n] = p.reg(f"bits{n}", bits)
        return shown

    def _taps(self, step: Step, bits: Sequence[Bit], age: int = 0) -> list[Taps | None]:
        reading = self._by_row[step.row - age]
        return [tuple((age, *self._plan.tap(reading, at)) for at in bit) or None for bit in bits]

    def _gather(self, name: str, switch: Switch[Taps], windows: History, needed: Value) -> Signal:
        def wire(taps: Taps) -> Value:
            bits = [windows.at(age, window)[place] for age, window, place in taps]
            return reduce(xor, bits) if bits else Const(1, 1)

        with self._p.needed_if(needed):
            return self._p.reg(name, switch.build(self._table, self._rank, wire))

    def _code_bits(self, step: Step, lane: int) -> int:
        """A lane's table sees a whole nibble, so none of that may be left unknown."""
        has_table = self._tables and lane < self._config.lanes
        return max(step.lanes[lane].formula.code_bits, NIBBLE if has_table else 0)

    def _gather_code(self, lane: int, windows: History) -> Value:
        """The bits of a lane's code that come straight from the block, and zero for its level."""
        switch: Switch[Taps] = Switch()
        for step in (step for step in self._giving if lane in step.lanes):
            formula, age, _ = step.lanes[lane]
            sources = [*[None] * formula.level_bits, *self._taps(step, formula.inputs, age)]
            switch.connect(step, sources + [None] * (self._code_bits(step, lane) - len(sources)))
        return self._gather(f"code{lane}", switch, windows, self._with_lane(lane))

    def _gather_number(self, name: str, windows: History) -> Value:
        switch: Switch[Taps] = Switch()
        for step in self._giving:
            switch.connect(step, self._taps(step, step.numbers[name].inputs))
        return self._gather(name, switch, windows, self._varying(name))

    def _look_up(self, codes: Sequence[Value], windows: History) -> list[Value]:
        """Complete the codes with the levels that the ROMs hold."""
        p = self._p
        roms = {port: rom for port, rom in self._roms.items() if rom.reader[port] == port}
        addresses: dict[int, Value] = {}
        needed = {
            port: self._use.by(step.format for step, at in rom.entries if rom.reader[at] == port)
            for port, rom in roms.items()
        }
        for port, rom in roms.items():
            address: Switch[Taps] = Switch()
            for step in (step for step in self._steps if port in step.entries):
                entry = rom.entries[step, port]
                upper = range(len(entry.index), rom.address_bits)
                row = [() if rom.shelf(entry).row >> place & 1 else None for place in upper]
                address.connect(step, [*self._taps(step, entry.index.bits), *row])
            addresses[port] = self._gather(f"index{port}", address, windows, needed[port])

        self._stage("lookup")
        found: dict[int, Value] = {}
        for rom in dict.fromkeys(roms.values()):
            ports = [port for port in rom.reader if port in roms]
            read = rom.read(self._m, f"codebooks{ports[0]}", [addresses[port] for port in ports])
            found.update(zip(ports, read, strict=True))
        for port, word in found.items():
            only_when(self._m, self._valids[-2] & needed[port], word)

        self._stage("entry")
        # The bit of the address that chooses between a folded shelf's halves goes on top.
        held = {}
        for port, word in found.items():
            half = p.carry(addresses[port])[roms[port].address_bits :]
            with p.needed_if(needed[port]):
                held[port] = p.reg(f"word{port}", Cat(word, half))
        words = History(self._m, "word", held, p.valid, self._remembers)

        def wire(source: tuple[int, int, int, int]) -> Value:
            age, port, place, folded = source
            word = words.at(age, port)
            return Mux(word[-1], word[place + folded], word[place]) if folded else word[place]

        self._stage("code")
        complete: list[Value] = []
        for lane, direct in enumerate(codes):
            levels: Switch[tuple[int, int, int, int]] = Switch()
            for step in (step for step in self._giving if lane in step.lanes):
                formula, age, port = step.lanes[lane]
                level = []
                if formula.entry is not None:
                    port = self._roms[port].reader[port]
                    entry = roms[port].entries[self._by_row[step.row - age], port]
                    shelf, bits = roms[port].shelf(entry), level_bits(entry.table)
                    first = shelf.bit + bits * entry.columns.index(formula.entry.column)
                    level = [(age, port, first + bit, shelf.folded) for bit in range(bits)]
                levels.connect(step, [*level, *[None] * (self._code_bits(step, lane) - len(level))])
            code = p.carry(direct) | levels.build(self._table, self._rank, wire)
            with p.needed_if(self._with_lane(lane)):
                complete.append(p.reg(f"lane{lane}", code))
        return complete

    def _read_levels(self, codes: Sequence[Value]) -> list[Value]:
        if not self._tables:
            return []
        m, sequencer = self._m, self._sequencer
        distinct = sorted(set(self._tables.values()))
        choices = {step: distinct.index(self._tables[step.format]) for step in self._steps}
        m.submodules.levels = table = LevelTable(distinct, len(codes), self._q_bits, self._rank)
        m.d.comb += [
            table.load.eq(sequencer.starting & sequencer.changed),
            table.choice.eq(self._table.number(choices, len(table.choice), self._rank)),
            table.valid.eq(self._valids[-2]),
            Value.cast(table.codes).eq(Cat(code[:NIBBLE] for code in codes)),
        ]
        self.loading = table.loading
        return [Value.cast(table.values[lane]) for lane in range(len(codes))]

    def _unpack(self, name: str, code: Value, number: Any) -> None:
        parts = (
            [number[part] for part in SCALE_PARTS] if isinstance(number, data.View) else [number]
        )
        for part, output in enumerate(parts):
            functions = {step: step.numbers[name].functions[part] for step in self._giving}
            self._m.d.comb += output.eq(self._apply(name, functions, code, len(output)))

    def _apply(self, name: str, functions: dict[Step, Number], code: Value, width: int) -> Value:
        """Each step's own function of `code`."""
        switch: Switch[Truth | tuple[Number, int]] = Switch()
        sums: dict[Number, Signal] = {}
        for step, function in functions.items():
            bits = small_truths(function, width)
            if bits is None and function not in sums:
                sums[function] = Signal(width, name=f"{name}_sum{len(sums)}")
                self._m.d.comb += sums[function].eq(arithmetic(function, code, width))
            switch.connect(step, bits or [(function, place) for place in range(width)])

        def wire(source: Truth | tuple[Number, int]) -> Value:
            return source.of(code) if isinstance(source, Truth) else sums[source[0]][source[1]]

        return switch.build(self._table, self._rank, wire)
