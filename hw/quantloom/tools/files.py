"""Writing files. An output is whole or absent."""

import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from quantloom.errors import InputError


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


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a draft's path, with the same file name; it becomes `path` if the block succeeds."""
    check_output_path(path)
    target = path.resolve()
    with tempfile.TemporaryDirectory(prefix=".quantloom-", dir=target.parent) as folder:
        draft = Path(folder) / path.name
        yield draft
        draft.replace(target)


def write_texts(folder: Path, texts: Mapping[str, str]) -> None:
    """Fill a build folder with texts, by file name."""
    for name, text in texts.items():
        (folder / name).write_bytes(text.encode())
