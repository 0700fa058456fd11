"""Where in the source each cell of a flattened netlist comes from.

Registers, adders, multipliers and memories keep their origin through synthesis. A LUT has none, so
it goes with the nearest of those that it feeds.
"""

import json
import re
from collections import Counter, defaultdict, deque
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import Any

from quantloom.flow.devices import RESOURCES

_Scope = tuple[str, ...]
_Cell = Mapping[str, Any]

_WRAPPERS = ("measured", "unit")
"""Instances that only rename ports."""
_LINES = re.compile(r"([^|:]+):(\d+)\.\d+-(\d+)")
_MADE_UP_NAME = re.compile(r"_\d+_|port\$.*")
_PACKERS_SUFFIX = re.compile(r"(\$.*|_(DFF)?LC|_RAM|_DSP)$")


@dataclass(frozen=True)
class SubmoduleArea:
    """Yosys's cells in a submodule and all below it. The whole design has the name ''."""

    name: str
    luts: int
    ffs: int
    dsps: int
    brams: int


class Origins:
    """Reads Yosys's JSON netlist of the module `top`. `costs` are as a `Family` has them."""

    def __init__(self, netlist: Path, top: str, costs: Mapping[str, tuple[str, int]]) -> None:
        module = json.loads(netlist.read_bytes())["modules"][top]
        self._nets: Mapping[str, Any] = module["netnames"]
        self._cells: dict[str, _Cell] = {}
        self._scopes: dict[str, _Scope] = {}
        self._modules: dict[str, list[tuple[range, _Scope]]] = defaultdict(list)
        for name, cell in module["cells"].items():
            if cell["type"] != "$scopeinfo":
                self._cells[name] = cell
                continue
            self._scopes[name] = scope = tuple(cell["attributes"].get("hdlname", name).split())
            for file, first, last in _LINES.findall(cell["attributes"]["module_src"]):
                self._modules[file].append((range(int(first), int(last) + 1), scope))

        @cache
        def cost(kind: str) -> tuple[str, int]:
            fitting = (each for name, each in costs.items() if re.fullmatch(name, kind))
            return next(fitting, ("luts", 0))

        self._costs = {name: cost(cell["type"]) for name, cell in self._cells.items()}
        self._owners, self._anchors = self._trace()

    @cached_property
    def areas(self) -> tuple[SubmoduleArea, ...]:
        """The whole design and every submodule, each before those that it holds."""
        totals: dict[str, Counter[str]] = defaultdict(Counter)
        for name, (resource, amount) in self._costs.items():
            for submodule in self.holders(name):
                totals[submodule][resource] += amount
        return tuple(
            SubmoduleArea(name, *(totals[name][each] for each in RESOURCES))
            for name in sorted(totals)
        )

    def holders(self, cell: str) -> list[str]:
        """Return the submodules that hold a cell, from the whole design down."""
        scope = _plain(self._owners.get(cell, ()))
        return [".".join(scope[:depth]) for depth in range(len(scope) + 1)]

    def describe(self, packed_name: str, *, ends_path: bool = False) -> str:
        """Name a cell of the router's log by the signal that it drives, or else by its module."""
        name = packed_name if packed_name in self._cells else _PACKERS_SUFFIX.sub("", packed_name)
        if name not in self._cells:
            return "logic"
        if ends_path:  # The iCE40's router knows a register by the LUT before it.
            name = self._anchors.get(name, name)
        scope, resource = self._owners.get(name, ()), self._costs[name][0]
        place = ".".join(_plain(scope))
        if _is_memory(self._cells[name], resource):
            memory = name.removeprefix(".".join(scope)).strip(".").partition(".")[0]
            return f"{place}.{memory} (RAM)".lstrip(".")
        if resource == "dsps":
            return f"{place} (multiplier)".strip()
        signals = [each for bit in _bits(self._cells[name], "output") for each in self._names[bit]]
        if not signals:
            return f"{place} ({'register' if resource == 'ffs' else 'logic'})".strip()
        best = min(signals, key=lambda each: (each[:-1] != scope, "__" in each[-1], len(each)))
        return ".".join(_plain(best)).partition("$")[0]

    @cached_property
    def _names(self) -> Mapping[int | str, list[_Scope]]:
        names = defaultdict(list)
        for name, net in self._nets.items():
            attributes = net["attributes"]
            if "src" in attributes and not attributes["src"].count("/share/"):
                path = tuple(attributes.get("hdlname", name).split())
                if not _MADE_UP_NAME.fullmatch(path[-1]):
                    for bit in net["bits"]:
                        names[bit].append(path)
        return names

    def _trace(self) -> tuple[dict[str, _Scope], dict[str, str]]:
        """Return each cell's module, and the cell of known origin that settled it."""
        owners = {name: own for name in self._cells if (own := self._own_scope(name)) is not None}
        anchors = {name: name for name in owners}
        drivers = {bit: name for name, cell in self._cells.items() for bit in _bits(cell, "output")}
        queue = deque(owners)
        while queue:
            sink = queue.popleft()
            for bit in _bits(self._cells[sink], "input"):
                if (driver := drivers.get(bit)) and driver not in owners:
                    owners[driver], anchors[driver] = owners[sink], anchors[sink]
                    queue.append(driver)
        return owners, anchors

    def _own_scope(self, name: str) -> _Scope | None:
        cell, (resource, _) = self._cells[name], self._costs[name]
        if _is_memory(cell, resource):
            return self._scope_by_name(name)
        for file, line, _ in _LINES.findall(cell["attributes"].get("src", "")):
            scopes = [scope for lines, scope in self._modules[file] if int(line) in lines]
            if scopes:  # Only an outside module, such as a CPU, has several instances.
                return scopes[0] if len(scopes) == 1 else self._scope_by_name(name)
        return None if resource == "luts" else self._scope_by_name(name)

    def _scope_by_name(self, name: str) -> _Scope:
        while name and name not in self._scopes:
            name = name.rpartition(".")[0]
        return self._scopes.get(name, ())


def _is_memory(cell: _Cell, resource: str) -> bool:
    return resource == "brams" or bool(re.match("RAM|TRELLIS_DPR", cell["type"]))


def _bits(cell: _Cell, direction: str) -> Iterator[int | str]:
    for port, bits in cell["connections"].items():
        if cell["port_directions"][port] == direction:
            yield from bits


def _plain(scope: _Scope) -> _Scope:
    return tuple(part for part in scope if part not in _WRAPPERS)
