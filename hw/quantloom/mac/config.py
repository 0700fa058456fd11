"""The MAC array's parameters."""

from collections.abc import Iterable
from dataclasses import dataclass

from quantloom.arith.floats import BF16, E4M3, E5M2, FP16
from quantloom.arith.term import MAX_PRODUCTS
from quantloom.errors import InputError, choose, require_one_of, require_range

# A name's place in these tuples is its code on the ports, whatever was generated.
MODES = ("fp16", "int8", "ternary", "bf16", "e4m3", "e5m2")
ACTIVATIONS = ("none", "relu", "gelu", "silu")
OUTPUTS = ("wide", "fp16", "int8")

FLOAT_TYPES = {"fp16": FP16, "bf16": BF16, "e4m3": E4M3, "e5m2": E5M2}
TABLE_ACTIVATIONS = ("gelu", "silu")
TRIT_BITS = 2

GROUP = 4
KEPT = 2
"""A sparse B has at most `KEPT` non-zeros in each `GROUP` along K."""

MAX_SIDE = 256
MAX_LANES_IN_ALL = 4096


@dataclass(frozen=True)
class MacConfig:
    """`rows` x `cols` cells, each of which takes `lanes` products a cycle."""

    modes: tuple[str, ...] = ("fp16", "int8", "ternary")
    rows: int = 2
    cols: int = 2
    lanes: int = 4
    rounders: int = 1
    """Results a cycle. The cells take turns at them."""
    addend: bool = False
    """Add C, in FP32 or INT32, to each sum before it is rounded."""
    sparse: bool = False
    """Take B as its 2:4 non-zeros and their positions, and twice as much of A."""
    activations: tuple[str, ...] = ()
    """The activations to choose from, beside `none`."""
    outputs: tuple[str, ...] = ()
    """The types to convert results to, beside `wide`, which is FP32 or INT32."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "modes", _names("mode", self.modes, MODES))
        for field, kind, choices in (
            ("activations", "activation", ACTIVATIONS),
            ("outputs", "output", OUTPUTS),
        ):
            names = _names(kind, getattr(self, field), choices)
            object.__setattr__(self, field, tuple(name for name in names if name != choices[0]))
        if not self.modes:
            raise InputError(f"the array needs a mode; choose from {', '.join(MODES)}")
        for field in ("rows", "cols", "lanes"):
            require_range(field, getattr(self, field), 1, MAX_SIDE)
            object.__setattr__(self, field, int(getattr(self, field)))
        require_range("rows x cols x lanes", self.cells * self.lanes, 1, MAX_LANES_IN_ALL)
        divisors = [count for count in range(1, self.cells + 1) if self.cells % count == 0]
        require_one_of(f"rounders for {self.rows} x {self.cols} cells", self.rounders, divisors)
        object.__setattr__(self, "rounders", int(self.rounders))
        if self.sparse and self.lanes % KEPT:
            raise InputError(f"a sparse array needs an even number of lanes, not {self.lanes}")

    @property
    def cells(self) -> int:
        return self.rows * self.cols

    @property
    def turns(self) -> int:
        """The output beats for each tile of `rows` x `cols` results."""
        return self.cells // self.rounders

    @property
    def max_beats(self) -> int:
        """The input beats of the longest sum."""
        return -(-MAX_PRODUCTS // self.lanes)

    @property
    def a_lanes(self) -> int:
        """The elements of each row of A in a beat."""
        return self.lanes * GROUP // KEPT if self.sparse else self.lanes

    @property
    def float_modes(self) -> tuple[str, ...]:
        return tuple(mode for mode in self.modes if mode in FLOAT_TYPES)

    @property
    def integer_modes(self) -> tuple[str, ...]:
        return tuple(mode for mode in self.modes if mode not in FLOAT_TYPES)

    @property
    def tables(self) -> tuple[str, ...]:
        """The activations that come from a table."""
        return tuple(name for name in self.activations if name in TABLE_ACTIVATIONS)

    @property
    def scales(self) -> tuple[str, ...]:
        """The ports that hold an FP32 factor for each column."""
        needed = {
            "sum_scale": self.integer_modes and (self.tables or "fp16" in self.outputs),
            "scale": "int8" in self.outputs,
        }
        return tuple(name for name, present in needed.items() if present)

    @property
    def choices(self) -> dict[str, dict[str, int]]:
        """For each setting that is chosen at run time, the codes that were generated, by name."""
        return {
            "mode": _codes(self.modes, MODES),
            "activation": _codes((ACTIVATIONS[0], *self.activations), ACTIVATIONS),
            "output": _codes((OUTPUTS[0], *self.outputs), OUTPUTS),
        }


def _names(kind: str, given: Iterable[str], choices: tuple[str, ...]) -> tuple[str, ...]:
    """In the order of `choices`, so that equal sets generate equal Verilog."""
    names = {choose(kind, name, choices) for name in ([given] if isinstance(given, str) else given)}
    return tuple(name for name in choices if name in names)


def _codes(names: Iterable[str], choices: tuple[str, ...]) -> dict[str, int]:
    return {name: choices.index(name) for name in names}
