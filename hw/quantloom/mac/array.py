# amaranth: UnusedElaboratable=no
"""The MAC array."""

from collections.abc import Iterator, Mapping
from functools import cached_property

from amaranth import Cat, Module, Mux, Signal, Value
from amaranth.hdl import ShapeLike
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import ceil_log2

from quantloom.arith.term import Flag
from quantloom.lib.logic import Struct, pack
from quantloom.lib.pipeline import CreditFifo, Pipeline
from quantloom.lib.unit import EVERYTHING, LOGIC, Saving, StreamUnit
from quantloom.mac.cell import Cell
from quantloom.mac.config import MacConfig
from quantloom.mac.drain import take_turns
from quantloom.mac.finish import Finisher, settings_layout
from quantloom.mac.operands import Operands
from quantloom.mac.ports import NOTES, input_layout, output_layout, selected, setting_fields


class MacArray(StreamUnit):
    """Computes a tile of `D = A @ B + C`, exactly, with one rounding.

    Each beat of `i` has `lanes` elements along K for each row of A and each column of B. After the
    one marked `last`, `o` gives the tile's results row by row, `rounders` a beat, the first one
    `latency` cycles later. Tiles of at least `config.turns` beats follow without a gap.
    """

    name = "mac"

    i: stream.Interface
    o: stream.Interface

    def __init__(self, config: MacConfig | None = None) -> None:
        self.config = config = config or MacConfig()
        super().__init__(
            {
                "i": In(stream.Signature(input_layout(config))),
                "o": Out(stream.Signature(output_layout(config))),
            }
        )

    @property
    def latency(self) -> int:
        """Cycles from taking a tile's last beat to offering its first results."""
        return self._built[1]

    def constants(self) -> Mapping[str, int]:
        config = self.config
        sizes = {name: getattr(config, name) for name in ("rows", "cols", "lanes", "rounders")}
        sizes |= {"turns": config.turns, "max_beats": config.max_beats, "latency": self.latency}
        codes = {
            f"{setting}_{name}": code
            for setting in setting_fields(config)
            for name, code in config.choices[setting].items()
        }
        flags = {f"flag_{flag.name}": flag.value for flag in Flag}
        return {name.upper(): value for name, value in (sizes | codes | flags).items()}

    def fingerprint(self) -> str:
        return repr(self.config)

    def savings(self) -> Iterator[Saving]:
        config = self.config
        yield config.lanes > 1, "fewer --lanes", (*LOGIC, "dsps")
        yield config.cells > 1, "fewer --rows or --cols", EVERYTHING
        yield len(config.modes) > 1, "fewer --modes", LOGIC
        yield config.rounders > 1, "--rounders 1", EVERYTHING
        yield bool(config.scales), "no --activations and no --outputs", EVERYTHING

    def port_notes(self) -> Mapping[str, str]:
        return NOTES

    def elaborate(self, platform: object) -> Module:
        return self._built[0]

    @cached_property
    def _built(self) -> tuple[Module, int]:
        m = Module()
        taken = Signal()
        m.d.comb += taken.eq(self.i.valid & self.i.ready)
        p = Pipeline(m, taken)
        cells, settings = self._sum(m, p)

        drain, turns, last = take_turns(m, cells[0].o.valid, self._queues(cells, settings))
        finishers = [Finisher(self.config) for _ in turns]
        for index, (finisher, turn) in enumerate(zip(finishers, turns, strict=True)):
            m.submodules[f"finisher{index}"] = finisher
            m.d.comb += [finisher.i.valid.eq(drain.valid), finisher.i.payload.eq(turn)]
        for number in range(finishers[0].latency):
            drain.stage(f"finishing{number}")
            last = drain.reg("last", last)

        latency = p.latency + drain.latency
        queue = self._queue(m, latency)
        m.d.comb += [
            queue.i.valid.eq(drain.valid),
            queue.i.payload.value.eq(Cat(each.o.payload.value for each in finishers)),
            queue.i.payload.flags.eq(Cat(each.o.payload.flags for each in finishers)),
            queue.i.payload.last.eq(last),
        ]
        return m, latency + CreditFifo.LATENCY

    def _sum(self, m: Module, p: Pipeline) -> tuple[list[Cell], Struct]:
        """Build the cells, and return them with the settings of the sums that they hold."""
        config, beat = self.config, self.i.payload
        in_mode = {mode: selected(config, beat, "mode", mode) for mode in config.modes}
        if len(config.modes) > 1:
            # A mode's select reaches every operand bit, which is too far to go after decoding it.
            p.stage("taken")
            in_mode = {mode: p.reg(mode, value) for mode, value in in_mode.items()}
            beat = p.reg("beat", beat)

        operands, valid = Operands(config), p.valid
        p.stage("operand")
        rows = [
            Cat(p.reg(f"a{row}_{k}", operands.a(word, in_mode)) for k, word in enumerate(words))
            for row, words in enumerate(beat.a)
        ]
        columns = [
            Cat(
                p.reg(
                    f"b{column}_{k}",
                    operands.b(word, beat.position[column][k] if config.sparse else 0, in_mode),
                )
                for k, word in enumerate(words)
            )
            for column, words in enumerate(beat.b)
        ]
        last = p.reg("last", beat.last)
        settings = p.reg("settings", self._settings(m, beat, valid))

        cells = []
        for row, a in enumerate(rows):
            for column, b in enumerate(columns):
                m.submodules[f"cell{row}_{column}"] = cell = Cell(config)
                operand = cell.i.payload
                m.d.comb += [operand.a.eq(a), operand.b.eq(b), operand.last.eq(last)]
                m.d.comb += cell.i.valid.eq(p.valid)
                if config.addend:
                    m.d.comb += operand.c.eq(p.reg(f"c{row}_{column}", beat.c[row][column]))
                cells.append(cell)

        for number in range(cells[0].latency):
            valid = p.valid
            p.stage(f"summing{number}")
        held = Signal(settings.shape().size, name="held_settings", reset_less=True)
        m.d.sync += held.eq(Mux(valid & p.carry(last), p.carry(settings), held))
        return cells, data.View(settings.shape(), held)

    def _settings(self, m: Module, beat: Struct, valid: Value) -> Struct:
        """A beat's codes and scales, and whether its sum is too long or has an unknown code."""
        config = self.config
        # Counts down past zero and stays there, so that the sign bit alone says "too long".
        beats_left = Signal(range(-1, config.max_beats), init=config.max_beats - 1)
        too_long = beats_left[-1]
        counted = Mux(valid & ~too_long, beats_left - 1, beats_left)
        m.d.sync += beats_left.eq(Mux(valid & beat.last, beats_left.init, counted))
        known = Cat(selected(config, beat, name, *codes) for name, codes in config.choices.items())

        names = (*setting_fields(config), *config.scales)
        fields: dict[str, ShapeLike] = {name: input_layout(config).members[name] for name in names}
        values = {name: beat[name] for name in names}
        layout = data.StructLayout({**fields, "refused": 1})
        return pack(layout, **values, refused=too_long | ~known.all())

    def _queues(self, cells: list[Cell], settings: Struct) -> list[list[Value]]:
        """For each rounder, its cells' sums and settings in the order of their turns."""
        config, layout = self.config, settings_layout(self.config)
        options = []
        for index, cell in enumerate(cells):
            fields = {name: settings[name] for name in layout.members}
            fields |= {name: settings[name][index % config.cols] for name in config.scales}
            options.append(Cat(cell.o.payload, pack(layout, **fields)))
        return [options[first :: config.rounders] for first in range(config.rounders)]

    def _queue(self, m: Module, latency: int) -> CreditFifo:
        """Build the output FIFO, and take a tile's last beat only once its results have room."""
        turns = self.config.turns
        in_flight = latency + CreditFifo.ROUND_TRIP + turns - 1
        # One entry is the FIFO's output register; a power of two makes the rest's pointers cheap.
        depth = (1 << ceil_log2(in_flight - 1)) + 1
        m.submodules.queue = queue = CreditFifo(output_layout(self.config), depth)
        wiring.connect(m, queue.o, wiring.flipped(self.o))

        ending = self.i.valid & self.i.payload.last
        if turns == 1:
            m.d.comb += [self.i.ready.eq(queue.available), queue.claim.eq(ending & queue.available)]
            return queue

        # Credits for all turns but one are claimed ahead, one a cycle. That also spaces last beats
        # far enough apart for the cells to keep their sums until their turns.
        owed = Signal(range(-1, turns - 1), init=turns - 2)
        reserved = owed[-1]
        m.d.comb += [
            self.i.ready.eq(queue.available & (reserved | ~ending)),
            queue.claim.eq(queue.available & (~reserved | ending)),
        ]
        with m.If(queue.claim):
            m.d.sync += owed.eq(Mux(reserved, owed.init, owed - 1))
        return queue
