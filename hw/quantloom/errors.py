"""The errors that quantloom reports, and the checks that most parameters need."""

from collections.abc import Iterable
from numbers import Integral


class QuantloomError(Exception):
    """A failure whose message is meant for the user."""


class InputError(QuantloomError, ValueError):
    """A file, name or parameter cannot be used."""


class CheckFailed(QuantloomError):
    """The hardware broke a promise: it hung, gave an unknown value or does not fit."""


class ToolError(QuantloomError):
    """An outside program is missing or failed."""


def choose(kind: str, name: str, choices: Iterable[str]) -> str:
    """Return the choice that equals `name` in any letter case."""
    by_folded_name = {choice.casefold(): choice for choice in choices}
    try:
        return by_folded_name[name.strip().casefold()]
    except KeyError:
        valid = ", ".join(by_folded_name.values())
        raise InputError(f"unknown {kind} {name!r}; choose from {valid}") from None


def require_range(name: str, value: object, low: int, high: int) -> None:
    """Refuse anything but a whole number from `low` to `high`, both included."""
    if isinstance(value, bool) or not isinstance(value, Integral) or not low <= int(value) <= high:
        raise InputError(f"{name} must be a whole number from {low:,} to {high:,}, not {value!r}")


def require_one_of(name: str, value: object, choices: Iterable[int]) -> None:
    """Refuse anything but one of a few whole numbers."""
    valid = list(choices)
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) not in valid:
        raise InputError(f"{name} must be one of {', '.join(map(str, valid))}, not {value!r}")
