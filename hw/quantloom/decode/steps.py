"""A step is one cycle's share of a block. All that a decoder does is planned step by step."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import NamedTuple, TypeAlias

from quantloom.formats import GROUP, BlockFormat
from quantloom.formats.expressions import Bit, Bits, Lookup, Table
from quantloom.formats.formulas import Formula, LaneFormula

Reader: TypeAlias = tuple[str | int, ...]
"""A name for the wire that takes a bit."""


@dataclass(frozen=True)
class Entry:
    """What one port looks up: some columns of a codebook's row."""

    table: Table
    index: Bits
    columns: tuple[int, ...]


class Lane(NamedTuple):
    """How a step makes one `q`: from what was read `age` steps before, by that port if a row."""

    formula: LaneFormula
    age: int = 0
    port: int = 0


@dataclass(eq=False)
class Step:
    """One cycle of one format. `row` is its place in the step table.

    A step without lanes gives nothing, and only reads for those that follow.
    """

    format: BlockFormat
    row: int
    lanes: dict[int, Lane] = field(default_factory=dict)
    numbers: dict[str, Formula] = field(default_factory=dict)
    """Its scales, and the like, by name."""
    entries: dict[int, Entry] = field(default_factory=dict)
    """By port."""
    lane_reads: list[tuple[Reader, Bit]] = field(default_factory=list)

    def reads(self) -> Iterator[tuple[Reader, Bit]]:
        """Every bit of the block that the windows must show."""
        yield from self.lane_reads
        for port, entry in self.entries.items():
            yield from ((("index", port, place), bit) for place, bit in enumerate(entry.index.bits))
        for name, formula in self.numbers.items():
            yield from (((name, place), bit) for place, bit in enumerate(formula.inputs))


class Turn(NamedTuple):
    """The groups of a block that one step reads, and those that it gives."""

    reads: tuple[int, ...]
    gives: range


@cache
def turns(format: BlockFormat, weights: int, lanes: int) -> tuple[Turn, ...]:
    """Return how a block is given `weights` at a time by a decoder with `lanes` full lanes.

    A wider step gets no more windows or ROM ports than a step of `lanes` bytes would need. If its
    bits lie further apart, they are read over several steps, along with those of later groups that
    lie in the same places, and wait in registers.
    """
    count, groups = weights // GROUP, range(len(format.groups))
    given = [groups[first : first + count] for first in groups[::count]]

    def fits(chosen: Sequence[int]) -> bool:
        nibbles, rows = _sources(format, chosen)
        return len(nibbles) <= 2 * lanes and len(rows) <= lanes

    if weights <= lanes or all(map(fits, given)):
        return tuple(Turn(tuple(each), each) for each in given)

    unread, planned = list(groups), []
    for wanted in given:
        while True:
            read: list[int] = []
            for group in (group for group in wanted if group in unread):
                read += [group] if not read or fits([*read, group]) else []
            shown = _sources(format, read)
            read = [group for group in unread if _sources(format, [*read, group]) == shown]
            unread = [group for group in unread if group not in read]
            complete = not set(wanted) & set(unread)
            planned.append(Turn(tuple(read), wanted if complete else range(0)))
            if complete:
                break
    return tuple(planned)


def _sources(
    format: BlockFormat, groups: Sequence[int]
) -> tuple[set[int], set[tuple[Table, Bits]]]:
    """The nibbles of the block, and the rows of codebooks, that these groups' `q` come from."""
    lanes = [lane for group in groups for lane in format.groups[group].lanes]
    rows = {(lane.entry.table, lane.entry.index) for lane in lanes if lane.entry is not None}
    bits = [*(bit for lane in lanes for bit in lane.inputs), *(b for _, i in rows for b in i.bits)]
    return {place // 4 for bit in bits for place in bit}, rows


def steps_of(
    format: BlockFormat,
    first_row: int,
    plan: Sequence[Turn],
    formulas: Mapping[int, Sequence[LaneFormula]],
    shares_rows: bool,
) -> list[Step]:
    """Return a format's steps, without their numbers. `formulas` has each group's lanes.

    With `shares_rows`, lanes that want the same row of a codebook take it from one port.
    Otherwise each lane looks up its own column.
    """
    steps = [Step(format, first_row + number) for number in range(len(plan))]
    read_in = {group: number for number, turn in enumerate(plan) for group in turn.reads}
    for number, turn in enumerate(plan):
        for slot, group in enumerate(turn.gives):
            age, reading = number - read_in[group], steps[read_in[group]]
            for lane, formula in enumerate(formulas[group], GROUP * slot):
                port = lane
                if formula.entry is not None:
                    port = _port(reading.entries, formula.entry, None if shares_rows else lane)
                steps[number].lanes[lane] = Lane(formula, age, port)
                inputs = enumerate(formula.inputs, formula.level_bits)
                reading.lane_reads += [(("code", lane, age, place), bit) for place, bit in inputs]
    return steps


def _port(entries: dict[int, Entry], lookup: Lookup, own: int | None) -> int:
    if own is not None:
        entries[own] = Entry(lookup.table, lookup.index, (lookup.column,))
        return own
    entry = Entry(lookup.table, lookup.index, tuple(range(lookup.table.rows.shape[1])))
    port = next((port for port, other in entries.items() if other == entry), len(entries))
    entries[port] = entry
    return port
