"""A user's own unit, with an instance of a module that the export does not know."""

from amaranth import Instance, Module
from amaranth.lib.wiring import In, Out

from quantloom import Unit, to_verilog

OUTSIDE = """\
module outside #(parameter N = 0, R = 0.0, S = "") (input wire di, output wire \\do );
  assign \\do = di;
  initial $display("%0d %0.1f %s", N < 0, 2 * R, S);
endmodule
"""


class Own(Unit):
    name = "own"
    given: In(1)
    taken: Out(1)

    def elaborate(self, platform):
        m = Module()
        ports = {"i_di": self.given, "o_do": self.taken}
        m.submodules.table = Instance("outside", p_N=-3, p_R=1.25, p_S="01", **ports)
        return m


def test_it_keeps_its_ports_names_and_its_parameters_types(tmp_path, run_verilog):
    (tmp_path / "all.v").write_text(to_verilog(Own()) + OUTSIDE)
    assert run_verilog(tmp_path, "ql_own", ["all.v"]).stdout == "1 2.5 01\n"
