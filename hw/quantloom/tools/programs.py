"""Running outside programs."""

import os
import subprocess
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from quantloom.errors import ToolError


def run(
    argv: Sequence[str | Path],
    cwd: Path | None = None,
    *,
    env: Mapping[str, str] | None = None,
    log: Path | None = None,
    check: bool = True,
    on_line: Callable[[str], object] = lambda line: None,
) -> subprocess.CompletedProcess[str]:
    """Run a program with no shell; `stdout` of the result holds both of its output streams.

    `env` adds to this process's environment. With `check`, a failure raises `ToolError`.
    """
    lines = []
    with subprocess.Popen(
        argv,
        cwd=cwd,
        env={**os.environ, **(env or {})},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
        errors="replace",
    ) as process:
        try:
            for line in process.stdout or ():
                lines.append(line)
                on_line(line)
        except BaseException:
            process.kill()
            raise
    result = subprocess.CompletedProcess(argv, process.returncode, "".join(lines))
    if log is not None:
        log.write_text(result.stdout, encoding="utf-8")
    if check and result.returncode:
        raise failure(Path(argv[0]).name, result)
    return result


def failure(program: str, result: subprocess.CompletedProcess[str]) -> ToolError:
    """Describe a failed run by the end of its output."""
    return ToolError(f"{program} failed with status {result.returncode}:\n{tail(result.stdout)}")


def tail(output: str, lines: int = 20) -> str:
    """Return the last lines of a program's output."""
    return "\n".join(output.splitlines()[-lines:])
