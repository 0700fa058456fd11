"""The energy model and the count of changes, on a library and a netlist small enough to add up."""

import pytest

from quantloom.errors import CheckFailed
from quantloom.flow.energy import joules_of
from quantloom.flow.liberty import Library
from quantloom.flow.switching import TRACE, Switching, count_changes
from tests.fixtures import tiny_liberty as tiny

LIBERTY = """\
/* a comment, with cell (NONE) { in it */
library ("tiny") {
  voltage_unit : "1V"; leakage_power_unit : "1pW" ;
  capacitive_load_unit (1, ff);
  nom_voltage : 2;
  power_lut_template (by_load) {
    variable_1 : input_transition_time; variable_2 : total_output_net_capacitance;
    index_1 ("0, 1"); index_2 ("0, 2");
  }
  cell (STRONG) {
    pin (A) { direction : input; capacitance : 4; }
    pin (Y) { direction : output; function : "A'"; }
  }
  cell (INV) {
    cell_leakage_power : 5;
    pin (A) { direction : input; capacitance : 1; }
    pin (Y) {
      direction : output; function : "(!A)";
      internal_power () {
        rise_power (by_load) { values ("2, 6", \\
                                       "90, 90"); }
        fall_power (by_load) { values ("0, 4", "90, 90"); }
      }
    }
  }
}
"""
# A register that takes `d`, and `y`, which is `d` and not that register.
GRAPH = "aag 3 1 1 1 1\n2\n4 2\n6\n6 2 5\n"
NAMES = "wire 2 0 d\nwire 4 0 q\nwire 5 0 not_q\nwire 6 0 y\n"


@pytest.fixture(params=["{}", "\ufeff{}"])
def library(tmp_path, request):
    (tmp_path / "a.lib").write_text(request.param.format(LIBERTY), "utf-8", newline="\r\n")
    return Library(tmp_path / "a.lib")


def test_the_library_is_read_in_its_own_units(library):
    assert (library.name, list(library.cells)) == ("tiny", ["STRONG", "INV"])
    inverter = library.weakest_inverter
    assert (inverter.name, inverter.inputs[0].load) == ("INV", 0.001)
    assert inverter.leakage_watts == pytest.approx(5e-12, abs=0)


def test_a_change_charges_the_pins_that_it_reaches_and_costs_its_driver(library):
    def inverter(a, y):
        return {"type": "INV", "connections": {"A": [a], "Y": [y]}}

    nets = {name: {"bits": [bit]} for bit, name in enumerate(["clk", "a", "b", "c", "open"])}
    netlist = {"netnames": nets, "cells": dict(enumerate(map(inverter, (1, 2, 0), (2, 3, 4))))}
    joules = joules_of(library, netlist, Switching(10, {"a": 3, "b": 3, "c": 3}, {}))
    # A pin takes 1 fF x (2 V)^2 / 2. A driver takes 3 fJ with that load, and 1 fJ with none.
    expected = {"clock": 20 * (2 + 1) * 1e-15, "switching": 3 * (2 + 3 + 2 + 1) * 1e-15}
    assert joules == pytest.approx(expected, abs=0)


def test_a_gated_clock_costs_only_the_cycles_in_which_it_is_open(tmp_path):
    (tmp_path / "a.lib").write_text(tiny.library("tiny", tiny.CELLS + tiny.FOR_GATES))
    cells = [
        ("INV", {"A": "clk", "Y": "low"}),
        ("LATCH", {"G": "low", "D": "enable", "Q": "latched"}),
        ("AND", {"A": "clk", "B": "latched", "Y": "gated"}),
        *(("DFF", {"C": "gated", "D": "d", "Q": f"q{n}"}) for n in range(5)),
    ]
    netlist = {
        "netnames": {net: {"bits": [net]} for _, pins in cells for net in pins.values()},
        "cells": {
            n: {"type": kind, "connections": {pin: [net] for pin, net in pins.items()}}
            for n, (kind, pins) in enumerate(cells)
        },
    }
    switching = Switching(100, {"enable": 2, "latched": 2}, {"gated": 10, "low": 0})
    joules = joules_of(Library(tmp_path / "a.lib"), netlist, switching)
    # A change of any pin takes 1 fJ. The gate has four on the free clock, and one behind it.
    expected = {"clock": (200 * 4 + 20 * (1 + 5)) * 1e-15, "switching": 2 * 3 * 1e-15}
    assert joules == pytest.approx(expected, abs=0)


def play(folder, trace, ports):
    """Each cycle has a bit for each port."""
    (folder / TRACE).write_text("".join(f"{int(bits.ljust(4, '0'), 2):x}\n" for bits in trace))
    return count_changes(GRAPH, NAMES, ports, folder)


def test_changes_and_high_cycles_are_counted(tmp_path):
    counted = play(tmp_path, ["11", "10", "00", "00", "11"], {"d": None, "y": None})
    changes, highs = {"d": 3, "q": 2, "not_q": 2, "y": 3}, {"d": 3, "q": 2, "not_q": 3, "y": 2}
    assert counted == Switching(5, changes, highs)


def test_after_the_reset_an_output_must_match_while_it_is_valid(tmp_path):
    ports = {"d": None, "y": "valid", "valid": None}
    assert play(tmp_path, ["101", "110"], ports).cycles == 2
    with pytest.raises(CheckFailed, match="at y in cycle 2"):
        play(tmp_path, ["111", "111"], ports)
