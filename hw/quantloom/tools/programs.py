"""Running outside programs."""

import errno
import io
import os
import signal
import subprocess
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from quantloom.errors import ToolError
from quantloom.tools.disk import NO_ROOM, require_room, scratch_folder
from quantloom.tools.interrupts import check_interrupt, kill_tree

# By exit status, the signals that come from outside a program. Others tell of a crash.
_KILLED_BY = {
    -each: each.name
    for each in signal.Signals
    if each.name in ("SIGKILL", "SIGTERM", "SIGINT", "SIGHUP")
}


def run(
    argv: Sequence[str | Path],
    cwd: Path | None = None,
    *,
    env: Mapping[str, str] | None = None,
    log: Path | None = None,
    check: bool = True,
    on_line: Callable[[str], object] = lambda line: None,
    name: str | None = None,
) -> subprocess.CompletedProcess[str]:
    """Run a program with no shell; `stdout` of the result holds both of its output streams.

    `env` adds to this process's environment. With `check`, a failure raises `ToolError`. Even
    without, so does a program that was killed, and one that had no room raises `OSError`.
    `name` is what messages call the program.
    """
    with start(argv, cwd, env=env) as program:
        result = program.finish(on_line)
    if log is not None:
        log.write_bytes(result.stdout.encode())
    if result.returncode and (check or was_killed(result)):
        raise failure(name or Path(argv[0]).name, result)
    return result


class Running:
    """A program that answers requests on its standard input. Make one with `start`."""

    def __init__(self, process: subprocess.Popen[bytes], cwd: Path | None, scratch: Path) -> None:
        assert process.stdin and process.stdout
        self._process, self._cwd, self._scratch = process, cwd, scratch
        self._requests = process.stdin
        self._lines = io.TextIOWrapper(process.stdout, encoding="utf-8", errors="replace")
        self._output: list[str] = []

    @property
    def output(self) -> str:
        """All that has been read from it, but the answers."""
        return "".join(self._output)

    def ask(self, request: bytes, answer: str, refusal: str) -> str | None:
        """Return the rest of the next line that starts with `answer`.

        Return None if the program ends first, or prints a line that starts with `refusal`.
        """
        with suppress(BrokenPipeError):  # Its output and its status say why.
            self._requests.write(request)
            self._requests.flush()
        for line in self._lines:
            if line.startswith(answer) and line.endswith("\n"):
                return line[len(answer) : -1]
            self._output.append(line)
            if line.startswith(refusal):
                break
        return None

    def finish(
        self, on_line: Callable[[str], object] = lambda line: None
    ) -> subprocess.CompletedProcess[str]:
        """End its input, and wait for it."""
        with suppress(BrokenPipeError):
            self._requests.close()
        for line in self._lines:
            self._output.append(line)
            on_line(line)
        status, output = self._process.wait(), self.output
        check_interrupt()
        for folder in filter(None, (self._cwd, self._scratch)):
            require_room(folder)
        if status and (code := _complaint_of_no_room(output)):
            place = self._scratch if str(self._scratch) in output else self._cwd
            raise OSError(code, os.strerror(code), str(place or Path.cwd()))
        return subprocess.CompletedProcess(self._process.args, status, output)


@contextmanager
def start(
    argv: Sequence[str | Path], cwd: Path | None = None, *, env: Mapping[str, str] | None = None
) -> Iterator[Running]:
    """Start a program as `run` does. Unless it has finished, it is killed when the block ends."""
    # A program that is killed cannot remove its temporary files.
    with scratch_folder() as scratch:
        process = subprocess.Popen(
            argv,
            cwd=cwd,
            env={**os.environ, "TMPDIR": str(scratch), **(env or {})},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
        )
        try:
            check_interrupt()
            yield Running(process, cwd, scratch)
        finally:
            if process.returncode is None:
                kill_tree(process.pid)
            with suppress(BrokenPipeError), process:  # which closes its pipes, and waits
                pass


def was_killed(result: subprocess.CompletedProcess[str]) -> bool:
    """Say whether a signal from outside ended the program."""
    return result.returncode in _KILLED_BY


def failure(program: str, result: subprocess.CompletedProcess[str]) -> ToolError:
    """Describe a failed run, by the end of its output unless it was killed."""
    if name := _KILLED_BY.get(result.returncode):
        hint = "; the machine may have run out of memory" if name == "SIGKILL" else ""
        return ToolError(f"{program} was killed by {name}{hint}")
    return ToolError(f"{program} failed with status {result.returncode}:\n{tail(result.stdout)}")


def tail(output: str, lines: int = 20) -> str:
    """Return the last lines of a program's output."""
    return "\n".join(output.splitlines()[-lines:])


def _complaint_of_no_room(output: str) -> int | None:
    """Compilers remove what they could not finish, so only their words show that a disk is full."""
    phrases = {os.strerror(code): code for code in NO_ROOM}
    phrases["File size limit exceeded"] = errno.EFBIG  # of a program that SIGXFSZ ended
    return next((code for phrase, code in phrases.items() if phrase in output), None)
