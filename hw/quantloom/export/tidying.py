"""Turns Yosys's JSON of a unit into RTLIL whose Verilog a linter and any tool will take.

Each net gets one wire, under a plain name that is unique whatever its case, and the operands of
each operator get the widths that Verilog would give them silently.
"""

import itertools
import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from quantloom.export.pruning import Bit, Module, outputs

KEPT_ATTRIBUTES = ("keep", "no_rw_check", "ram_style", "rom_style")
"""Hints for synthesis. Every other attribute goes, power-up values (`init`) among them."""
_FUNCTION_INPUTS = ("a", "b", "s")
"""Yosys's names in the functions that it writes, which must hide no signal."""
_COMPARISONS = ("$eq", "$ne", "$lt", "$le", "$gt", "$ge")
_WORDS_A_BLOCK = 1024
_DIGITS = frozenset("01xz")
_SHIFTS = ("$shl", "$shr", "$sshr", "$shift")


def tidy_rtlil(modules: Mapping[str, Module], top: str, original: str) -> str:
    """Return the modules as RTLIL. The ports of `top` keep their names."""
    lines: list[str] = []
    parameters = _instances_parameters(original)

    def add(name: str, instance: str) -> dict[str, str]:
        module = _TidyModule(modules[name], instance, is_top=name == top)
        body = []
        for key, cell in modules[name]["cells"].items():
            own = module.cell_name(key, cell)
            inner = add(cell["type"], own[1:]) if cell["type"] in modules else None
            body += module.cell(own, cell, inner, parameters.get((name, key)))
        lines.extend([f"module \\{name}", *module.wires, *body, *module.connections(), "end"])
        return module.ports

    add(top, "unit")
    return "\n".join([*lines, ""])


def _instances_parameters(rtlil: str) -> dict[tuple[str, str], list[str]]:
    """By module and instance. JSON does not say which are signed or real."""
    return {
        (module, instance): lines.splitlines()
        for module, body in re.findall(r"(?ms)^module \\(\S+)\n(.*?)^end$", rtlil)
        for instance, lines in re.findall(
            r"(?m)^ *cell \\\S+ \\(\S+)\n((?: *parameter .*\n)+)", body
        )
    }


def tidy_verilog(verilog: str) -> str:
    """Mend keywords as names, cases that seem to overlap, and long `initial` blocks."""
    own_ports = set(re.findall(r"(?m)^ *(?:input|output) .*\\(\w+) ;", verilog))

    def unescaped(name: re.Match[str]) -> str:
        is_foreign = name[1] == "." and name[2] not in own_ports
        return name[0] if is_foreign else f"{name[1]}{name[2]}_ "

    verilog = re.sub(r"(\.?)\\(\w+) ", unescaped, verilog)
    verilog = re.sub(r"(?s)(?<=  initial begin\n).*?(?=  end\n)", _in_short_blocks, verilog)

    def one_hot(case: re.Match[str]) -> str:
        def select(label: re.Match[str]) -> str:
            return f"s[{len(label[1])}]:"

        return "case (1'b1)" + re.sub(r"\d+'b\?*1(\?*):", select, case[1])

    return re.sub(r"(?s)casez \(s\)(.*?endcase)", one_hot, verilog)


def _in_short_blocks(words: re.Match[str]) -> str:
    """Yosys's time to read a block grows with the square of its length."""
    lines = words[0].splitlines(keepends=True)
    starts = range(0, len(lines), _WORDS_A_BLOCK)
    return "  end\n  initial begin\n".join("".join(lines[n : n + _WORDS_A_BLOCK]) for n in starts)


