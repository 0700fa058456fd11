"""Holds what the user docs show against its record, and says which differences break a program.

Each line of a record starts with a name. An indented line belongs to the heading above it. Order
means nothing, so a line says what its position is wherever that matters.
"""

import re
from collections.abc import Iterable
from fnmatch import fnmatchcase
from pathlib import Path
from typing import NamedTuple

from quantloom.tools import programs

REQUIRED = ", required"
"""Ends the line of an argument that every caller must give."""
CHANGELOG = "CHANGELOG.md"

_ADDED = "These are new. Record them with `make record`:"
_BROKEN = (
    "A program that follows the user docs must keep working, and these would break one. Undo that, "
    f"unless users gain by it. If they do, add an upgrade step to {CHANGELOG} that has each name "
    "in backticks (`*` stands for any letters), and run `make record`:"
)
_EXCUSED = f"These have their upgrade step in {CHANGELOG}. Record them with `make record`:"


class Entry(NamedTuple):
    heading: str
    line: str

    def __str__(self):
        return f"{self.heading} > {self.line}" if self.heading else self.line

    @property
    def name(self):
        """The last word of the path that the line starts with."""
        return re.findall(r"[A-Za-z_-][\w-]*", _path(self.line))[-1]

    def is_kept_by(self, new):
        """An argument may become optional, and a line may gain a note."""
        stem = self.line.removesuffix(REQUIRED)
        return new.heading == self.heading and f"{new.line},".startswith(f"{stem},")


def check(path: Path, lines: Iterable[str], *, write: bool) -> str | None:
    """Return what is to be done about the record at `path`. `write` does all that it may."""
    lines = list(lines)
    assert lines
    recorded = _entries(path.read_text(encoding="utf-8").splitlines() if path.exists() else [])
    present = _entries(lines)
    breaks = _breaks(recorded, present)
    named = _named_in_new_steps(path) if breaks else set()
    if unexcused := {each: why for each, why in breaks.items() if not _is_named(each, named)}:
        return _listing(path, _BROKEN, (f"{why}: {each}" for each, why in unexcused.items()))
    if write:
        path.parent.mkdir(exist_ok=True, parents=True)
        path.write_text("\n".join([*lines, ""]), encoding="utf-8")
    elif breaks:
        return _listing(path, _EXCUSED, breaks)
    elif added := [each for each in present if each not in recorded]:
        return _listing(path, _ADDED, added)
    return None


def _path(line):
    return re.split(r": | = | -> |, ", line)[0]


def _entries(lines):
    entries, heading = [], ""
    for line in lines:
        if line.startswith(" "):
            entries.append(Entry(heading, line.strip()))
        else:
            entries.append(Entry("", line))
            heading = _path(line)
    return entries


def _breaks(recorded, present):
    before, now = ({_path(e.line) for e in side if not e.heading} for side in (recorded, present))
    # What lay under a lost heading is lost with it, and needs no step of its own.
    lost = [
        old
        for old in recorded
        if old.heading in {"", *now} and not any(map(old.is_kept_by, present))
    ]
    demanded = [
        new
        for new in present
        if new.line.endswith(REQUIRED) and new.heading in before and new not in recorded
    ]
    return dict.fromkeys(lost, "removed or changed") | dict.fromkeys(demanded, "now required")


def _named_in_new_steps(record):
    """A step that is older than the record was written for some other change."""

    def git(*words):
        return programs.run(["git", *words], record.parent).stdout.strip()

    commit = git("log", "-1", "--format=%H", "--", record.name) or "HEAD"
    diff = git("diff", "--no-color", "--no-ext-diff", commit, "--", f":/{CHANGELOG}")
    code = re.findall(r"`(.*?)`", "\n".join(re.findall(r"(?m)^\+.*", diff)))
    return {word for word in re.findall(r"[\w*-]+", " ".join(code)) if word.strip("*")}


def _is_named(entry, words):
    # Macros are recorded without their unit's prefix.
    return any(fnmatchcase(entry.name, word) or word.endswith(f"_{entry.name}") for word in words)


def _listing(path, advice, items):
    lines = [f"The public interface differs from {path}.", advice]
    return "\n".join([*lines, *(f"  {item}" for item in items)])
