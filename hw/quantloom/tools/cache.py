"""The build cache: folders in the user's cache, named after what went into them."""

import hashlib
import os
import shutil
from collections.abc import Callable, Iterable
from pathlib import Path

import platformdirs
from filelock import FileLock

_COMPLETE = ".complete"


def cache_root() -> Path:
    """Return the cache folder; `QUANTLOOM_CACHE` moves it."""
    root = Path(os.environ.get("QUANTLOOM_CACHE") or platformdirs.user_cache_dir("quantloom"))
    root.mkdir(parents=True, exist_ok=True)
    return root.resolve()


def cached_folder(kind: str, key: Iterable[str | bytes], build: Callable[[Path], object]) -> Path:
    """Return the folder for `key`, calling `build` to fill it if no earlier call finished.

    The folder is built in place, since tools record absolute paths. One that was left unfinished
    keeps its logs until the next call starts it anew.
    """
    digest = hashlib.sha256()
    for part in key:
        digest.update(hashlib.sha256(part.encode() if isinstance(part, str) else part).digest())
    folder = cache_root() / kind / digest.hexdigest()[:20]
    with FileLock(folder.with_suffix(".lock")):
        if not (folder / _COMPLETE).exists():
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
            build(folder)
            (folder / _COMPLETE).touch()
    return folder
