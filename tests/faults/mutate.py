"""`make mutate`: plants faults in each unit, and counts those that its tests catch."""

import argparse
import sys
from collections.abc import Sequence
from dataclasses import dataclass

from tabulate import tabulate

from quantloom.errors import CheckFailed
from quantloom.lib.unit import Unit
from tests.faults.equivalence import prove_equivalent
from tests.faults.jury import Jury
from tests.faults.planting import SELECTOR, Fault, Planting, plant
from tests.faults.substitute import Substitute
from tests.faults.targets import Target, targets

FAULTS_A_UNIT = 50
REQUIRED_SHARE = 0.98


@dataclass(frozen=True)
class Score:
    """What became of one unit's faults."""

    unit: str
    tests: int
    caught: list[Fault]
    equivalent: list[Fault]
    missed: list[Fault]


def score_unit(target: Target, count: int, seed: int, control: bool = False) -> Score:
    """Plant `count` faults, and try them one at a time."""
    planting = plant(target.unit, count, seed)
    substitute = Substitute(target.unit, planting.sources)
    jury, caught, survivors = Jury(substitute), [], []

    def try_faults() -> None:
        for fault in planting.faults:
            substitute.plusargs = [f"+{SELECTOR}={fault.number}"]
            test = jury.first_to_fail()
            (caught if test else survivors).append(fault)
            print(f"{target.name} {fault}: {test or 'survived'}", file=sys.stderr)

    jury.sit(target.test_files, try_faults)
    if control:
        check_prover(target.unit, planting, caught)
    equivalent = prove_equivalent(target.unit, planting.original, survivors)
    missed = [fault for fault in survivors if fault not in equivalent]
    print(f"{target.name} missed: {', '.join(map(str, missed)) or 'none'}", file=sys.stderr)
    return Score(target.name, len(jury.seconds), caught, equivalent, missed)


def check_prover(unit: Unit, planting: Planting, caught: Sequence[Fault]) -> None:
    """The control: a fault that a test caught is not equivalent, so the prover must prove none.

    A prover that proves nothing at all would pass, so it also gets a fault that is not there.
    """
    blank = Fault(1 + max(fault.number for fault in planting.faults), "", "no fault")
    proved = prove_equivalent(unit, planting.original, [*caught, blank])
    if wrong := [fault for fault in proved if fault != blank]:
        raise CheckFailed(
            f"{unit.name}: caught, yet proved equivalent: {', '.join(map(str, wrong))}"
        )
    if blank not in proved:
        raise CheckFailed(f"{unit.name}: the prover cannot prove the unit equivalent to itself")
    print(f"Control: none of {len(caught)} caught faults of {unit.name} was proved equivalent")


def report(scores: Sequence[Score]) -> bool:
    """Print the survivors and the counts, and say whether enough were caught."""
    rows = []
    for score in scores:
        for verdict, faults in (("equivalent", score.equivalent), ("MISSED", score.missed)):
            for fault in faults:
                print(f"{verdict:10} {score.unit} {fault}")
        counts = [len(faults) for faults in (score.caught, score.equivalent, score.missed)]
        rows.append([score.unit, score.tests, sum(counts), *counts])
    total = ["all", *map(sum, list(zip(*rows, strict=True))[1:])]
    print(tabulate([*rows, total], ["unit", "tests", "faults", "caught", "equivalent", "missed"]))
    *_, caught, _, missed = total
    share = caught / max(1, caught + missed)
    print(
        f"Caught {caught} of {caught + missed}: {share:.1%}, and {REQUIRED_SHARE:.0%} is required"
    )
    return share >= REQUIRED_SHARE


def main(words: Sequence[str] | None = None) -> int:
    known = targets()
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--units", nargs="+", choices=known, default=known)
    parser.add_argument("--faults", type=int, default=FAULTS_A_UNIT, help="in each unit")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument(
        "--control", action="store_true", help="give the prover the caught ones too"
    )
    options = parser.parse_args(words)
    scores = [
        score_unit(known[name], options.faults, options.seed, options.control)
        for name in options.units
    ]
    return 0 if report(scores) else 1


if __name__ == "__main__":
    sys.exit(main())
