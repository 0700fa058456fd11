import pytest

from quantloom import AreaRun, LineLock, LockConfig, synthesize
from quantloom_sim.cli.area_table import DESIGNS, area_table
from quantloom_sim.cli.bench_area import build_design
from quantloom_sim.cli.units import UNITS

MARKS = "<!-- bench area -->{0}old{0}| lock | 1 |{0}| core | 2 |{0}<!-- end of bench area -->"


def test_every_unit_and_preset_is_in_the_table():
    assert {build_design(name).name for name in DESIGNS} == {*UNITS, "wishbone_lock"}
    assert {"engine --preset small", "engine --preset full"} <= set(DESIGNS.values())


def test_the_table_has_the_median_and_the_spread():
    runs = [
        AreaRun("mac-fp16", n, 2000, 4000, 8, 0, mhz) for n, mhz in enumerate((120, 100, 90), 1)
    ]
    assert "| 2,000 | 4,000 | 8 | 0 | 100.0 | 90.0 to 120.0 (3) |" in area_table(runs)
    assert "| 120.0 (seed 1) | (1) |" in area_table(runs[:1])


@pytest.mark.release
def test_runs_are_synths_and_a_second_call_runs_no_tool(cli):
    words = ("bench", "area", "--designs", "LOCK", "--seeds", 2, "--json")
    runs = cli(*words).json["runs"]
    assert [(run["design"], run["seed"]) for run in runs] == [("lock", 1), ("lock", 2)]
    alone = synthesize(LineLock(LockConfig()), seed=2)
    assert (runs[1]["luts"], runs[1]["fmax_mhz"]) == (alone.luts, alone.fmax_mhz)
    assert runs[0]["fmax_mhz"] != alone.fmax_mhz
    again = cli(*words)
    assert again.json["runs"] == runs and again.err == ""


@pytest.mark.release
@pytest.mark.parametrize(("start", "end"), [("", "\n"), ("\ufeff", "\r\n")])
def test_a_page_keeps_all_but_the_measured_rows(start, end, cli, tmp_path):
    before, after = f"{start}# Größe{end}{end}", f"{end}{end}More."
    (tmp_path / "page.md").write_bytes(f"{before}{MARKS.format(end)}{after}".encode())
    tables = cli("bench", "area", "--designs", "lock", "--seeds", 1, "--update", "page.md").out
    middle = f"<!-- bench area -->\n\n{tables}| core | 2 |\n\n<!-- end of bench area -->"
    middle = middle.replace("\n", end)
    assert (tmp_path / "page.md").read_bytes().decode() == before + middle + after
    assert "| lock | `lock` | " in tables


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (("--designs", "cpu"), "unknown design 'cpu'; choose from mac-fp16, "),
        (("--designs", ","), "unknown design ''"),
        (("--seeds", 0), "seeds must be a whole number from 1 to 100"),
        (("--jobs", 0), "jobs must be a whole number from 1"),
        (("--update", "plain.md"), "'plain.md' needs a line <!-- bench area -->"),
        (("--update", "absent.md"), "'absent.md': No such file"),
    ],
)
def test_bad_input_is_refused_before_any_tool_runs(words, message, cli, tmp_path):
    (tmp_path / "plain.md").write_text("# Notes\n")
    outcome = cli("bench", "area", *words)
    assert outcome.status == 2 and message in outcome.err and outcome.err.count("\n") == 1
    assert (tmp_path / "plain.md").read_text() == "# Notes\n"
