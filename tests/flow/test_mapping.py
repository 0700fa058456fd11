"""A small design in a made-up library, whose netlist shows each rule of the mapping."""

import json
from collections import Counter, defaultdict

import pytest

from quantloom.flow.liberty import Library
from quantloom.flow.mapping import mapping_inputs, run_mapping
from tests.fixtures.tiny_liberty import DRIVERS, LOGIC, PS_FF, SEQUENTIAL, gate, library

pytestmark = pytest.mark.release

DESIGN = """\
module top (input clk, rst, a, b, input [119:0] d, output reg [119:0] q, output [1:0] fixed);
  always @(posedge clk or posedge rst) if (rst) q <= 0; else if (a & b) q <= d;
  assign fixed = 2'b10;
endmodule
"""
TEMPTING = [
    gate("lpflow_and", "AB", "A * B", area=1, strength=9),
    gate("MUX", "ABS", "(A * !S) + (B * S)", area=1, strength=9, extra="dont_use : true;"),
]


@pytest.fixture(scope="module")
def netlist(tmp_path_factory):
    folder = tmp_path_factory.mktemp("mapping")
    parts = {"drivers": DRIVERS, "sequential": SEQUENTIAL, "logic": LOGIC + TEMPTING}
    for name, cells in parts.items():
        (folder / name).write_text(library(name, cells, PS_FF))
    cells = Library([folder / name for name in parts])
    run_mapping(mapping_inputs({"top.v": DESIGN}, "top", cells), "top", cells, folder)
    return json.loads((folder / "logic.json").read_bytes())["modules"]["top"]


def pins(netlist, direction):
    """By net, the cells and pins of that direction on it."""
    found = defaultdict(list)
    for cell in netlist["cells"].values():
        for pin, (net,) in cell["connections"].items():
            if cell["port_directions"][pin] == direction:
                found[net].append((cell, pin))
    return found


def test_only_ordinary_cells_are_used(netlist):
    used = Counter(cell["type"] for cell in netlist["cells"].values())
    assert used["DFFRS"] == 120
    assert set(used) <= {"INV", "BUF", "NAND", "NOR", "TIELO", "TIEHI", "DFFRS"}


def test_no_net_but_the_clock_has_more_than_ten_loads(netlist):
    loads = pins(netlist, "input")
    assert [pin for _, pin in loads.pop(*netlist["ports"]["clk"]["bits"])] == ["C"] * 120
    assert max(map(len, loads.values())) == 10


def test_the_reset_reaches_each_flip_flop_through_one_inverter_and_a_tree(netlist):
    drivers, paths, on_the_way = pins(netlist, "output"), set(), set()
    for flip_flop in (cell for cell in netlist["cells"].values() if cell["type"] == "DFFRS"):
        path, (net,) = [], flip_flop["connections"]["R"]
        while net in drivers:
            ((cell, _),) = drivers[net]
            on_the_way.add(net)
            path.append(cell["type"])
            (net,) = cell["connections"]["A"]
        paths.add((*path, net))
    assert paths == {("BUF", "BUF", "BUF", "INV", *netlist["ports"]["rst"]["bits"])}
    assert len(on_the_way) == 12 + 2 + 1 + 1


def test_constants_come_from_tie_cells(netlist):
    drivers = {net: cell["type"] for net, ((cell, _),) in pins(netlist, "output").items()}
    outputs = [netlist["ports"][f"fixed[{bit}]"]["bits"][0] for bit in (0, 1)]
    assert [drivers[net] for net in outputs] == ["TIELO", "TIEHI"]
    unused_sets = [cell["connections"].get("S") for cell in netlist["cells"].values()]
    assert [drivers[bits[0]] for bits in unused_sets if bits] == ["TIEHI"] * 120
