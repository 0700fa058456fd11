"""Says when registers have work to do, so that an ASIC's synthesis can stop their clock otherwise.

Only the export with clock gating acts on it. An FPGA would spend routing on the enables, and an
ungated ASIC a multiplexer for each bit. So a design must be right whether they hold or not.
"""

from collections.abc import Hashable, Iterable, Mapping
from typing import Any

from amaranth import Const, Elaboratable, Module, Signal, Value
from amaranth.hdl import ValueLike

from quantloom.lib.asic import Asic

ALWAYS: Value = Const(1, 1)


class Enables(Elaboratable):
    """A part of `m` with no logic, which tells the platform what `add` was given."""

    def __init__(self, m: Module) -> None:
        self._given: list[tuple[Value, Value]] = []
        m.submodules += self

    def add(self, condition: ValueLike, *registers: ValueLike) -> None:
        """Do as `only_when` does."""
        if condition is not ALWAYS:
            self._given += [(Value.cast(condition), Value.cast(each)) for each in registers]

    def elaborate(self, platform: object) -> Module:
        if isinstance(platform, Asic):
            platform.enables.extend(self._given)
        return Module()


def only_when(m: Module, condition: ValueLike, *registers: ValueLike) -> None:
    """Let registers, or slices of them, keep their value in the cycles without `condition`.

    Such a hold yields to the unit's reset, but not to a `ResetInserter`. A register with several
    conditions needs them all to change. A memory's port is given by its `data`. A condition that
    reads its own registers must never be unknown after reset.
    """
    Enables(m).add(condition, *registers)


def lingering(m: Module, name: str, condition: Value, cycles: int) -> Value:
    """Return what is high with `condition`, and for so many cycles after it or after reset."""
    left = Signal(range(-1, cycles), name=f"{name}_left", init=cycles - 1)
    with m.If(condition):
        m.d.sync += left.eq(left.init)
    with m.Elif(~left[-1]):
        m.d.sync += left.eq(left - 1)
    return condition | ~left[-1]


class FormatUse:
    """Says which parts a job needs, from a steady `code` of its format.

    While `is_early` it needs them all. If that lasts until the job's first step has passed, a part
    that then stands still holds what it gave for some step. That must be the same for all steps,
    bit for bit, or else be what nothing reads: two stages may stop on different ones.
    """

    def __init__(self, code: Value, codes: Mapping[Any, int], is_early: Value) -> None:
        self._code, self._codes, self._is_early = code, codes, is_early
        self._made = {frozenset(codes): ALWAYS}

    def by(self, formats: Iterable[Hashable]) -> Value:
        """Return whether a part is needed that only these formats use."""
        users = frozenset(formats)
        if users not in self._made:
            self._made[users] = self._is_early | self.is_one_of(users)
        return self._made[users]

    def is_one_of(self, formats: Iterable[Hashable]) -> Value:
        """Return whether the job has one of these."""
        return self._code.matches(*sorted({self._codes[each] for each in formats}))
