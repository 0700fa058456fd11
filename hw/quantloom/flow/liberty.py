"""A cell library: which of its cells may be used, and their loads, delays and energies.

Loads are in picofarads and times in nanoseconds, whatever the units of each file.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase
from functools import cached_property
from itertools import permutations
from os import PathLike
from pathlib import Path
from statistics import fmean

from quantloom.errors import InputError
from quantloom.flow.liberty_file import Group, LibertyFile, read_liberty

LibertyPaths = Path | str | Sequence[Path | str]

_SPECIAL_ATTRIBUTES = (
    *("dont_use", "pad_cell", "is_macro_cell", "always_on", "is_isolation_cell"),
    *("is_level_shifter", "retention_cell", "switch_cell_type", "clock_gating_integrated_cell"),
)
_SPECIAL_GROUPS = ("test_cell", "statetable", "ff_bank", "latch_bank", "bus", "bundle")
_SPECIAL_NAMES = re.compile(r"(?i)lpflow_|probe|spare|dly")
"""Cells for power domains, probing, repairs and delay, which open libraries leave unmarked."""
_IDENTIFIER = re.compile(r"\w+", re.ASCII)
"""Only such names may enter the tools' scripts."""


class Pin:
    """An input or an output of a cell."""

    def __init__(self, name: str, group: Group, file: LibertyFile) -> None:
        self.name, self.group, self.file = name, group, file
        self.function = re.sub(r"[\s()]", "", group.values.get("function", ""))

    @cached_property
    def load(self) -> float:
        """An input's capacitance."""
        edges = max(map(self.group.number, ("rise_capacitance", "fall_capacitance")))
        default = self.file.top.number("default_input_pin_cap")
        return (self.group.number("capacitance") or edges or default) * self.file.load_unit

    def delay(self, load: float) -> float:
        """Return how long after a sharp edge at an input the output changes."""
        kinds = ("cell_rise", "cell_fall")
        return self._mean(self.group.all("timing"), kinds, self.file.time_unit, load, 0)

    def slew(self, load: float) -> float:
        """Return how long that change takes."""
        kinds = ("rise_transition", "fall_transition")
        return self._mean(self.group.all("timing"), kinds, self.file.time_unit, load, 0)

    def charging_joules(self) -> float:
        """Return what a change of an input costs its driver."""
        return 1e-12 * self.load * self.file.volts**2 / 2

    def internal_joules(self, load: float, slew: float) -> float:
        """Return what the cell itself spends when the pin changes, as a mean over all causes."""
        kinds = ("rise_power", "fall_power", "power")
        unit = 1e-12 * self.file.load_unit * self.file.voltage_unit**2
        rails = _by_rail(self.group.all("internal_power"))
        return sum(self._mean(arcs, kinds, unit, load, slew) for arcs in rails)

    def _mean(
        self, arcs: Iterable[Group], kinds: Sequence[str], unit: float, load: float, slew: float
    ) -> float:
        tables = [self.file.table(table, unit) for arc in arcs for table in arc.all(*kinds)]
        return fmean([table.at(load, slew) for table in tables] or [0])


class Cell:
    """A `cell` group, with the file whose units it is in."""

    def __init__(self, group: Group, file: LibertyFile) -> None:
        self.name, self.group, self.file = group.name, group, file
        self.area = group.number("area")
        self.inputs, self.outputs = self._pins("input"), self._pins("output")
        self.flip_flop = next(iter(group.all("ff")), None)
        self.latch = next(iter(group.all("latch")), None)

    @property
    def is_ordinary(self) -> bool:
        """Whether it is a gate, a tie cell or a plain flip-flop or latch, and flows allow it.

        A flip-flop with an enable, or other logic before it, would hide that pin's load and delay
        from ABC. So such logic is made of gates.
        """
        values = self.group.values
        if any(values.get(name, "false").lower() != "false" for name in _SPECIAL_ATTRIBUTES):
            return False
        if self.group.all(*_SPECIAL_GROUPS) or _SPECIAL_NAMES.search(self.name):
            return False
        names = [self.name, *(pin.name for pin in self.inputs + self.outputs)]
        if not all(map(_IDENTIFIER.fullmatch, names)):
            return False
        if self.flip_flop and len(self._named_in("next_state")) != 1:
            return False
        if self.latch and not self._is_plain_latch:
            return False
        return bool(self.outputs) and all(
            pin.function and "three_state" not in pin.group.values for pin in self.outputs
        )

    @property
    def is_buffer(self) -> bool:
        """Whether its one output is its one input."""
        return self._has_function("{}")

    @property
    def is_inverter(self) -> bool:
        """Whether its one output is the inverse of its one input."""
        return self._has_function("!{}", "{}'")

    @property
    def is_and(self) -> bool:
        """Whether its one output is the AND of its two inputs."""
        return self._has_function("{}&{}", "{}*{}", "{}{}")

    @property
    def is_or(self) -> bool:
        """Whether its one output is the OR of its two inputs."""
        return self._has_function("{}|{}", "{}+{}")

    @cached_property
    def latch_pins(self) -> list[Pin]:
        """What opens a latch, its data, and the output that follows that, as far as it has them."""
        assert self.latch
        opener, data = self._named_in("enable"), self._named_in("data_in")
        stored = self.latch.name.partition(",")[0].strip()
        return [
            *(pin for pin in self.inputs if [pin.name] == opener),
            *(pin for pin in self.inputs if [pin.name] == data and not self._inverts("data_in")),
            *[pin for pin in self.outputs if pin.function == stored][:1],
        ]

    @property
    def opens_low(self) -> bool:
        """Whether a latch is open while its clock is low."""
        return self._inverts("enable")

    @cached_property
    def unclocked_inputs(self) -> list[Pin]:
        """A flip-flop's data, set and reset pins. A gate has none."""
        if not self.flip_flop:
            return []
        return [pin for pin in self.inputs if pin.name not in self._named_in("clocked_on")]

    @cached_property
    def leakage_watts(self) -> float:
        """The cell's own figure, or else the mean over its states, or else the file's default."""
        leakage = self.group.number("cell_leakage_power")
        if not leakage:
            for states in _by_rail(self.group.all("leakage_power")):
                overall = [state for state in states if "when" not in state.values]
                leakage += fmean(state.number("value") for state in overall or states)
        if not (leakage or "cell_leakage_power" in self.group.values):
            leakage = self.file.top.number("default_cell_leakage_power")
        return leakage and leakage * self.file.leakage_unit

    def _pins(self, direction: str) -> list[Pin]:
        return [
            Pin(name.strip(), pin, self.file)
            for pin in self.group.all("pin")
            if pin.values.get("direction") == direction
            for name in pin.name.split(",")
        ]

    @property
    def _is_plain_latch(self) -> bool:
        return len(self.inputs) == 2 and len(self.latch_pins) == 3

    def _formula(self, attribute: str) -> str:
        storage = self.flip_flop or self.latch
        assert storage
        return storage.values.get(attribute, "")

    def _named_in(self, attribute: str) -> list[str]:
        return re.findall(r"\w+", self._formula(attribute))

    def _inverts(self, attribute: str) -> bool:
        return bool(re.search("[!']", self._formula(attribute)))

    def _has_function(self, *forms: str) -> bool:
        names = [pin.name for pin in self.inputs]
        fitting = (form for form in forms if form.count("{}") == len(names))
        functions = {form.format(*order) for form in fitting for order in permutations(names)}
        return len(self.outputs) == 1 and self.outputs[0].function in functions


