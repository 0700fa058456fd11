"""The gates that the mapping inserts: the choice of their cells, and what they do in a netlist."""

import json
from collections import Counter

import pytest

from quantloom.errors import InputError
from quantloom.export.gating import gate_verilog
from quantloom.flow.clock_gates import ClockGate
from quantloom.flow.liberty import Library
from quantloom.flow.mapping import mapping_inputs, run_mapping
from quantloom.tools import yowasp
from quantloom.tools.files import write_texts
from tests.fixtures.tiny_liberty import CELLS, FOR_GATES, gate, latch, library

LATCH, AND, OR = FOR_GATES
DESIGN = """\
module top (input clk, rst, scan_enable, a, b, input [7:0] d, output [21:0] all);
  reg [7:0] plain, with_reset;
  reg [3:0] unless;
  reg [1:0] few;
  assign all = {plain, with_reset, unless, few};
  always @(posedge clk) begin
    if (a) plain <= d;
    if (rst) with_reset <= 8'h0f; else if (a) with_reset <= with_reset + d;
    if (!b) unless <= plain;
    if (a & b) few <= d;
  end
endmodule
"""
BENCH = """\
module bench;
  reg clk = 0, rst = 1, scan_enable = 0, a = 0, b = 0;
  reg [7:0] d = 0;
  wire [21:0] all;
  top top (.clk(clk), .rst(rst), .scan_enable(scan_enable), .a(a), .b(b), .d(d), .all(all));
  // Inputs move while the clock is high, which a gate without its latch would pass on.
  always @(posedge clk) {a, b, d, rst} <= #1 {$random, $random % 9 == 0};
  initial begin
    repeat (400) #5 clk = !clk;
    scan_enable = 0;
    repeat (400) begin #5 clk = !clk; $display("%b", all); end
  end
endmodule
"""


@pytest.fixture
def read(tmp_path):
    def read(cells):
        (tmp_path / "a.lib").write_text(library("tiny", CELLS + cells))
        return Library(tmp_path / "a.lib")

    return read


def names(cells):
    return [cell.name for cell in ClockGate.of("gate", cells).cells]


def test_a_latch_that_opens_low_needs_no_inverter(read):
    assert names(read(FOR_GATES)) == ["LATCH", "AND", "OR", "INV"]
    assert names(read([*FOR_GATES, latch("LOW", "G'", area=13)])) == ["LOW", "AND", "OR"]


def test_only_a_plain_latch_and_true_gates_will_do(read):
    unfit = [
        latch("RESET", inputs="DGR"),
        latch("INVERTING", output="IQN"),
        latch("INVERTED", data_in="!D"),
        latch("FORBIDDEN", extra="dont_use : true;"),
        gate("ANDNOT", "AB", "(A * !B)"),
        gate("AND3", "ABC", "(A * B * C)"),
        OR,
    ]
    with pytest.raises(InputError, match="no plain latch and no AND with two inputs that may be"):
        names(read(unfit))


def test_a_latch_without_an_area_counts_as_a_flip_flop(read):
    cells = read([LATCH, latch("FREE", area=0)])
    assert [cells.area_of(cells.cells[name]) for name in ("LATCH", "FREE")] == [12, 20]


@pytest.mark.release
@pytest.mark.parametrize("opens", ["G", "!G"])
def test_the_gated_netlist_does_what_the_design_does(read, opens, tmp_path, run_verilog):
    cells = read([latch("LATCH", opens), AND, OR])
    clock_gate = ClockGate.of("top__gate", cells)
    sources = {"top.v": DESIGN, "top__gate.v": gate_verilog("top__gate")}
    inputs = mapping_inputs(sources, "top", cells, clock_gate)
    run_mapping(inputs, "top", cells, tmp_path, clock_gate)

    netlist = json.loads((tmp_path / "logic.json").read_bytes())["modules"]["top"]
    kinds = Counter(cell["type"] for cell in netlist["cells"].values())
    flip_flops = (cell for cell in netlist["cells"].values() if cell["type"] == "DFF")
    by_clock = Counter(cell["connections"]["C"][0] for cell in flip_flops)
    assert kinds["LATCH"] == 3 and by_clock.pop(*netlist["ports"]["clk"]["bits"]) == 2
    assert sorted(by_clock.values()) == [4, 8, 8]

    models = "read_liberty a.lib; write_verilog models.v"
    yowasp.run_yowasp("yosys", ["-q", "-p", models], tmp_path)
    scanning = BENCH.replace("scan_enable = 0;", "scan_enable = 1;")
    write_texts(tmp_path, {"bench.v": BENCH, "scan.v": scanning})
    wanted = run_verilog(tmp_path, "bench", ["bench.v", "top.v"]).stdout
    assert "x" not in wanted and len(set(wanted.split())) > 100
    assert run_verilog(tmp_path, "bench", ["bench.v", "netlist.v", "models.v"]).stdout == wanted
    # With every gate open, `unless` follows `plain` in each cycle.
    lines = run_verilog(tmp_path, "bench", ["scan.v", "netlist.v", "models.v"]).stdout.split()[::2]
    assert [line[16:20] for line in lines[1:]] == [line[4:8] for line in lines[:-1]]
