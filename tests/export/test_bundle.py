import json
import re
import sys
from pathlib import Path

import pytest

from quantloom.errors import InputError
from quantloom.export.ownership import write_owned
from quantloom.tools import programs, yowasp
from quantloom.tools.simulators import verilator

SMALL_CORE = ["--formats", "Q4_0,F16", "--bus-bytes", "4"]
UNITS = [
    ["mac", "--rows", "1", "--cols", "1", "--lanes", "2"],
    ["decoder", "--formats", "IQ2_XXS"],
    ["lock"],
    ["lock", "--bus", "wishbone", "--cores", "2"],
    ["engine", *SMALL_CORE],
    ["cluster", "--cores", "2", "--cpu", "none"],
    *(
        pytest.param(words, marks=pytest.mark.slow)
        for words in (
            ["mac"],
            ["decoder"],
            ["core"],
            ["engine"],
            ["cluster", "--cores", "2"],
            ["gather"],
            ["npu"],
        )
    ),
]
STYLES = [[], ["--target", "asic", "--reset", "async-low"]]


def generate(cli, *words, folder="out"):
    outcome = cli("generate", *words, "-o", folder, "--json")
    assert outcome.status == 0, outcome.err
    return outcome.json


def contents(folder):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir()}


@pytest.mark.parametrize("style", STYLES, ids=["fpga", "asic"])
@pytest.mark.parametrize("words", UNITS, ids=" ".join)
def test_icarus_and_verilator_accept_the_bundle(words, style, cli, run_verilog):
    bundle, out = generate(cli, *words, *style), Path("out")
    top, sources = bundle["top"], bundle["verilog"]
    assert (top, bundle["clock"]) == (f"ql_{'wishbone_' * ('--bus' in words)}{words[0]}", "clk")
    assert run_verilog(out, f"{top}_bench", [*sources, bundle["bench"]]).stdout == "PASS\n"
    lint = ["--lint-only", "--timescale", "1ns/1ps", "--top-module", top, *sources]
    for strict in ([], ["-Wall", f"{top}.vlt"]):
        programs.run([verilator().program, *strict, *lint], out, env=verilator().env)
    assert (out / f"{top}.vlt").read_text().count("lint_off") < 12

    own = "".join((out / name).read_text() for name in sources if name.startswith("ql_"))
    assert all(name.startswith("ql_") for name in re.findall(r"(?m)^module (\S+)", own))
    assert not re.search(r"(?m)^ *reg [^;]*=", own)
    assert "lint_off" not in own and "\\" not in own and not re.search(r"\w\$", own)
    for module in own.split("endmodule"):
        names = set(re.findall(r"(?m)^ *(?:wire|reg) .*?(\w+)(?: \[.*\])?;", module))
        assert len({name.lower() for name in names}) == len(names)
    if style:
        assert "initial" not in own and "negedge rst_n" in own and "posedge rst" not in own
        assert not re.search(r"(?m)^ *reg .*\] *\S+ *\[", (out / f"{top}.v").read_text())
        for memory in bundle["memories"]:
            assert memory["words"] * memory["bits"] >= 1024 and "sliver" not in memory["module"]
            assert memory["read_latencies"] == [1] and len(memory["write_lanes"]) <= 1


@pytest.mark.release
@pytest.mark.parametrize("style", STYLES, ids=["fpga", "asic"])
@pytest.mark.parametrize("words", UNITS, ids=" ".join)
def test_yosys_accepts_the_bundle(words, style, cli):
    bundle = generate(cli, *words, *style)
    top, sources = bundle["top"], " ".join(bundle["verilog"])
    script = f"read_verilog {sources}; hierarchy -check -top {top}; proc; check -assert"
    yowasp.run_yowasp("yosys", ["-q", "-p", script], Path("out"))


