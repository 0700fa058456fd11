"""Figures that repeat a measured table, or follow from one. A failure names each stale number."""

import math

import pytest

from quantloom import CoreConfig, find_formats
from quantloom_sim.cli.area_table import DESIGNS
from quantloom_sim.cli.bench_area import build_design

RESOURCES = ("LUTs", "Flip-flops", "DSPs", "Block RAMs")
MERIT = "Lanes x MHz / LUTs"
ROOFLINE_WEIGHTS = 576 * 1536


def number(cell):
    return float(cell.split()[0].replace(",", ""))


def stale(name, row, expected):
    return [
        f"{name}, {column}: {row[column]!r} should be {value!r}"
        for column, value in expected.items()
        if row[column] != value
    ]


def missing(page, *phrases):
    return [f"{page} should say {phrase!r}" for phrase in phrases if phrase not in page.text]


def check(complaints):
    assert not complaints, "\n".join(complaints)


def lanes_of(design):
    config = build_design(design).config
    config = getattr(config, "core", config)
    return math.prod(getattr(config, size, 1) for size in ("rows", "cols", "lanes"))


def merit_of(design):
    return lanes_of(design["Name"]) * number(design["MHz"]) / number(design["LUTs"])


@pytest.fixture
def area(manual):
    """The table of `bench area`, by design."""
    rows = manual["figures"].table("MHz, median")
    return {row["Name"]: {**row, "MHz": row["MHz, median"]} for row in rows}


def test_the_area_table_has_the_designs_of_bench_area(area):
    assert {name: row["`synth`"].strip("`") for name, row in area.items()} == DESIGNS


def test_the_comparison_with_peers_follows_from_the_area_table(manual, area):
    complaints = []
    for row in manual["figures"].table(MERIT):
        name = row["Design"].strip("*")
        if name == row["Design"]:
            expected = {MERIT: f"{number(row['MHz']) / number(row['LUTs a lane']):.3f}"}
        else:
            ours, lanes = area[name], lanes_of(name)
            expected = {
                "LUTs a lane": f"{number(ours['LUTs']) / lanes:,.0f}",
                "Flip-flops a lane": f"{number(ours['Flip-flops']) / lanes:,.0f}",
                "DSPs a lane": f"{number(ours['DSPs']) / lanes:g}",
                "MHz": ours["MHz"],
                MERIT: f"{merit_of(ours):.3f}",
            }
        complaints += stale(name, row, expected)
    check(complaints)


def test_the_readme_repeats_area_and_clock(manual, area):
    complaints = []
    for row in manual["README"].table("Build"):
        name = row["Build"].strip("`")
        complaints += stale(name, row, {each: area[name][each] for each in (*RESOURCES, "MHz")})
    check(complaints)


def test_the_readme_compares_with_the_best_peers(manual, area):
    compared, ratios = manual["figures"].table(MERIT), []
    for name in ("mac-fp16", "mac-int8", "mac-ternary-80"):
        (ours,) = (each for each in compared if each["Design"] == f"**{name}**")
        peers = [each for each in compared if each["Work"] == ours["Work"] and each != ours]
        ratios.append(merit_of(area[name]) / max(number(peer[MERIT]) for peer in peers))
    check(missing(manual["README"], f"{min(ratios):.1f} to {max(ratios):.1f} times"))


def test_bus_shares_follow_from_the_cycles(manual):
    complaints = []
    for row in manual["engine"].table("`small`: cycles"):
        (format,) = find_formats(row["Type"])
        stored = ROOFLINE_WEIGHTS // format.weights * format.bytes
        for preset in ("small", "full"):
            carried = number(row[f"`{preset}`: cycles"]) * CoreConfig.preset(preset).bus_bytes
            share = {f"`{preset}`: bus share": f"{stored / carried:.1%}"}
            complaints += stale(row["Type"], row, share)
    check(complaints)


def test_the_readme_repeats_the_speeds(manual):
    engine = {row["Type"]: row for row in manual["engine"].table("`small`: cycles")}
    first, *_ = manual["running"].table("Model")
    shares = [f"{engine[t]['`small`: bus share']} in {t}" for t in ("Q4_0", "Q2_K", "Q1_0")]
    check(missing(manual["README"], *shares, f"{first['Tokens/s for each GB/s']} for each GB/s"))


def test_the_readme_repeats_the_boards_speeds(manual):
    shown, measured = manual["README"].table("Board"), manual["soc"].table("Prompt, tokens/s")[:2]
    columns = {"Reply at position 8, tokens/s": "Tokens/s", "At 512": "At 512, tokens/s"}
    columns |= {same: same for same in ("Prompt, tokens/s", "Ready after, estimated")}
    for column, source in columns.items():
        assert [row[column] for row in shown] == [row[source] for row in measured]
    gb_s = number(shown[0]["DRAM's peak"]) / 1000
    at_8 = f"{number(measured[0]['Tokens/s']) / gb_s:.2f} tokens a second for each GB/s"
    at_512 = f"{number(measured[0]['At 512, tokens/s']) / gb_s:.2f} at 512"
    check(missing(manual["README"], at_8, at_512))


def test_the_locks_ratios_follow_from_its_cycles(manual):
    page = manual["lock-benchmark"]
    rows = [row for row in page.table("Think") if row["Think"] == "0"]
    cycles = {(row["Work"], row["Lock"].strip("`")): number(row["8"]) for row in rows}
    best = min(cycles["pair", lock] for lock in ("ticket", "mcs", "clh"))
    ratio = f"{best / cycles['pair', 'line']:.1f} times"
    one_word = f"{cycles['word', 'line'] / cycles['word', 'lrsc'] - 1:.0%} faster"
    check(
        missing(page, f"{ratio} the sections", one_word)
        + missing(manual["README"], f"{ratio} the work", one_word)
    )


def test_the_readme_repeats_the_engine_in_cells(manual):
    gated = (row for row in manual["asic"].table("mm²") if row["Clock gates"] != "None")
    (row,) = (row for row in gated if "`engine --formats Q4_0" in row["`synth`"])
    reply = manual["asic"].table("mJ")[0]
    figures = (
        f"{row['mm²']} mm² at {number(row['MHz']):.0f} MHz",
        f"{row['pJ a weight']} pJ a weight",
        f"{reply['mJ']} mJ for a token",
    )
    check(missing(manual["README"], *figures))
