"""From a lane's code to its `q`.

With many formats, logic for all their functions would be most of a lane. So each lane has a table
of 16 values instead, which is loaded when the format changes and fits LUT RAM. Logic adds only what
the code's low nibble does not settle, and that is mostly wiring.
"""

from collections.abc import Sequence
from functools import cache

import numpy as np
from amaranth import Cat, Module, Signal, Value
from amaranth.lib import data
from amaranth.lib.memory import Memory
from amaranth.lib.wiring import In, Out

from quantloom.decode.control import Switch
from quantloom.decode.functions import Truth, truths
from quantloom.decode.memories import Ram, rom
from quantloom.decode.steps import Step
from quantloom.formats import BlockFormat
from quantloom.formats.expressions import Number
from quantloom.formats.formulas import tabulate
from quantloom.lib.enables import only_when
from quantloom.lib.unit import Component

NIBBLE = 4
_ENTRIES = 1 << NIBBLE
_TERMS_WORTH_A_TABLE = 20
"""The table, its loader and what is left over cost about as much as this many terms a lane."""

Contents = tuple[int, ...]


def table_contents(steps: Sequence[Step], width: int) -> dict[BlockFormat, Contents]:
    """The table for each format, or nothing if logic alone is smaller."""
    if remainder(steps, 0, {}, width).terms <= _TERMS_WORTH_A_TABLE:
        return {}
    first_lanes = {step.format: step.lanes[0].formula for step in reversed(steps) if step.lanes}
    return {
        format: tuple(tabulate(lane.function, max(lane.code_bits, NIBBLE))[:_ENTRIES].tolist())
        for format, lane in first_lanes.items()
    }


def remainder(
    steps: Sequence[Step], lane: int, tables: dict[BlockFormat, Contents], width: int
) -> Switch[Truth]:
    """What to XOR with the table's value, as functions of the lane's code."""
    switch: Switch[Truth] = Switch()
    for step in (step for step in steps if lane in step.lanes):
        formula = step.lanes[lane].formula
        table = tables.get(step.format, (0,))
        switch.connect(step, _remainder(formula.function, formula.code_bits, table, width))
    return switch


@cache
def _remainder(
    function: Number, code_bits: int, table: Contents, width: int
) -> tuple[Truth | None, ...]:
    values = tabulate(function, code_bits)
    return truths(values ^ np.resize(table, len(values)), width)


class LevelTable(Component):
    """Gives `values[n]` for `codes[n]` a cycle later, from table `choice` as of the last `load`.

    `choice` must hold from the cycle after `load`. A step that is issued while `loading` is low,
    and with `valid` presents its codes `lead` cycles later, finds the table complete.
    """

    load: Signal
    choice: Signal
    loading: Signal
    valid: Signal
    codes: "data.View[data.ArrayLayout]"
    values: "data.View[data.ArrayLayout]"

    def __init__(self, tables: Sequence[Contents], lanes: int, width: int, lead: int) -> None:
        self._tables, self._lanes, self._width, self._lead = tables, lanes, width, lead
        super().__init__(
            {
                "load": In(1),
                "choice": In(range(len(tables))),
                "loading": Out(1),
                "valid": In(1),
                "codes": In(data.ArrayLayout(NIBBLE, lanes)),
                "values": Out(data.ArrayLayout(width, lanes)),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        count = Signal(range(_ENTRIES + 1), init=_ENTRIES)
        entry, done = count[:NIBBLE], count[NIBBLE]
        with m.If(self.load):
            m.d.sync += count.eq(0)
        with m.Elif(~done):
            m.d.sync += count.eq(count + 1)
        m.d.sync += self.loading.eq(count < _ENTRIES - self._lead)

        words = [value % (1 << self._width) for table in self._tables for value in table]
        [word] = rom(m, "tables", words, self._width, [Cat(entry, self.choice)], in_logic=True)
        writing, written = Signal(), Signal(NIBBLE, reset_less=True)
        m.d.sync += [writing.eq(~done), written.eq(entry)]
        only_when(m, ~done, word, written)
        # A copy for each lane: Yosys cannot map a memory with 16 read ports.
        for lane in range(self._lanes):
            table: Ram = Memory(shape=self._width, depth=_ENTRIES, init=[])
            m.submodules[f"table{lane}"] = table
            write, read = table.write_port(), table.read_port()
            m.d.comb += [
                write.en.eq(writing),
                write.addr.eq(written),
                write.data.eq(word),
                read.addr.eq(self.codes[lane]),
                Value.cast(self.values[lane]).eq(read.data),
            ]
            only_when(m, self.valid, read.data)
        return m
