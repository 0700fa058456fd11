"""The designs of `bench area`, and its table."""

from collections.abc import Iterable, Sequence
from itertools import groupby
from statistics import median

from quantloom.flow import AreaRun

DESIGNS = {
    "mac-fp16": "mac --modes fp16 --rows 1 --cols 1 --lanes 8",
    "mac-int8": "mac --modes int8 --rows 4 --cols 2 --lanes 4",
    "mac-ternary": "mac --modes ternary --rows 1 --cols 1 --lanes 32",
    "mac-ternary-80": "mac --modes ternary --rows 20 --cols 4 --lanes 1",
    "mac-three": "mac --modes fp16,int8,ternary --rows 1 --cols 1 --lanes 8",
    "mac-six": "mac --modes fp16,int8,ternary,bf16,e4m3,e5m2 --rows 1 --cols 1 --lanes 8",
    "decoder": "decoder",
    "decoder-q4": "decoder --formats Q4_0",
    "gather-three": "gather --formats Q4_K,IQ2_XS,TQ1_0",
    "lock": "lock",
    "lock-wishbone": "lock --bus wishbone",
    "cluster": "cluster",
    "core": "core --preset small",
    "engine-q4-q8": "engine --preset small --formats Q4_0,Q8_0",
    "engine-ternary": "engine --preset small --formats TQ1_0,TQ2_0,Q1_0,Q2_0",
    "engine-small": "engine --preset small",
    "engine-full": "engine --preset full",
    "npu-q4-q8": "npu --formats Q4_0,Q8_0",
    "npu-two": "npu --formats Q4_0,Q8_0 --vectors 2",
    "npu-four": "npu --formats Q4_0,Q8_0 --vectors 4",
    "npu": "npu",
}


def area_table(runs: Sequence[AreaRun]) -> str:
    """Return Markdown with a row for each design, over its seeds."""
    rows = (_row(list(seeds)) for _, seeds in groupby(runs, key=lambda run: run.design))
    resources = ["LUTs", "Flip-flops", "DSPs", "Block RAMs"]
    return _markdown(["Name", "`synth`", *resources, "MHz, median", "Range (seeds)"], rows)


def _row(seeds: Sequence[AreaRun]) -> list[str]:
    first, clocks = seeds[0], [run.fmax_mhz for run in seeds]
    return [
        first.design,
        f"`{DESIGNS[first.design]}`",
        *(f"{count:,}" for count in (first.luts, first.ffs, first.dsps, first.brams)),
        f"{median(clocks):.1f}" + ("" if seeds[1:] else f" (seed {first.seed})"),
        f"{min(clocks):.1f} to {max(clocks):.1f} ({len(seeds)})" if seeds[1:] else "(1)",
    ]


def _markdown(headers: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """With no padding, so that a new figure changes one line."""
    rule = ["---"] * 2 + ["---:"] * (len(headers) - 2)
    return "\n".join(f"| {' | '.join(row)} |" for row in (headers, rule, *rows))
