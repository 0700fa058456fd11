"""Drops the cells and ports that no output depends on, from Yosys's JSON of a unit."""

from collections.abc import Iterator, Mapping
from operator import ge, gt, le, lt
from typing import Any

Module = dict[str, Any]
Bit = int | str
"""A net's number in its module, or a constant's digit."""
_ORDERS = {"$lt": lt, "$le": le, "$gt": gt, "$ge": ge}


def prune(modules: Mapping[str, Module], top: str) -> dict[str, Module]:
    """Return what is left. Each module must have one instance, as Amaranth's have."""
    drivers: dict[tuple[str, Bit], tuple[str, str]] = {}
    instances: dict[str, tuple[str, str]] = {}
    waiting: list[tuple[str, str, str]] = [(top, "ports", name) for name in modules[top]["ports"]]
    for owner, module in modules.items():
        for name, port in module["ports"].items():
            if port["direction"] == "input":
                drivers |= {(owner, bit): ("", name) for bit in port["bits"]}
        for name, cell in module["cells"].items():
            _settle_comparison(cell)
            if cell["type"] in modules:
                instances[cell["type"]] = owner, name
            elif not any(outputs(cell)):  # an outside module, or an assertion
                waiting.append((owner, "cells", name))
            for port, bits in outputs(cell):
                drivers |= {(owner, bit): (name, port) for bit in bits}

    def sources(owner: str, bits: list[Bit]) -> Iterator[tuple[str, str, str]]:
        for name, port in {drivers[owner, bit] for bit in bits if (owner, bit) in drivers}:
            if not name:
                yield owner, "ports", port
            elif (kind := modules[owner]["cells"][name]["type"]) in modules:
                yield kind, "ports", port
            else:
                yield owner, "cells", name

    live = set()
    while waiting:
        owner, group, name = node = waiting.pop()
        if node in live:
            continue
        live.add(node)
        part = modules[owner][group][name]
        if group == "ports":
            waiting += sources(owner, part["bits"])
        elif part["type"] not in modules:
            waiting += sources(
                owner, [bit for bits in part["connections"].values() for bit in bits]
            )
        if owner != top:
            parent, instance = instances[owner]
            waiting.append((parent, "cells", instance))
            if part.get("direction") == "input":
                waiting += sources(parent, modules[parent]["cells"][instance]["connections"][name])

    left = {owner: dict(modules[owner]) for owner in sorted({node[0] for node in live})}
    for owner, module in left.items():
        for group in ("ports", "cells"):
            module[group] = {n: x for n, x in module[group].items() if (owner, group, n) in live}
    for owner, (parent, instance) in instances.items():
        if owner in left:
            cell = left[parent]["cells"][instance]
            for key in ("connections", "port_directions"):
                cell[key] = {port: cell[key][port] for port in left[owner]["ports"]}
    return left


def _settle_comparison(cell: dict[str, Any]) -> None:
    """Make a constant of an unsigned comparison that a narrow operand decides."""
    nets = cell["connections"]
    if cell["type"] not in _ORDERS or "1" in cell["parameters"]["A_SIGNED"]:
        return

    def extreme(port: str, free: str) -> int:
        return int("0" + "".join(b if b in ("0", "1") else free for b in nets[port][::-1]), 2)

    compare = _ORDERS[cell["type"]]
    results = {compare(extreme("A", a), extreme("B", b)) for a, b in ("01", "10")}
    if len(results) == 1:
        widths = {"A_SIGNED": "0", "A_WIDTH": "1", "Y_WIDTH": "1"}
        cell.update(type="$not", parameters=widths)
        cell["connections"] = {"A": ["0" if results.pop() else "1"], "Y": nets["Y"]}


def ignored_inputs(top: Module) -> tuple[str, ...]:
    """Return the ports of a pruned top module of which no bit is read."""
    ports = top["ports"]
    read = {bit for port in ports.values() if port["direction"] != "input" for bit in port["bits"]}
    for cell in top["cells"].values():
        read.update(*cell["connections"].values())
    return tuple(name for name, port in ports.items() if read.isdisjoint(port["bits"]))


def outputs(cell: Mapping[str, Any]) -> Iterator[tuple[str, list[Bit]]]:
    """Yield the ports that a cell drives. Yosys does not know those of an outside module."""
    for port, direction in cell.get("port_directions", {}).items():
        if direction == "output":
            yield port, cell["connections"][port]
