"""Keeps the compile caches under their limit, and clears away what killed runs left. No result lives in either.

A folder is in use while any process holds a shared lock on it.
"""

import contextlib
import fcntl
import os
import re
import shutil
import sys
import tempfile
import time
from pathlib import Path

from autoforge.errors import UsageError

SCRATCH_PREFIX = "autoforge-scratch-"
DEFAULT_LIMIT = "10GB"
RECENT_SECONDS = 600.0  # a kernel may be between its compile and its run
_UNITS = {"": 1, "K": 10**3, "M": 10**6, "G": 10**9, "T": 10**12}


def cache_folder() -> Path:
    home = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache") / "autoforge"
    return Path(os.environ.get("AUTOFORGE_CACHE") or home).expanduser().absolute()


def cache_limit() -> int:
    written = os.environ.get("AUTOFORGE_CACHE_LIMIT") or DEFAULT_LIMIT
    if not (found := re.fullmatch(r"([0-9]{1,15}(?:\.[0-9]+)?) *(?:([KMGT])I?)?B?", written.strip().upper())):
        raise UsageError(f"AUTOFORGE_CACHE_LIMIT is '{written}', which is no size. Give one such as 500MB or 10GB.")
    return int(float(found[1]) * _UNITS[found[2] or ""])


def hold(folder: Path) -> int:
    """Make the folder, and mark it as in use until the descriptor that is returned is closed."""
    while True:
        folder.mkdir(parents=True, exist_ok=True)
        with contextlib.suppress(FileNotFoundError):
            descriptor = os.open(folder, os.O_RDONLY)
            with contextlib.suppress(OSError):  # some network file systems have no locks
                fcntl.flock(descriptor, fcntl.LOCK_SH)
            if os.fstat(descriptor).st_nlink:  # or it was trimmed during the wait
                os.utime(descriptor)
                return descriptor
            os.close(descriptor)


def trim(cache: Path, limit: int) -> None:
    """The kernels that were used longest ago go first."""
    folders = [*cache.glob("kernels/*"), *cache.glob("rivals")]
    sizes = {folder: _size(folder) for folder in sorted(folders, key=_used_at)}
    total = sum(sizes.values())
    for folder, size in sizes.items():
        if total > limit and _remove_if_idle(folder):
            total -= size
    for folder in Path(tempfile.gettempdir()).glob(f"{SCRATCH_PREFIX}*"):
        _remove_if_idle(folder)


def _remove_if_idle(folder: Path) -> bool:
    with contextlib.suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            if time.time() - _used_at(folder) > RECENT_SECONDS:
                shutil.rmtree(folder)
                return True
        finally:
            os.close(descriptor)
    return False


def _used_at(folder: Path) -> float:
    try:
        return folder.stat().st_mtime
    except OSError:
        return 0.0


def _size(folder: Path) -> int:
    total = 0
    for parent, _, names in os.walk(folder):
        for name in names:
            with contextlib.suppress(OSError):
                total += os.lstat(f"{parent}/{name}").st_size
    return total


if __name__ == "__main__":
    os.nice(19)
    trim(Path(sys.argv[1]), int(sys.argv[2]))
