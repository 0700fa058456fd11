"""The decoder's stages, from a step's number to its groups."""

from collections.abc import Sequence
from functools import partial, reduce
from operator import xor

from amaranth import Cat, Const, Module, Mux, Signal, Value
from amaranth.lib import data

from quantloom.decode.codebooks import lane_roms
from quantloom.decode.config import DecoderConfig
from quantloom.decode.control import StepTable, Switch
from quantloom.decode.functions import Truth, arithmetic, small_truths
from quantloom.decode.levels import NIBBLE, LevelTable, remainder, table_contents
from quantloom.decode.placement import plan_windows
from quantloom.decode.sequencer import Sequencer
from quantloom.decode.steps import Step, steps_of
from quantloom.decode.windows import Rings, alignment_bits, shifted
from quantloom.formats import GROUP
from quantloom.formats.expressions import Bit, Number
from quantloom.lib.pipeline import Pipeline

Taps = tuple[tuple[int, int], ...]
"""The bits of windows whose XOR is one bit of a block. With none, it is the constant 1."""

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

    `payload` and `valid` are its last stage. `occupied` says that any stage holds a step, and
    `loading` that none may be issued yet.
    """

    def __init__(self, m: Module, config: DecoderConfig, sequencer: Sequencer) -> None:
        self._m, self._config, self._sequencer = m, config, sequencer
        self._steps = steps_of(config)
        self._plan = plan_windows(self._steps, config.bus_bytes)
        self._roms = lane_roms(self._steps)
        self._q_bits = config.q_bits
        self._tables = table_contents(self._steps, self._q_bits)
        self._table = StepTable(self._steps, sequencer.slot, sequencer.step)
        m.submodules.step_table = self._table
        self._p = Pipeline(m, sequencer.issued)
        self._stages = iter(stages(config))
        self._valids: list[Value] = []
        self.loading: Value = Const(0, 1)

        windows = self._read_windows()

        self._stage("gather")
        lanes = range(config.lanes)
        codes = [self._gather_code(lane, windows) for lane in lanes]
        scales = [self._gather_scales(group, windows) for group in range(config.groups)]
        if self._roms:
            codes = self._look_up(codes, windows)

        self._stage("level")
        levels = self._read_levels(codes)

        self._stage("group")
        step = config.step_layout(Signal(config.step_layout.size, name="step"))
        for lane in lanes:
            rest = remainder(self._steps, lane, self._tables, self._q_bits)
            code = self._p.carry(codes[lane])
            logic = rest.build(self._table, self._rank, partial(Truth.of, code=code))
            m.d.comb += step.group[lane // GROUP].q[lane % GROUP].eq(levels[lane] ^ logic)
        for group, codes_by_name in enumerate(scales):
            self._unpack_scales(group, codes_by_name, step.group[group])
        m.d.comb += step.last.eq(self._p.carry(sequencer.last))
        self.payload = self._p.reg("step", step)
        self.valid = self._p.valid
        self.occupied = Cat(self._valids).any()

    def _stage(self, name: str) -> None:
        assert name == next(self._stages), "`stages` must list the stages as they are built"
        self._p.stage(name)
        self._valids.append(self._p.valid)

    @property
    def _rank(self) -> int:
        """How many cycles after issue the newest stage's inputs are."""
        return self._p.latency - 1

    def _read_windows(self) -> list[Value]:
        m, p, config, sequencer = self._m, self._p, self._config, self._sequencer
        shapes = self._plan.windows
        views = [
            {step: each.views[n] for step, each in self._plan.placements.items() if n in each.views}
            for n in range(len(shapes))
        ]
        m.submodules.rings = rings = Rings(config, shapes)
        m.d.comb += [
            rings.restart.eq(sequencer.starting),
            rings.delay.eq(sequencer.delay),
            rings.write.eq(sequencer.i.valid & sequencer.i.ready),
            rings.word.eq(sequencer.i.payload.data.as_value()),
        ]

        # A block RAM's output is slow, so each is followed by a stage of its own.
        self._stage("step")
        self._stage("control")

        self._stage("address")
        base = p.carry(sequencer.base)
        aligned = alignment_bits(config)
        address_bits = aligned + len(base)
        tops = []
        for n, seen in enumerate(views):
            lasts = {step: view.last for step, view in seen.items()}
            last = self._table.number(lasts, address_bits, self._rank)
            tops.append(p.reg(f"top{n}", Cat(last[:aligned], base + last[aligned:])[:address_bits]))

        self._stage("row")
        shifts = []
        for n, top in enumerate(tops):
            m.d.comb += rings.address[n].eq(top[config.offset_bits :])
            shifts.append(p.reg(f"shift{n}", top[: config.offset_bits]))

        self._stage("nibble")
        rows = []
        for n, shape in enumerate(shapes):
            row = rings.row(n)
            if shape.is_nibbles:
                nibbles = {step: view.nibble or 0 for step, view in views[n].items()}
                is_high = self._table.number(nibbles, 1, self._rank)
                row = Mux(is_high, row[len(row) // 2 :], row[: len(row) // 2])
            rows.append(p.reg(f"row{n}", row))

        self._stage("window")
        return [
            p.reg(f"bits{n}", shifted(m, f"window{n}", row, p.carry(shift), shape))
            for n, (row, shift, shape) in enumerate(zip(rows, shifts, shapes, strict=True))
        ]

    def _taps(self, step: Step, bits: Sequence[Bit]) -> list[Taps | None]:
        return [tuple(self._plan.tap(step, place) for place in bit) or None for bit in bits]

    def _gather(self, name: str, switch: Switch[Taps], windows: Sequence[Value]) -> Signal:
        def wire(taps: Taps) -> Value:
            bits = [windows[window][place] for window, place in taps]
            return reduce(xor, bits) if bits else Const(1, 1)

        return self._p.reg(name, switch.build(self._table, self._rank, wire))

    def _gather_code(self, lane: int, windows: Sequence[Value]) -> Value:
        """The bits of a lane's code that come straight from the block, and zero for its level."""
        switch: Switch[Taps] = Switch()
        for step in self._steps:
            formula = step.lanes[lane]
            sources = [*[None] * formula.level_bits, *self._taps(step, formula.inputs)]
            # The table sees a whole nibble, so none of it may be left unknown.
            switch.connect(step, sources + [None] * (NIBBLE - len(sources) if self._tables else 0))
        return self._gather(f"code{lane}", switch, windows)

    def _gather_scales(self, group: int, windows: Sequence[Value]) -> dict[str, Value]:
        codes: dict[str, Value] = {}
        for name in self._steps[0].scales[group]:
            switch: Switch[Taps] = Switch()
            for step in self._steps:
                switch.connect(step, self._taps(step, step.scales[group][name].inputs))
            codes[name] = self._gather(f"{name}{group}", switch, windows)
        return codes

    def _look_up(self, codes: Sequence[Value], windows: Sequence[Value]) -> list[Value]:
        """Complete the codes with the levels that the lanes' ROMs hold."""
        p = self._p
        addresses: dict[int, Value] = {}
        levels: dict[int, Switch[int]] = {}
        for lanes, rom in self._roms.items():
            for lane in lanes:
                address: Switch[Taps] = Switch()
                levels[lane] = Switch()
                for step in self._steps:
                    formula, level = step.lanes[lane], []
                    if (entry := formula.entry) is not None:
                        shelf = rom.shelf(entry)
                        upper = range(len(entry.index), rom.address_bits)
                        row = [() if shelf.row >> place & 1 else None for place in upper]
                        address.connect(step, [*self._taps(step, entry.index.bits), *row])
                        level = list(shelf.bits)
                    unused = max(formula.code_bits, NIBBLE) - len(level)
                    levels[lane].connect(step, [*level, *[None] * unused])
                addresses[lane] = self._gather(f"index{lane}", address, windows)

        self._stage("lookup")
        words: dict[int, Value] = {}
        for lanes, rom in self._roms.items():
            found = rom.read(self._m, f"codebooks{lanes[0]}", [addresses[lane] for lane in lanes])
            words.update(zip(lanes, found, strict=True))

        self._stage("entry")
        words = {lane: p.reg(f"word{lane}", word) for lane, word in words.items()}

        self._stage("code")
        complete: list[Value] = []
        for lane, direct in enumerate(codes):
            code = p.carry(direct)
            if lane in words:
                level_bits = levels[lane].build(self._table, self._rank, words[lane].__getitem__)
                code = (code | level_bits)[: len(code)]
            complete.append(p.reg(f"lane{lane}", code))
        return complete

    def _read_levels(self, codes: Sequence[Value]) -> list[Value]:
        if not self._tables:
            return [Const(0, self._q_bits)] * len(codes)
        m, sequencer = self._m, self._sequencer
        distinct = sorted(set(self._tables.values()))
        choices = {step: distinct.index(self._tables[step.format]) for step in self._steps}
        m.submodules.levels = table = LevelTable(distinct, len(codes), self._q_bits, self._rank)
        m.d.comb += [
            table.load.eq(sequencer.starting & sequencer.changed),
            table.choice.eq(self._table.number(choices, len(table.choice), self._rank)),
            Value.cast(table.codes).eq(Cat(code[:NIBBLE] for code in codes)),
        ]
        self.loading = table.loading
        return [Value.cast(table.values[lane]) for lane in range(len(codes))]

    def _unpack_scales(
        self, group: int, codes: dict[str, Value], o: "data.View[data.StructLayout]"
    ) -> None:
        d_finite, dmin_finite = Signal(name=f"d_finite{group}"), Signal(name=f"dmin_finite{group}")
        outputs = {
            "sc": [o.sc],
            "m": [o.m],
            "d": [o.d.significand, o.d.exponent, o.d.negative, d_finite],
            "dmin": [o.dmin.significand, o.dmin.exponent, o.dmin.negative, dmin_finite],
        }
        for name, parts in outputs.items():
            code = self._p.carry(codes[name])
            for part, output in enumerate(parts):
                functions = {step: step.scales[group][name].functions[part] for step in self._steps}
                self._m.d.comb += output.eq(
                    self._apply(f"{name}{group}", functions, code, len(output))
                )
        k = self._table.number({step: step.format.k for step in self._steps}, len(o.k), self._rank)
        self._m.d.comb += [o.k.eq(k), o.finite.eq(d_finite & dmin_finite)]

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
