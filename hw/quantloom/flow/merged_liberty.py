"""The one Liberty file that Yosys and ABC read: a library's usable cells, in one set of units.

Given the user's own files, ABC drops a first one that has only inverters and buffers, knows few
spellings of units, and takes `dont_use : false` for true.
"""

from collections.abc import Iterable, Iterator, Mapping

from quantloom.flow.liberty import Cell, Library, Pin
from quantloom.flow.liberty_file import Table

_HEADER = ["delay_model : table_lookup;", 'time_unit : "1ns";', "capacitive_load_unit (1, pf);"]
_DELAY_TABLES = ("cell_rise", "cell_fall", "rise_transition", "fall_transition")
_FLIP_FLOP = ("clocked_on", "next_state", "clear", "preset")
_BOTH_ASSERTED = ("clear_preset_var1", "clear_preset_var2")

_Templates = dict[tuple[tuple[str, int], ...], tuple[str, Table]]
"""By its variables and their lengths, a template's name and its first table."""


def merged_liberty(library: Library, pulsed: bool = False) -> str:
    """Return the file's text. It has functions, areas, loads and the delays of gates.

    If `pulsed`, a flip-flop's clock is also its enable: a net that is 1 in the cycles with an edge.
    """
    templates: _Templates = {}
    cells = [_group("cell", cell.name, _cell(cell, templates, pulsed)) for cell in library.usable]
    declared = [
        _group("lu_table_template", name, [*_variables(table), *_indexes(table)])
        for name, table in templates.values()
    ]
    return _group("library", "merged", [*_HEADER, *declared, *cells]) + "\n"


def _cell(cell: Cell, templates: _Templates, pulsed: bool) -> Iterator[str]:
    yield f"area : {cell.area!r};"
    if stored := cell.flip_flop:
        values = dict(stored.values)
        if pulsed:
            edge, old = values["clocked_on"], stored.name.partition(",")[0]
            values["next_state"] = f"(({edge})&({values['next_state']}))|(!({edge})&{old})"
        yield _group("ff", stored.name, _quoted(values, _FLIP_FLOP + _BOTH_ASSERTED))
    for pin in cell.inputs:
        yield _group("pin", pin.name, ["direction : input;", *_loads(pin)])
    for pin in cell.outputs:
        function = _quoted(pin.group.values, ["function"])
        arcs = () if stored else _arcs(pin, templates)
        yield _group("pin", pin.name, ["direction : output;", *function, *arcs])


def _loads(pin: Pin) -> Iterator[str]:
    yield f"capacitance : {pin.load:.9g};"
    for name in ("rise_capacitance", "fall_capacitance"):
        yield f"{name} : {pin.group.number(name) * pin.file.load_unit or pin.load:.9g};"


def _arcs(pin: Pin, templates: _Templates) -> Iterator[str]:
    for arc in pin.group.all("timing"):
        tables = [
            _table(group.kind, pin.file.table(group, pin.file.time_unit), templates)
            for group in arc.all(*_DELAY_TABLES)
        ]
        sense = _quoted(arc.values, ["timing_sense"])
        for related in arc.values.get("related_pin", "").split():
            yield _group("timing", "", [f'related_pin : "{related}";', *sense, *tables])


def _table(kind: str, table: Table, templates: _Templates) -> str:
    name = "scalar"
    if shape := tuple((variable, len(index)) for variable, index in table.axes.items()):
        name, _ = templates.setdefault(shape, (f"template_{len(templates)}", table))
    return _group(kind, name, [*_indexes(table), _list("values", table.values)])


def _variables(table: Table) -> list[str]:
    return [f"variable_{axis} : {name};" for axis, name in enumerate(table.axes, 1)]


def _indexes(table: Table) -> list[str]:
    return [_list(f"index_{axis}", index) for axis, index in enumerate(table.axes.values(), 1)]


def _list(name: str, numbers: Iterable[float]) -> str:
    return f'{name} ("{", ".join(f"{number:.9g}" for number in numbers)}");'


def _quoted(values: Mapping[str, str], names: Iterable[str]) -> list[str]:
    return [f'{name} : "{values[name]}";' for name in names if name in values]


def _group(kind: str, name: str, statements: Iterable[str]) -> str:
    return "\n".join([f"{kind} ({name}) {{", *statements, "}"])
