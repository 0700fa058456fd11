"""What the flow needs of a Liberty file: a cell to stand for drivers, and the cells' energies."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from statistics import fmean

import numpy as np

from quantloom.errors import InputError

_COMMENT = re.compile(r"(?s)/\*.*?\*/|\\\s*?\n")
_STATEMENT = re.compile(r'(\w+)\s*(?::\s*("[^"]*"|[^;\n]*)|\(((?:"[^"]*"|[^)"])*)\)\s*(\{)?)|\}')
_NUMBER = re.compile(r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?")
_PREFIXES = {"": 1.0, "m": 1e-3, "u": 1e-6, "n": 1e-9, "p": 1e-12, "f": 1e-15}


@dataclass(eq=False)
class Group:
    """A group, such as `cell (INV) {...}`, with its attributes as text."""

    kind: str
    name: str
    values: dict[str, str] = field(default_factory=dict)
    groups: list["Group"] = field(default_factory=list)

    def all(self, *kinds: str) -> list["Group"]:
        """Return the groups of those kinds that it holds."""
        return [group for group in self.groups if group.kind in kinds]

    def number(self, name: str) -> float:
        """Return an attribute, or zero if it has none."""
        if not _NUMBER.fullmatch(text := self.values.get(name, "0")):
            raise InputError(f"`{name}` of {self.kind} {self.name!r} is no number: {text!r}")
        return float(text)

    def numbers(self, name: str) -> list[float]:
        """Return an attribute that is a list."""
        return list(map(float, _NUMBER.findall(self.values[name])))


class Library:
    """Loads and slews are in the file's own units."""

    def __init__(self, path: Path | str) -> None:
        if not Path(path).is_file():
            raise InputError(f"there is no Liberty file {str(path)!r}")
        self.data = Path(path).read_bytes()
        if not (found := _parse(self.data.decode("latin-1")).all("library")):
            raise InputError(f"{str(path)!r} is no Liberty file in plain text: it has no `library`")
        self._top, self.name = found[0], found[0].name
        self.cells = {cell.name: cell for cell in self._top.all("cell")}
        self._templates = {
            group.name: group for group in self._top.groups if "template" in group.kind
        }

    @cached_property
    def weakest_inverter(self) -> tuple[str, float]:
        """Its name, and its input's load in femtofarads."""
        found = []
        for cell in self.cells.values():
            pins = sorted(cell.all("pin"), key=lambda pin: pin.values.get("direction", ""))
            if len(pins) == 2 and "three_state" not in pins[1].values:
                function = re.sub(r"[ ()]", "", pins[1].values.get("function", ""))
                if function in (f"!{pins[0].name}", f"{pins[0].name}'"):
                    found.append((pins[0].number("capacitance"), cell.name))
        if not found:
            raise InputError(f"the library {self.name!r} has no inverter")
        load, name = min(found)
        return name, load * self.farads / 1e-15

    @property
    def has_energies(self) -> bool:
        """Some files are for timing alone."""
        return any(pin.all("internal_power") for c in self.cells.values() for pin in c.all("pin"))

    @cached_property
    def volts(self) -> float:
        """The supply."""
        if not self._top.number("nom_voltage"):
            raise InputError(f"the library {self.name!r} has no `nom_voltage`")
        return self._top.number("nom_voltage") * self._unit("voltage_unit", "V")

    @cached_property
    def farads(self) -> float:
        """The unit of loads."""
        return self._unit("capacitive_load_unit", "[fF]")

    def leakage_watts(self, cell: str) -> float:
        """Return a cell's leakage."""
        leakage = self.cells[cell].number("cell_leakage_power")
        return leakage and leakage * self._unit("leakage_power_unit", "W")

    def slew(self, pin: Group, load: float) -> float:
        """Return how long an output takes to change, after a sharp edge at an input."""
        return self._mean(pin, "timing", ("rise_transition", "fall_transition"), load, 0)

    def internal_joules(self, pin: Group, load: float, slew: float) -> float:
        """Return what the cell itself spends when that pin changes, as a mean over all causes."""
        kinds = ("rise_power", "fall_power", "power")
        unit = self.farads * self._unit("voltage_unit", "V") ** 2
        return unit * self._mean(pin, "internal_power", kinds, load, slew)

    def _mean(
        self, pin: Group, arcs: str, kinds: tuple[str, ...], load: float, slew: float
    ) -> float:
        tables = [table for arc in pin.all(arcs) for table in arc.all(*kinds)]
        return fmean([self._look_up(table, load, slew) for table in tables] or [0])

    def _look_up(self, table: Group, load: float, slew: float) -> float:
        values = np.array(table.numbers("values"))
        for variable, index in self._axes(table):
            at = load if "capacitance" in variable else slew
            weights = [np.interp(at, index, row) for row in np.eye(len(index))]
            values = np.array(weights) @ values.reshape(len(index), -1)
        return float(values[0])

    def _axes(self, table: Group) -> Iterator[tuple[str, list[float]]]:
        template = self._templates.get(table.name, table)
        for axis in "123":
            if variable := template.values.get(f"variable_{axis}"):
                index = f"index_{axis}"
                yield variable, (table if index in table.values else template).numbers(index)

    def _unit(self, name: str, symbol: str) -> float:
        text = self._top.values.get(name, "")
        if not (unit := re.fullmatch(rf'([\d.]+)[ ,"]*([munpf]?){symbol}', text)):
            raise InputError(f"the library {self.name!r} has no valid `{name}`")
        return float(unit[1]) * _PREFIXES[unit[2]]


def _parse(text: str) -> Group:
    open_groups = [Group("file", "")]
    for statement in _STATEMENT.finditer(_COMMENT.sub("", text)):
        name, simple, arguments, opens = statement.groups()
        value = (simple or arguments or "").strip().strip('"')
        if opens:
            open_groups[-1].groups.append(group := Group(name, value))
            open_groups.append(group)
        elif name:
            open_groups[-1].values[name] = value
        elif len(open_groups) > 1:
            open_groups.pop()
    return open_groups[0]
