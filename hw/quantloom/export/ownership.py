"""Writing into a user's folder without touching what is theirs."""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path

from quantloom.errors import InputError
from quantloom.tools.cache import sole_writer
from quantloom.tools.files import is_protected, replace_all

RECORD = "quantloom-files.json"
"""For each top module written to the folder, its files and their SHA-256."""

_VERSION = 1


def write_owned(folder: Path, owner: str, texts: Mapping[str, str | bytes]) -> None:
    """Make `texts` the owner's files, and remove those of its earlier ones that are unchanged.

    Nothing is written if a file in the way was not written here, was edited since, or is
    write-protected.
    """
    if folder.exists() and not folder.is_dir():
        raise InputError(f"cannot write into {str(folder)!r}: it is not a folder")
    with sole_writer(folder):
        _write(folder, owner, texts)


def _write(folder: Path, owner: str, texts: Mapping[str, str | bytes]) -> None:
    bundles = _read_record(folder / RECORD)
    contents = {name: x.encode() if isinstance(x, str) else x for name, x in texts.items()}
    earlier = bundles.pop(owner, {})
    digests = {name: _digest(data) for name, data in contents.items()}
    for other, files in bundles.items():
        for name in sorted(files.keys() & digests.keys()):
            if files[name] != digests[name] and (folder / name).exists():
                raise InputError(
                    f"{str(folder / name)!r} belongs to {other}, and {owner} needs another "
                    "file of that name; choose another folder or --prefix"
                )
    bundles[owner] = digests
    written = {*earlier.items(), *digests.items()}

    def is_ours(name: str) -> bool:
        path = folder / name
        is_plain = path.is_file() and not path.is_symlink() and path.parent == folder
        return is_plain and (name, _digest(path.read_bytes())) in written

    for name in contents:
        if ((folder / name).exists() or (folder / name).is_symlink()) and not is_ours(name):
            raise InputError(
                f"{str(folder / name)!r} was not written by quantloom, or was changed since; "
                "move it away, or choose another folder or --prefix"
            )

    record = json.dumps({"version": _VERSION, "bundles": bundles}, indent=2, sort_keys=True)
    folder.mkdir(parents=True, exist_ok=True)
    replace_all(folder, {**contents, RECORD: f"{record}\n".encode()})
    for name in earlier.keys() - {name for files in bundles.values() for name in files}:
        if is_ours(name) and not is_protected(folder / name):
            (folder / name).unlink()


def _digest(data: bytes) -> str:
    # Git on Windows changes line ends on checkout, and that is no edit.
    return hashlib.sha256(data.replace(b"\r\n", b"\n")).hexdigest()


def _read_record(path: Path) -> dict[str, dict[str, str]]:
    if not path.exists():
        return {}
    try:
        bundles = json.loads(path.read_bytes())["bundles"]
        return {top: {n: str(sha) for n, sha in files.items()} for top, files in bundles.items()}
    except (ValueError, KeyError, TypeError, AttributeError):
        raise InputError(
            f"{str(path)!r} is not quantloom's record of the files that it wrote; "
            "move it away, or choose another folder"
        ) from None