def test_ports_are_named_fields_and_registers_keep_their_stages(cli, run_verilog):
    generate(cli, "core", *SMALL_CORE)
    verilog = Path("out/ql_core.v").read_text()
    ports = re.findall(r"(?m)^  (?:input |output) wire +(?:\S+ +)?(\w+),? +//", verilog)
    assert {"job_format", "job_rows", "x_data", "w_valid", "y_value", "y_flags"} <= set(ports)
    assert re.findall(r"(?m)^\| `(\w+)`", Path("out/ql_core_ports.md").read_text()) == ports
    assert re.search(r"reg signed \[\d+:0\] product_value0;", verilog)

    Path("out/user.v").write_text(
        '`include "ql_core.vh"\nmodule user;\n`include "ql_core_instance.veo"\n'
        'initial $display("%0d %0d", `QL_CORE_FORMAT_Q4_0, `QL_CORE_BUS_BYTES);\nendmodule\n'
    )
    assert run_verilog(Path("out"), "user", ["user.v", "ql_core.v"]).stdout == "2 4\n"


@pytest.mark.release
def test_the_same_options_give_the_same_bytes_in_any_process(tmp_path):
    main = "import sys; from quantloom_sim.cli.main import main; sys.exit(main())"
    for seed in "12":
        words = ["generate", "core", "--formats", "TQ1_0,q4_k", "-o", f"{seed}/out"]
        env = {"PYTHONHASHSEED": seed, "QUANTLOOM_CACHE": str(tmp_path / seed / "cache")}
        programs.run([sys.executable, "-c", main, *words], tmp_path, env=env)
    first = contents(tmp_path / "1" / "out")
    assert first == contents(tmp_path / "2" / "out")
    assert not any(str(tmp_path).encode() in data or b".py" in data for data in first.values())


def test_asic_memories_are_listed_and_roms_have_their_hex(cli):
    bundle = generate(cli, "decoder", "--formats", "IQ2_XS", "--target", "ASIC")
    page = Path("out/ql_decoder_memories.md").read_text()
    roms = [memory for memory in bundle["memories"] if memory["contents"]]
    assert 0 < len(roms) < len(bundle["memories"])
    for memory in bundle["memories"]:
        assert f"{memory['module']}.v" in bundle["verilog"] and f"`{memory['module']}`" in page
    assert not any(memory["needs_old_word"] for memory in bundle["memories"])
    for rom in roms:
        words = [int(line, 16) for line in Path("out", rom["contents"]).read_text().split()]
        cases = re.findall(r"'d(\d+): .*'h(\w+);", Path("out", f"{rom['module']}.v").read_text())
        assert len(words) == rom["words"]
        assert {int(at): int(word, 16) for at, word in cases} == {
            n: w for n, w in enumerate(words) if w
        }


def test_the_digits_of_tq1_0_take_no_rom_in_an_asic(cli):
    bundle = generate(cli, "decoder", "--formats", "TQ1_0", "--target", "asic")
    assert {memory["contents"] for memory in bundle["memories"]} == {None}


def test_two_prefixes_live_in_one_design(cli, run_verilog):
    first = generate(cli, "lock", "--prefix", "left_", "--target", "asic")
    second = generate(cli, "lock", "--prefix", "right_", "--target", "asic", "--line-bytes", "64")
    assert not set(first["files"]) & set(second["files"])
    Path("out/both.v").write_text(
        '`include "left_lock.vh"\n`include "right_lock.vh"\n'
        "module both; left_lock_bench left(); right_lock_bench right();\n"
        'initial $display("%0d %0d", `LEFT_LOCK_LINE_BYTES, `RIGHT_LOCK_LINE_BYTES); endmodule\n'
    )
    files = [name for each in (first, second) for name in (*each["verilog"], each["bench"])]
    assert run_verilog(Path("out"), "both", ["both.v", *files]).stdout == "32 64\nPASS\nPASS\n"


@pytest.mark.parametrize("target", ["lint", "sim"])
def test_fusesoc_runs_the_bundle(target, cli, fusesoc):
    generate(cli, "lock", "--target", "asic")
    result = fusesoc(Path("out"), target, "ql_lock")
    assert result.returncode == 0, result.stdout
    assert {"lint": "verilator", "sim": "\nPASS\n"}[target] in result.stdout


def test_the_idle_bench_notices_a_unit_that_reset_leaves_unknown(cli, run_verilog):
    bundle = generate(cli, "mac", "--modes", "int8", "--lanes", "1")
    source = Path("out/ql_mac.v")
    source.write_text(source.read_text().replace(".rst(rst)", ".rst(1'b0)", 1))
    result = run_verilog(Path("out"), "ql_mac_bench", ["ql_mac.v", bundle["bench"]])
    assert (result.returncode, result.stdout.splitlines()[-1]) == (1, "FAIL")


