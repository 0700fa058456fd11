"""Decides which read windows a decoder has, and where each one looks in each step.

A step's bits are cut into pieces. A first pass adds or widens windows until every step's pieces
fit. A second moves pieces to where other steps have already paid for the same wires.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cache, reduce
from itertools import groupby, pairwise
from operator import or_

from quantloom.decode.steps import Step
from quantloom.decode.windows import BLOCK_RAM_WIDTH, WindowShape

_NEAR_BYTES = 2
"""Bytes of a field that are no further apart stay in one piece."""
_SHORT_BYTES = 4
"""A piece of so many or more is cut into its low and its high nibbles."""
_MAX_WHOLE_BYTES = 8
"""Past this, two windows of nibbles are better: they spare each lane its own choice of nibble."""
_MAX_PIECES = 10
"""Bounds the search, and the windows that a scattered format can ask for."""
_BLOCK_RAM_LUTS = 100
"""What a block RAM is worth."""
_WIRING_ROUNDS = 3
_NEW = -1


@dataclass(frozen=True)
class View:
    """Where a window looks: the block's byte at its top, and which nibbles if it takes only one."""

    last: int
    nibble: int | None


@dataclass(frozen=True)
class Placement:
    """One step's view for each window that it uses, and the window that gives each block bit."""

    views: dict[int, View]
    window_of: dict[int, int]


