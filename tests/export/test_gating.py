"""A gated ASIC beside the FPGA's export, on vectors with pauses so long that its clock stops."""

from pathlib import Path

import pytest

from tests.marks import release, slow

GATED = ["--target", "asic", "--clock-gating"]
LONG_PAUSES = {
    "pauses = $random(seed) % calls == 0": "pauses = cycle % 420 > 6 && calls == 8",
    "taking <= !pauses(8)": "taking <= 1",
    "answers <= !pauses(8)": "answers <= 1",
    "&& !asked;": "&& !asked && (step % 4 != 1 || cycle - started > 400);",
}
WATCH = """
  integer edges = 0;
  always @(posedge dut.unit.{}) edges <= edges + 1;
  always @(posedge over) $display("%0d %0d", cycle, edges);
endmodule"""


@pytest.fixture
def cycles_and_edges(cli, run_verilog):
    def run(words, clock, changes=LONG_PAUSES):
        bundle = cli("vectors", *words, "-o", folder := Path(clock), "--json").json
        text = (folder / bundle["bench"]).read_text()
        for old, new in {**changes, "\nendmodule": WATCH.format(clock)}.items():
            text = text.replace(old, new)
        (folder / "paused.v").write_text(text)
        sources = ["paused.v", *bundle["verilog"][:-1]]
        verdict, *counts = run_verilog(folder, bundle["top"], sources).stdout.split()
        assert verdict == "PASS"
        return list(map(int, counts))

    return run


@pytest.mark.parametrize(
    ("words", "reset"),
    [
        release("engine --formats Q4_0,Q8_0 --buffer-bytes 2048", "sync"),
        ("decoder --formats IQ2_XXS", "async-low"),
        slow("core --formats TQ1_0,Q4_K,F16 --buffer-bytes 512", "async"),
        slow("core --formats Q1_0 --buffer-bytes 512", "sync"),
        slow("mac --rows 1 --cols 2 --lanes 2 --activations gelu", "sync"),
        slow("gather --formats Q4_1,IQ2_XXS", "sync"),
        slow("npu --formats Q4_0,Q8_0", "async-low"),
        slow("npu --formats Q4_0,Q8_0 --vectors 2", "sync"),
        slow("npu --formats Q4_1,F16 --vectors 3 --buffer-bytes 512", "sync"),
        slow("engine --formats Q4_K,TQ2_0,BF16 --buffer-bytes 512 --vectors 2", "sync"),
    ],
)
def test_it_sleeps_and_takes_the_same_cycles(words, reset, cycles_and_edges):
    cycles, _ = cycles_and_edges(words.split(), "clk")
    gated_cycles, edges = cycles_and_edges([*words.split(), *GATED, "--reset", reset], "gated_clk")
    assert gated_cycles == cycles > edges + 100


def test_scan_enable_holds_the_gate_open(cycles_and_edges):
    words = ["decoder", "--formats", "IQ2_XXS", *GATED, "--reset", "async-low"]
    scanning = {**LONG_PAUSES, "scan_enable = 0": "scan_enable = 1"}
    cycles, edges = cycles_and_edges(words, "gated_clk", scanning)
    assert edges >= cycles


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["mac", "--clock-gating"], "give --target asic"),
        (["lock", *GATED], "the lock must see every clock edge"),
    ],
)
def test_what_cannot_be_gated_is_refused(words, message, cli):
    outcome = cli("generate", *words, "-o", "out")
    assert outcome.status == 2 and message in outcome.err and not Path("out").exists()
