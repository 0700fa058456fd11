"""Progress bars on standard error."""

from typing import NoReturn

from tqdm import tqdm

_QUIET_SECONDS = 2


def progress(what: str, total: int, unit: str, show: bool = True) -> "tqdm[NoReturn]":
    """Return a bar, as a context manager with `update`, that shows only if the work is long."""
    return tqdm(
        desc=what,
        total=total,
        unit=f" {unit}",
        unit_scale=total >= 10_000,
        delay=_QUIET_SECONDS,
        mininterval=1,
        leave=False,
        disable=not show,
    )