@dataclass(frozen=True)
class Plan:
    """The windows, and each step's use of them."""

    windows: tuple[WindowShape, ...]
    placements: dict[Step, Placement]

    def views(self, window: int) -> dict[Step, View]:
        """Where that window looks, in the steps that use it."""
        used = self.placements.items()
        return {step: each.views[window] for step, each in used if window in each.views}

    def rings(self) -> list[list[int]]:
        """The windows of each ring. Like ones that never look at different bytes share one."""

        def can_share(one: int, other: int) -> bool:
            a, b = self.views(one), self.views(other)
            agree = all(a[step].last == b[step].last for step in a.keys() & b.keys())
            return agree and self.windows[one] == self.windows[other]

        rings: list[list[int]] = []
        for window in range(len(self.windows)):
            fitting = (ring for ring in rings if all(can_share(window, other) for other in ring))
            if not (ring := next(fitting, [])):
                rings.append(ring)
            ring.append(window)
        return rings

    def tap(self, step: Step, place: int) -> tuple[int, int]:
        """The window, and the bit of it, that show the block's bit at `place` during `step`."""
        placement = self.placements[step]
        window = placement.window_of[place]
        shape = self.windows[window]
        byte = shape.bytes - 1 - (placement.views[window].last - place // 8)
        return window, byte * shape.bits_a_byte + place % shape.bits_a_byte


@dataclass(frozen=True)
class _Extent:
    first: int
    last: int
    nibble: int | None

    @property
    def shape(self) -> WindowShape:
        """The least window that shows it."""
        return WindowShape(self.last - self.first + 1, 8 if self.nibble is None else 4)

    def __or__(self, other: "_Extent") -> "_Extent":
        nibble = self.nibble if self.nibble == other.nibble else None
        return _Extent(min(self.first, other.first), max(self.last, other.last), nibble)


@dataclass(frozen=True)
class _Piece:
    extent: _Extent
    places: tuple[int, ...]


@dataclass(frozen=True)
class _Choice:
    """Some neighbouring pieces, given to one window."""

    pieces: range
    extent: _Extent
    window: int
    last: int


_Price = Callable[[range, _Extent, int], tuple[float, int]]
"""The cost of showing these pieces in that window, and the best byte to have at its top."""


def plan_windows(steps: Sequence[Step], bus_bytes: int, lanes: int) -> Plan:
    """Find windows that serve all steps, with few wires behind them."""
    pieces = {step: _pieces(step, lanes) for step in steps}
    extents = dict.fromkeys(tuple(piece.extent for piece in each) for each in pieces.values())
    windows: list[WindowShape] = []
    for each in sorted(extents, key=_spread, reverse=True):
        _make_room(windows, each, bus_bytes)
    windows = _trimmed(sorted(windows, key=lambda shape: shape.bytes, reverse=True), extents)
    return Plan(tuple(windows), _Wiring(windows, pieces).placements())


def _pieces(step: Step, longest: int) -> list[_Piece]:
    places = sorted({place for _, bit in step.reads() for place in bit})
    fields = {byte: step.format.field_at(8 * byte) for byte in {place // 8 for place in places}}
    runs: list[list[int]] = []
    for place in places:
        byte = place // 8
        first, before = (runs[-1][end] // 8 if runs else byte for end in (0, -1))
        is_near = byte - before <= _NEAR_BYTES and byte - first < longest
        if not (runs and is_near and fields[byte] == fields[before]):
            runs.append([])
        runs[-1].append(place)
    while len(runs) > _MAX_PIECES:
        closest = min(range(1, len(runs)), key=lambda n: runs[n][0] - runs[n - 1][-1])
        runs[closest - 1] += runs.pop(closest)

    pieces = []
    for run in runs:
        is_long = run[-1] // 8 - run[0] // 8 + 1 >= _SHORT_BYTES
        halves = [[place for place in run if place // 4 % 2 == half] for half in (0, 1)]
        for part in filter(None, halves if is_long else [run]):
            nibble = halves.index(part) if part in halves else None
            pieces.append(_Piece(_Extent(part[0] // 8, part[-1] // 8, nibble), tuple(part)))
    return pieces


def _spread(extents: Sequence[_Extent]) -> int:
    """How many distant places a step reads. Such steps choose first, having the least choice."""
    return sum(after.first - before.last > _SHORT_BYTES for before, after in pairwise(extents))


def _cheapest(extents: Sequence[_Extent], windows: Sequence[int], price: _Price) -> list[_Choice]:
    """Share out pieces in address order, a run of them to each window, at the least total price.

    If they do not fit, there are no choices.
    """
    # For the first n pieces, the best way for each set of windows that they might use up.
    best: list[dict[int, tuple[float, list[_Choice]]]] = [{} for _ in range(len(extents) + 1)]
    best[0][0] = (0, [])
    for start, extent in enumerate(extents):
        for stop in range(start + 1, len(extents) + 1):
            extent |= extents[stop - 1]
            for window in windows:
                cost, last = price(range(start, stop), extent, window)
                if cost == math.inf:
                    continue
                choice = _Choice(range(start, stop), extent, window, last)
                taken = 0 if window == _NEW else 1 << window
                for used, (total, choices) in best[start].items():
                    rival = best[stop].get(used | taken)
                    if not used & taken and (rival is None or total + cost < rival[0]):
                        best[stop][used | taken] = (total + cost, [*choices, choice])
    return min(best[-1].values(), key=lambda way: way[0], default=(0, []))[1]


def _make_room(windows: list[WindowShape], extents: Sequence[_Extent], bus_bytes: int) -> None:
    def price(pieces: range, extent: _Extent, window: int) -> tuple[float, int]:
        if window == _NEW:
            return _luts(extent.shape, bus_bytes), extent.last
        shape = windows[window]
        return _luts(shape | extent.shape, bus_bytes) - _luts(shape, bus_bytes), extent.last

    for choice in _cheapest(extents, [*range(len(windows)), _NEW], price):
        if choice.window == _NEW:
            windows.append(choice.extent.shape)
        else:
            windows[choice.window] |= choice.extent.shape


def _trimmed(windows: list[WindowShape], steps: Collection[Sequence[_Extent]]) -> list[WindowShape]:
    """Take back the bytes that early steps asked for and later windows have made needless."""

    def fits(shapes: list[WindowShape], extents: Sequence[_Extent]) -> bool:
        def price(pieces: range, extent: _Extent, window: int) -> tuple[float, int]:
            return 0 if shapes[window].covers(extent.shape) else math.inf, extent.last

        return not extents or bool(_cheapest(extents, range(len(shapes)), price))

    for n in range(len(windows)):
        while windows[n].bytes:
            trial = [*windows]
            trial[n] = replace(windows[n], bytes=windows[n].bytes - 1)
            if not all(fits(trial, extents) for extents in steps):
                break
            windows = trial
    return [shape for shape in windows if shape.bytes]


@cache
def _luts(shape: WindowShape, bus_bytes: int) -> float:
    """An estimate: a LUT for each two-way choice in the shifter, and the ring's worth."""
    if not shape.is_nibbles and shape.bytes > _MAX_WHOLE_BYTES:
        return math.inf
    row_bytes = shape.row_bytes(bus_bytes)
    shifter = sum(shape.bytes + (1 << level) - 1 for level in range((bus_bytes - 1).bit_length()))
    nibble_choice = row_bytes if shape.is_nibbles else 0
    ring = _BLOCK_RAM_LUTS * 8 * row_bytes / BLOCK_RAM_WIDTH
    return shape.bits_a_byte * (shifter + nibble_choice) + ring


class _Wiring:
    """Places pieces so that few distinct wires run from window bits to those that read them.

    A set of wires is an integer, with a bit for each pair of a window's bit and a reader. Window
    bits count down from the top byte, so moving a piece down the window shifts its set.
    """

    def __init__(self, windows: Sequence[WindowShape], pieces: dict[Step, list[_Piece]]) -> None:
        self._windows, self._pieces = windows, pieces
        numbers: dict[Hashable, int] = {}
        self._readers: dict[Step, dict[int, int]] = {step: defaultdict(int) for step in pieces}
        for step, readers in self._readers.items():
            for reader, bit in step.reads():
                for place in bit:
                    readers[place] |= 1 << numbers.setdefault(reader, len(numbers))
        self._stride = len(numbers)
        self._wires = cache(self._piece_wires)

    def placements(self) -> dict[Step, Placement]:
        """Place each format in turn, given the wires of all others, and do that a few times."""
        by_format = [list(steps) for _, steps in groupby(self._pieces, lambda step: step.format)]
        wires = [[0] * len(self._windows) for _ in by_format]
        placements = {}
        for _ in range(_WIRING_ROUNDS):
            for steps, own in zip(by_format, wires, strict=True):
                own[:] = [0] * len(own)
                known = [_union(column) for column in zip(*wires, strict=True)]
                for step in sorted(steps, key=self._step_spread, reverse=True):
                    placements[step] = self._place(step, known, own)
        return placements

    def _step_spread(self, step: Step) -> int:
        return _spread([piece.extent for piece in self._pieces[step]])

    def _piece_wires(self, step: Step, piece: int, bits_a_byte: int) -> int:
        last = self._pieces[step][piece].extent.last
        return _union(
            self._readers[step][place]
            << ((last - place // 8) * bits_a_byte + place % bits_a_byte) * self._stride
            for place in self._pieces[step][piece].places
        )

    def _run_wires(self, step: Step, pieces: range, window: int, last: int) -> int:
        bits = self._windows[window].bits_a_byte
        return _union(
            self._wires(step, piece, bits)
            << (last - self._pieces[step][piece].extent.last) * bits * self._stride
            for piece in pieces
        )

    def _place(self, step: Step, known: list[int], own: list[int]) -> Placement:
        """Place one step, and add its wires to both sets."""

        def price(pieces: range, extent: _Extent, window: int) -> tuple[float, int]:
            shape = self._windows[window]
            if not shape.covers(extent.shape):
                return math.inf, extent.last
            wires = self._run_wires(step, pieces, window, extent.last)
            # A window must not reach past its block: those bytes may not have come yet.
            lasts = range(extent.last, min(extent.first + shape.bytes, step.format.bytes))
            byte = shape.bits_a_byte * self._stride
            shared = [(wires & known[window] >> n * byte).bit_count() for n in range(len(lasts))]
            return wires.bit_count() - max(shared), lasts[shared.index(max(shared))]

        pieces = self._pieces[step]
        placement = Placement({}, {})
        for choice in _cheapest([p.extent for p in pieces], range(len(self._windows)), price):
            window = choice.window
            nibble = choice.extent.nibble if self._windows[window].is_nibbles else None
            placement.views[window] = View(choice.last, nibble)
            for piece in choice.pieces:
                placement.window_of.update(dict.fromkeys(pieces[piece].places, window))
            wires = self._run_wires(step, choice.pieces, window, choice.last)
            known[window] |= wires
            own[window] |= wires
        return placement


def _union(sets: Iterable[int]) -> int:
    return reduce(or_, sets, 0)
