"""Area and clock, as nextpnr reports them."""

import re
from dataclasses import dataclass
from pathlib import Path

from quantloom.errors import CheckFailed

_RESOURCES = {
    "TRELLIS_COMB": "LUTs",
    "TRELLIS_FF": "flip-flops",
    "MULT18X18D": "DSPs",
    "DP16KD": "block RAMs",
}


@dataclass(frozen=True)
class SynthReport:
    """The figures of one run. `luts` includes carry cells and LUT RAM."""

    device: str
    luts: int
    ffs: int
    dsps: int
    brams: int
    fmax_mhz: float | None
    """The routed clock, or None if the design was not routed."""
    critical_path: tuple[tuple[float, str], ...]
    """The nets along the longest path, each after its arrival time in nanoseconds."""
    log: Path


def check_fit(log: str, device: str) -> None:
    """Raise `CheckFailed` if nextpnr's log shows more of a resource than the device has."""
    short = [
        f"{used:,} {_RESOURCES.get(cell, cell)} of {available:,}"
        for cell, (used, available) in _utilization(log).items()
        if used > available
    ]
    if short:
        raise CheckFailed(f"the design does not fit the {device}: it needs {', '.join(short)}")


def read_report(log: Path, device: str) -> SynthReport:
    """Read nextpnr's log."""
    text = log.read_text(encoding="utf-8")
    utilization = _utilization(text)
    luts, ffs, dsps, brams = (utilization[cell][0] for cell in _RESOURCES)
    # The last figure is the routed one; those before it are estimates.
    clocks = re.findall(r"Max frequency for clock .*: ([\d.]+) MHz", text)
    path = text.partition("Critical path report for clock")[2].partition(" ns logic")[0]
    nets = re.findall(r"routing +[\d.]+ +([\d.]+) Net (\S+)", path)
    steps = tuple((float(arrival), net.removeprefix("measured.unit.")) for arrival, net in nets)
    fmax_mhz = float(clocks[-1]) if clocks else None
    return SynthReport(device, luts, ffs, dsps, brams, fmax_mhz, steps, log)


def _utilization(log: str) -> dict[str, tuple[int, int]]:
    rows = re.findall(r"(\w+): +(\d+)/ *(\d+) +\d+%", log)
    return {cell: (int(used), int(available)) for cell, used, available in rows}
