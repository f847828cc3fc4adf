"""Appends one run to a store. Each result is committed as it arrives."""

import contextlib
import functools
import itertools
import logging
import os
import tempfile
import threading
import time
import uuid
from collections.abc import Iterable, Sequence
from pathlib import Path

from autoforge.errors import UsageError
from autoforge.journal import Entry
from autoforge.kernel import Kernel
from autoforge.records import Environment, Record
from autoforge.store.location import Location
from autoforge.store.opening import require_whole
from autoforge.store.rows import Row, append, holds, journal_row, kernel_rows, result_row, run_rows
from autoforge.store.transactions import Transactions, Unwritable
from autoforge.task.model import Task

PATIENCE_SECONDS = 900.0  # with a store that is locked, or a server that is away
PAUSE_SECONDS = 1.0

_log = logging.getLogger("autoforge")


class Writer:
    """Nothing is created before the first result, so that a run that fails to start leaves no trace.

    What the store doesn't take is set aside in a small store of its own, for `autoforge merge`.
    """

    def __init__(self, path: Location, command: str, task: Task, environment: Environment, timeout: float) -> None:
        self._store, self._transactions, self._run = path, Transactions(path), uuid.uuid4().hex
        self._opening = functools.partial(run_rows, self._run, command, task, environment, timeout)
        self._numbers = itertools.count()
        self._entered: set[str] = set()
        self._written: list[Row] = []  # the run and its kernels, to which any later row may refer
        self._stamp = 0
        self._failure: str | None = None
        self._aside: Path | None = None
        self._lock = threading.Lock()  # a model's reply is stored by the thread that received it
        if isinstance(path, Path):
            require_whole(path)

    def add(self, record: Record, kernels: Iterable[Kernel]) -> None:
        """`kernels` are those that the record speaks of."""
        with self._lock:
            self._append([result_row(self._run, next(self._numbers), record)], kernels)

    def note(self, entries: Sequence[Entry], kernels: Iterable[Kernel] = ()) -> None:
        """Add to the journal, all or nothing."""
        with self._lock:
            self._append([journal_row(self._run, next(self._numbers), entry) for entry in entries], kernels)

    def close(self) -> None:
        self._transactions.close()

    def _append(self, rows: list[Row], kernels: Iterable[Kernel]) -> None:
        new = {kernel.id: kernel for kernel in kernels if kernel.id not in self._entered}
        context = [] if self._written else self._opening()
        context += [row for kernel in new.values() for row in kernel_rows(self._run, kernel)]
        if not (batch := context + rows):
            return
        try:
            if self._failure:  # the run is ending, and its last replies must not wait again
                raise UsageError(self._failure)
            self._commit(batch)
        except UsageError as error:
            self._failure = str(error)
            advice = self._set_aside(batch)
            if not (isinstance(error, Unwritable) and error.may_pass and self._wait_to_commit(batch, advice)):
                raise UsageError(f"{self._failure} {advice}") from None
        self._written += context
        self._entered |= new.keys()

    def _commit(self, batch: list[Row], is_retry: bool = False) -> None:
        with self._transactions.begin() as connection:
            # The connection may have broken between a commit and the word of it.
            if not (is_retry and holds(connection, batch[-1])):
                self._stamp = append(connection, batch)

    def _wait_to_commit(self, batch: list[Row], advice: str) -> bool:
        _log.warning("%s Trying again for %.0f minutes. %s", self._failure, PATIENCE_SECONDS / 60, advice)
        deadline = time.monotonic() + PATIENCE_SECONDS
        while time.monotonic() < deadline:
            time.sleep(PAUSE_SECONDS)
            try:
                self._commit(batch, is_retry=True)
            except UsageError as error:
                self._failure = str(error)
                if not (isinstance(error, Unwritable) and error.may_pass):
                    break
            else:
                if self._aside:
                    self._aside.unlink(missing_ok=True)
                self._failure = self._aside = None
                _log.warning("the store %s is back, and has every result.", self._store)
                return True
        return False

    def _set_aside(self, batch: list[Row]) -> str:
        """Says where. The home folder may be on the very disk that is full, so there is a second choice."""
        state = Path(os.environ.get("XDG_STATE_HOME") or "~/.local/state").expanduser() / "autoforge"
        choices = [folder / f"unstored-{self._run[:12]}.db" for folder in (state, Path(tempfile.gettempdir()))]
        for path in [self._aside] if self._aside else choices:
            with contextlib.suppress(UsageError), contextlib.closing(Transactions(path)) as transactions:
                with transactions.begin() as connection:
                    rows = [row for row in self._written + batch if not holds(connection, row)]
                    append(connection, rows, after=self._stamp)
                self._aside = path
                return f"What it lacks is in {path}, which `autoforge merge` can add to it."
        return "Its last result could not be saved anywhere else either."
