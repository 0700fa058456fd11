"""Writing files. An output is whole or absent."""

import os
import shutil
import stat
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from quantloom.errors import InputError
from quantloom.tools.disk import require_room, writing_in

_HIDDEN = ".quantloom-draft-"
_LOCK = "lock"
_DRAFTS = "files"
_ANY_WRITER = stat.S_IWUSR | stat.S_IWGRP | stat.S_IWOTH


def is_protected(path: Path) -> bool:
    """Say whether a file is write-protected. Neither renaming over it nor root would notice."""
    return path.exists() and not (path.stat().st_mode & _ANY_WRITER and os.access(path, os.W_OK))


def check_output_path(path: Path, *inputs: Path | None) -> None:
    """Refuse a path that cannot become a file or is one of `inputs`, before any long work."""
    if path.exists() and any(each and each.exists() and path.samefile(each) for each in inputs):
        raise InputError(f"cannot write {str(path)!r}: it is an input; name another file")
    if path.is_dir():
        raise InputError(f"cannot write {str(path)!r}: it is a folder")
    if not path.parent.is_dir():
        raise InputError(f"cannot write {str(path)!r}: there is no folder {str(path.parent)!r}")
    if path.exists() and not path.is_file():
        raise InputError(f"cannot write {str(path)!r}: it is not a regular file")
    if is_protected(path):
        raise InputError(f"cannot write {str(path)!r}: it is write-protected")


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a draft's path, with the same file name; it becomes `path` if the block succeeds."""
    check_output_path(path)
    target = path.resolve()
    with _drafts(target.parent, shown_as=path) as drafts:
        yield drafts / path.name
        require_room(drafts)
        check_output_path(path)  # Writing may have taken long.
        _move(drafts / path.name, target)


def replace_all(folder: Path, contents: Mapping[str, bytes]) -> None:
    """Write files into a folder, by name: all of them or none."""
    for name in contents:
        check_output_path(folder / name)
    with _drafts(folder, shown_as=folder) as drafts:
        for name, data in contents.items():
            (drafts / name).write_bytes(data)

        def move_the_rest() -> None:
            for name in contents:
                if (drafts / name).exists():
                    _move(drafts / name, folder / name)

        try:
            move_the_rest()
        except KeyboardInterrupt:
            move_the_rest()
            raise


def write_texts(folder: Path, texts: Mapping[str, str]) -> None:
    """Fill a build folder with texts, by file name."""
    for name, text in texts.items():
        (folder / name).write_bytes(text.encode())


def _move(draft: Path, target: Path) -> None:
    """Put a draft in its place, open to the same people as the file that it replaces."""
    if target.exists():
        old, new = target.stat(), draft.stat()
        # Only root may give a file away, and only a member may give it to a group.
        with suppress(OSError):
            if old.st_gid != new.st_gid:
                os.chown(draft, -1, old.st_gid)
            if old.st_uid != new.st_uid:
                os.chown(draft, old.st_uid, -1)
        if old.st_mode != new.st_mode:  # FAT gives all files one mode, and may refuse to set it
            shutil.copymode(target, draft)
    draft.replace(target)


@contextmanager
def _drafts(parent: Path, shown_as: Path) -> Iterator[Path]:
    """Yield a hidden folder on the same disk, from which a file moves in one step."""
    _remove_dead_drafts(parent)
    with ExitStack() as stack:
        try:
            hidden = tempfile.TemporaryDirectory(
                prefix=_HIDDEN, dir=parent.resolve(), ignore_cleanup_errors=True
            )
            folder = Path(stack.enter_context(hidden))
            stack.enter_context(FileLock(folder / _LOCK))
            (folder / _DRAFTS).mkdir()
        except OSError as error:
            raise OSError(error.errno, error.strerror, str(shown_as)) from None
        with writing_in(folder / _DRAFTS, shown_as):
            yield folder / _DRAFTS


def _remove_dead_drafts(parent: Path) -> None:
    """Remove what killed runs left. A run holds its lock for as long as it has drafts."""
    for folder in parent.glob(f"{_HIDDEN}*"):
        # A live run's folder times out, and another user's cannot be opened.
        with suppress(Timeout, OSError):
            if (folder / _DRAFTS).is_dir():
                with FileLock(folder / _LOCK, timeout=0):
                    pass  # Windows cannot remove a lock that is held.
                shutil.rmtree(folder)