class _TidyModule:
    def __init__(self, module: Module, instance: str, is_top: bool) -> None:
        self._module = module
        self._taken = {*_FUNCTION_INPUTS, instance.lower()}
        self._numbers = itertools.count(1)
        self._places: dict[Bit, tuple[str, int]] = {}
        self._names: dict[Bit, list[str]] = defaultdict(list)
        nets = module["netnames"]
        # Amaranth names a struct's fields with `.` or `[`, and adds `$` to a name that is taken.
        for name in sorted(
            nets, key=lambda name: (bool(re.search(r"[.[]", name)), "$" in name, len(name))
        ):
            if nets[name]["bits"] and not nets[name]["hide_name"]:
                for bit in nets[name]["bits"]:
                    self._names[bit].append(name)
        self.wires: list[str] = []
        self.ports = {name: name if is_top else self._plain(name) for name in module["ports"]}
        self._taken |= {name.lower() for name in self.ports.values()}
        self._declare_all()

    def _declare_all(self) -> None:
        cells = self._module["cells"].values()
        for cell in cells:
            self._widen(cell)
        driven = [
            bits[start : start + size]
            for cell in cells
            for _, bits in outputs(cell)
            if (size := int(cell["parameters"]["WIDTH"], 2) if _is_memory(cell) else len(bits))
            for start in range(0, len(bits), size)
        ]
        whole = set(map(tuple, driven))
        for number, (name, port) in enumerate(self._module["ports"].items(), 1):
            bits, direction = port["bits"], port["direction"]
            carries = direction == "input" or (tuple(bits) in whole and bits[0] not in self._places)
            self._declare(f"\\{self.ports[name]}", bits, f"{direction} {number} ", carries)
        outside = [c["connections"].values() for c in cells if "port_directions" not in c]
        uses = Counter(b for cell in cells for bits in cell["connections"].values() for b in bits)
        uses.update(bit for port in self._module["ports"].values() for bit in port["bits"])
        for bits in [*driven, *itertools.chain(*outside)]:
            if new := [
                b for b in dict.fromkeys(bits) if b not in self._places and b not in _DIGITS
            ]:
                # An outside module's output may have no reader. Linters know this name.
                is_read = any(uses[bit] > 1 for bit in new)
                self._declare(self._name_of(new) if is_read else f"\\{self._plain('unused')}", new)

    def _widen(self, cell: dict[str, Any]) -> None:
        kind, nets, parameters = cell["type"], cell["connections"], cell["parameters"]
        if kind == "$logic_not":
            cell["type"] = kind = "$eq"
            nets["B"], parameters["B_SIGNED"] = [], parameters["A_SIGNED"]
        if kind in _COMPARISONS:
            ports, width = "AB", max(1, len(nets["A"]), len(nets["B"]))
        elif kind in ("$add", "$sub", "$neg"):
            ports, width = "A" if kind == "$neg" else "AB", len(nets["Y"])
        elif kind in _SHIFTS:
            ports, width = "A", max(len(nets["A"]), len(nets["Y"]))
            nets["Y"] = nets["Y"] + [-next(self._numbers) for _ in range(width - len(nets["Y"]))]
        else:
            return
        for port in ports:
            fill = nets[port][-1:] if "1" in parameters[f"{port}_SIGNED"] else []
            nets[port] = (nets[port] + (fill or ["0"]) * width)[:width]
        parameters |= {f"{port}_WIDTH": f"{len(nets[port]):032b}" for port in (*ports, "Y")}

    def _name_of(self, bits: list[Bit]) -> str:
        """The name of a signal of just these bits, or else of one that they are a run of."""
        nets = self._module["netnames"]
        names = self._names[bits[0]]
        if exact := [name for name in names if nets[name]["bits"] == bits]:
            return f"\\{self._plain(exact[0])}"
        for name in names:
            start = nets[name]["bits"].index(bits[0])
            if nets[name]["bits"][start : start + len(bits)] == bits:
                return f"\\{self._plain(f'{name}_bit{start}')}"
        return f"${next(self._numbers)}"

    def _plain(self, name: str) -> str:
        # No underscore at either end: those are Yosys's, and `tidy_verilog`'s.
        stem = re.sub(r"\W", "_", name, flags=re.ASCII).strip("_")
        stem = stem if stem[:1].isalpha() else f"net{stem}"
        choices = (f"{stem}_{number}" if number > 1 else stem for number in itertools.count(1))
        plain = next(each for each in choices if each.lower() not in self._taken)
        self._taken.add(plain.lower())
        return plain

    def _declare(self, name: str, bits: list[Bit], port: str = "", carries: bool = True) -> None:
        nets = (self._module["netnames"][each] for each in self._names[bits[0]]) if bits else ()
        same = [net for net in nets if net["bits"] == bits]
        sign = "signed " if same and same[0].get("signed") else ""
        self.wires += _attributes({k: v for net in same for k, v in net["attributes"].items()})
        self.wires.append(f"wire width {len(bits)} {port}{sign}{name}")
        if carries:
            self._places |= {bit: (name, place) for place, bit in enumerate(bits)}

    def _spelled(self, bits: Sequence[Bit]) -> str:
        runs: list[tuple[str, int, int]] = []
        for bit in reversed(bits):
            name, place = self._places.get(bit) or (f"1'{bit if bit in _DIGITS else 'x'}", -1)
            if runs and runs[-1][::2] == (name, place + 1) and place >= 0:
                runs[-1] = name, runs[-1][1], place
            else:
                runs.append((name, place, place))
        parts = (f"{name} [{high}:{low}]" if low >= 0 else name for name, high, low in runs)
        return f"{{ {' '.join(parts)} }}"

    def cell_name(self, name: str, cell: dict[str, Any]) -> str:
        if name[0] == "$" and not _is_memory(cell):
            return f"${next(self._numbers)}"
        return f"\\{self._plain(name)}"

    def cell(
        self,
        name: str,
        cell: Mapping[str, Any],
        ports: Mapping[str, str] | None,
        given: list[str] | None,
    ) -> list[str]:
        """Return a cell's lines. An instance may have renamed `ports` and `given` parameters."""
        kind, parameters = re.sub(r"^(?!\$)", r"\\", cell["type"]), cell["parameters"]
        if _is_memory(cell):
            parameters = parameters | {"MEMID": name}
        ports = {port: port for port in cell["connections"]} if ports is None else ports
        return [
            *_attributes(cell["attributes"]),
            f"cell {kind} {name}",
            *(given or (f"parameter \\{key} {_constant(x)}" for key, x in parameters.items())),
            *(
                f"connect \\{new} {self._spelled(cell['connections'][p])}"
                for p, new in ports.items()
            ),
            "end",
        ]

    def connections(self) -> Iterator[str]:
        """Drive the outputs that are no cell's own."""
        for name, port in self._module["ports"].items():
            wire, bits = f"\\{self.ports[name]}", port["bits"]
            if bits and self._places.get(bits[0]) != (wire, 0):
                yield f"connect {wire} {self._spelled(bits)}"


def _is_memory(cell: Mapping[str, Any]) -> bool:
    return bool(cell["type"] == "$mem_v2")


def _attributes(attributes: Mapping[str, str]) -> list[str]:
    kept = (name for name in KEPT_ATTRIBUTES if name in attributes)
    return [f"attribute \\{name} {_constant(attributes[name])}" for name in kept]


def _constant(value: str) -> str:
    """Yosys's JSON gives a number as its bits, and adds a space to a text that looks like one."""
    if re.fullmatch("[01xz]*", value):
        return f"{len(value)}'{value}"
    return json.dumps(value[:-1] if re.fullmatch("[01xz]* +", value) else value)