class Library:
    """The cells of one or several Liberty files. `dont_use` has shell patterns of cells' names."""

    def __init__(self, paths: LibertyPaths, dont_use: str | Sequence[str] = ()) -> None:
        paths = [paths] if isinstance(paths, str | PathLike) else paths
        if not paths:
            raise InputError("a library needs at least one Liberty file")
        distinct = {file.text: file for path in paths for file in read_liberty(Path(path))}
        self.files = list(distinct.values())
        self.name = " + ".join(dict.fromkeys(file.top.name for file in self.files))
        self.cells: dict[str, Cell] = {}
        for file in self.files:
            for group in file.top.all("cell"):
                if other := self.cells.get(group.name):
                    raise InputError(
                        f"the cell {group.name!r} is in both {str(other.file.path)!r} and "
                        f"{str(file.path)!r}; give the files of one corner"
                    )
                self.cells[group.name] = Cell(group, file)

        allowed = set(self.cells)
        for pattern in [dont_use] if isinstance(dont_use, str) else dont_use:
            if not (matching := {name for name in self.cells if fnmatchcase(name, pattern)}):
                raise InputError(f"no cell of the library {self.name!r} matches {pattern!r}")
            allowed -= matching
        ordinary = [self.cells[name] for name in sorted(allowed) if self.cells[name].is_ordinary]
        self.usable = [cell for cell in ordinary if not cell.latch]
        self.latches = [cell for cell in ordinary if cell.latch]

    def area_of(self, cell: Cell) -> float:
        """Return its area. OSU's latch has none, so such a one counts as the least flip-flop."""
        if cell.area or not cell.latch:
            return cell.area
        return min(other.area for other in self.usable if other.flip_flop)

    def check_complete(self) -> None:
        """Refuse a library that lacks a kind of cell which every design needs."""
        gates = [cell for cell in self.usable if not cell.flip_flop]
        found = {
            "inverter": any(cell.is_inverter for cell in gates),
            "buffer": any(cell.is_buffer for cell in gates),
            "gate with two inputs": any(len(cell.inputs) == 2 for cell in gates),
            "plain flip-flop": len(gates) < len(self.usable),
        }
        if missing := [kind for kind, is_there in found.items() if not is_there]:
            raise InputError(
                f"the library {self.name!r} has no {' and no '.join(missing)} that may be used; "
                "if it comes in several files, give them all"
            )

    @property
    def weakest_inverter(self) -> Cell:
        """The one with the least load at its input."""
        inverters = (cell for cell in self.usable if cell.is_inverter)
        return min(inverters, key=lambda cell: cell.inputs[0].load)

    def buffer_for(self, load: float) -> Cell:
        """Return the buffer with the least product of area and delay at that load."""
        buffers = (cell for cell in self.usable if cell.is_buffer)
        return min(buffers, key=lambda cell: cell.area * cell.outputs[0].delay(load))

    def tie(self, level: int) -> tuple[Cell, Pin] | None:
        """Return the smallest cell that gives a constant 0 or 1, with that output."""
        pins = ((cell, pin) for cell in self.usable if not cell.inputs for pin in cell.outputs)
        ties = [(cell, pin) for cell, pin in pins if pin.function == str(level)]
        return min(ties, key=lambda tie: tie[0].area, default=None)

    @property
    def has_energies(self) -> bool:
        """Some files are for timing alone."""
        pins = (pin for cell in self.usable for pin in cell.inputs + cell.outputs)
        return any(pin.group.all("internal_power") for pin in pins)


def _by_rail(groups: Iterable[Group]) -> list[list[Group]]:
    """A library may give power for each supply pin apart. Those figures add up."""
    rails = defaultdict(list)
    for group in groups:
        rails[group.values.get("related_pg_pin")].append(group)
    return list(rails.values())