class TestUsersFiles:
    def test_generating_again_replaces_and_removes_only_its_own(self, cli):
        asic = generate(cli, "lock", "--target", "asic", "--line-bytes", "128")
        Path("out/notes.txt").write_text("mine")
        Path("out/ql_lock_memories.md").write_text("edited, so mine")
        fpga = generate(cli, "lock", "--line-bytes", "64")
        assert len(set(asic["files"]) - set(fpga["files"])) > 1
        others = {"notes.txt", "ql_lock_memories.md", "quantloom-files.json"}
        assert set(contents("out")) == {*fpga["files"], *others}

    @pytest.mark.parametrize("name", ["ql_lock.v", "ql_lock.vh", "quantloom-files.json"])
    @pytest.mark.parametrize("was_generated", [False, True])
    def test_a_file_in_the_way_stops_everything(self, name, was_generated, cli):
        Path("out").mkdir()
        if was_generated:
            generate(cli, "lock")
        Path("out", name).write_text("// mine")
        before = contents("out")
        outcome = cli("generate", "lock", "--line-bytes", "64", "-o", "out")
        assert outcome.status == 2 and name in outcome.err
        assert contents("out") == before

    def test_bundles_share_a_file_only_if_they_agree_on_it(self, tmp_path):
        write_owned(tmp_path, "first", {"shared.h": "same"})
        write_owned(tmp_path, "second", {"shared.h": "same"})
        with pytest.raises(InputError, match="belongs to first"):
            write_owned(tmp_path, "second", {"shared.h": "other"})
        write_owned(tmp_path, "second", {})
        assert (tmp_path / "shared.h").read_text() == "same"

    def test_a_link_in_the_way_is_not_followed(self, cli):
        Path("out").mkdir()
        Path("out/ql_lock.v").symlink_to("../elsewhere.v")
        assert cli("generate", "lock", "-o", "out").status == 2
        assert not Path("elsewhere.v").exists()

    def test_windows_line_ends_are_no_edit(self, cli):
        generate(cli, "lock")
        for name, data in contents("out").items():
            Path("out", name).write_bytes(data.replace(b"\n", b"\r\n"))
        assert generate(cli, "lock", "--line-bytes", "64")["top"] == "ql_lock"

    def test_the_record_cannot_name_files_outside_the_folder(self, cli):
        generate(cli, "lock")
        Path("mine.v").write_bytes(Path("out/ql_lock.v").read_bytes())
        record = json.loads(Path("out/quantloom-files.json").read_text())
        record["bundles"]["ql_lock"]["../mine.v"] = record["bundles"]["ql_lock"]["ql_lock.v"]
        Path("out/quantloom-files.json").write_text(json.dumps(record))
        generate(cli, "lock")
        assert Path("mine.v").exists()


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["soc"], "the soc is built for a board, by `quantloom synth soc --board BOARD`"),
        (["gpu"], "unknown unit 'gpu'; choose from cluster, core, decoder, engine, gather"),
        (["mac", "--cores", "2"], "mac has no option --cores; it takes --modes"),
        (["core", "--preset", "huge"], "choose from small, full"),
        (["core", "--lanes", "many"], "invalid int value: 'many'"),
        (["engine", "--addr-bits", "8"], "addr_bits must be a whole number from 16 to 64, not 8"),
        (["lock", "--target", "gpu"], "choose from fpga, asic"),
        (["lock", "--reset", "none"], "choose from sync, async, async-low"),
        *(
            (["lock", f"--prefix={prefix}"], "no Verilog identifier")
            for prefix in ("", "1x", "a-b", "a b", "é", "x\n", "../x", "a" * 65)
        ),
    ],
)
def test_bad_input_gets_one_message_and_no_output(words, message, cli):
    outcome = cli("generate", *words, "-o", "out")
    assert (outcome.status, outcome.out) == (2, "")
    assert message in outcome.err and outcome.err.count("\n") == 1
    assert not Path("out").exists()
