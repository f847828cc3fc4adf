"""Lets processes get ready on one card together, and gives each the card to itself while it times."""

import contextlib
import fcntl
import os
from collections.abc import Iterator
from pathlib import Path


class QuietCard:
    """From its making until it is closed, it counts as using the card."""

    def __init__(self, folder: Path) -> None:
        self._card, self._queue = (os.open(folder / name, os.O_RDWR | os.O_CREAT) for name in ("card", "queue"))
        self._join()

    @contextlib.contextmanager
    def alone(self) -> Iterator[None]:
        fcntl.flock(self._card, fcntl.LOCK_UN)
        fcntl.flock(self._queue, fcntl.LOCK_SH)
        fcntl.flock(self._card, fcntl.LOCK_EX)
        try:
            yield
        finally:
            fcntl.flock(self._card, fcntl.LOCK_UN)
            fcntl.flock(self._queue, fcntl.LOCK_UN)
            self._join()

    def close(self) -> None:
        os.close(self._card)
        os.close(self._queue)

    def _join(self) -> None:
        """After all who wait to time, or they would sit out this process's next preparation too."""
        fcntl.flock(self._queue, fcntl.LOCK_EX)
        fcntl.flock(self._card, fcntl.LOCK_SH)
        fcntl.flock(self._queue, fcntl.LOCK_UN)
