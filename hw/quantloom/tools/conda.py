"""Programs from conda-forge, installed into the user's cache with no conda on the machine."""

import asyncio
import logging
from collections.abc import Sequence
from pathlib import Path

from quantloom.errors import ToolError
from quantloom.tools.cache import cached_folder

log = logging.getLogger(__name__)


def install(name: str, specs: Sequence[str]) -> Path:
    """Return the prefix that holds `specs`, such as `iverilog=13`, installing them once."""

    def build(prefix: Path) -> None:
        log.info("Installing %s from conda-forge into %s (only once)", name, prefix)
        try:
            asyncio.run(_solve_and_install(specs, prefix))
        except Exception as error:  # rattler's errors share no base class
            raise ToolError(
                f"could not install {name} from conda-forge: {error}\n"
                f"Check the network, or put {' '.join(specs)} on PATH."
            ) from error

    return cached_folder("tools", specs, build)


async def _solve_and_install(specs: Sequence[str], prefix: Path) -> None:
    import rattler  # slow to load, and most runs find their tools installed

    machine = rattler.VirtualPackage.detect()
    records = await rattler.solve(["conda-forge"], specs, virtual_packages=machine)
    await rattler.install(records, prefix, show_progress=False)
