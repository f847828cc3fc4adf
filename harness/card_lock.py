"""One measurement at a time on a card, among all the autoforge processes of a host, whoever runs them."""

import contextlib
import fcntl
import os
import time
from collections.abc import Iterator
from pathlib import Path

from autoforge.harness.turns import stop_if_cancelled

FOLDER = Path("/tmp")  # not TMPDIR, which batch systems give each job its own of


class CardLock:
    def __init__(self, card: str, folder: Path = FOLDER) -> None:
        self._door, self._card = (_open(folder / f"autoforge-card-{card}.{part}") for part in ("door", "lock"))

    @contextlib.contextmanager
    def held(self) -> Iterator[None]:
        """Whoever waits holds the door, so a busy process can't take the card back before the other's turn."""
        _take(self._door)
        try:
            _take(self._card)
        finally:
            fcntl.flock(self._door, fcntl.LOCK_UN)
        try:
            yield
        finally:
            fcntl.flock(self._card, fcntl.LOCK_UN)


def _open(path: Path) -> int:
    """Linux refuses O_CREAT on another user's file in /tmp, even to read it."""
    with contextlib.suppress(FileExistsError):
        made = os.open(path, os.O_CREAT | os.O_EXCL)
        os.fchmod(made, 0o644)
        os.close(made)
    return os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)


def _take(descriptor: int) -> None:
    while True:
        try:
            return fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            stop_if_cancelled()
            time.sleep(0.002)
