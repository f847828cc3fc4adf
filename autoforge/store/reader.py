"""Reads a store. It never creates one, and changes none unless it has an older format."""

import contextlib
import gc
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from autoforge.journal import Attempt, Entry, Reply, Request
from autoforge.kernel import Kernel
from autoforge.records import Environment, Record
from autoforge.sources import Imports
from autoforge.store.codec import ResultDecoder, decode, decode_entry
from autoforge.store.drivers import Snapshot
from autoforge.store.location import Location as Location
from autoforge.store.location import locate as locate
from autoforge.store.opening import opened


@dataclass(frozen=True, slots=True)
class Stored:
    """A result, with what it belongs to."""

    record: Record
    definition: str
    environment: Environment
    timeout: float
    created: float = 0.0  # in seconds since the epoch


@dataclass
class History:
    """All that a store holds under one task's name, oldest first."""

    kernels: dict[str, Kernel] = field(default_factory=dict)
    results: list[Stored] = field(default_factory=list)


@dataclass(frozen=True)
class StoredTask:
    name: str
    path: Path
    kernels: int
    results: int


Setting = tuple[str, Environment, float]
"""What a run's results belong to: the task's definition, the environment and the time-out."""


def read_history(path: Location, task: str, with_skipped: bool = True) -> History:
    """Configs that `valid` ruled out may be half of a store, and only a search needs them."""
    with opened(path) as store, without_collecting():
        if store is None:
            return History()
        kernels, settings = kernels_of(store, task), settings_of(store, task)
        rows = store.execute(_RESULTS, {"task": task, "skipped": with_skipped})
        store.close()  # SQLite's writers wait for its readers
        rows.sort(reverse=True)
        decoder, results = ResultDecoder(), []
        while rows:  # each row's memory goes to the records after it
            _, run, kind, text, created = rows.pop()
            results.append(Stored(decoder(kind, text), *settings[run], created))
    return History(kernels, results)


def read_journal(path: Location, task: str) -> list[Entry]:
    """A task's dealings with models, oldest first, among the lessons and appraisals of every task."""
    with opened(path) as store:
        rows = store.execute(_JOURNAL, {"task": task}) if store else []
        entries = [decode_entry(kind, text) for _, _, kind, text in sorted(rows)]
    # A reply that was set aside lacks its request until it is merged into the store that it was meant for.
    asked = {entry.id for entry in entries if isinstance(entry, Request)}
    return [entry for entry in entries if not isinstance(entry, Reply | Attempt) or entry.request in asked]


def read_tasks(path: Location) -> list[StoredTask]:
    with opened(path) as store:
        if store is None:
            return []
        paths = {task: Path(decode(str, text)) for _, _, task, text in sorted(store.execute(_PATHS))}
        kernels: dict[str, int] = dict(store.execute(_KERNEL_COUNTS))
        results: dict[str, int] = dict(store.execute(_RESULT_COUNTS))
    return [StoredTask(task, paths[task], kernels.get(task, 0), results.get(task, 0)) for task in sorted(paths)]


def kernels_of(store: Snapshot, task: str) -> dict[str, Kernel]:
    kernels: dict[str, Kernel] = {}
    codes = {key: (decode(str, s), decode(Imports, i)) for key, s, i in store.execute(_CODES, {"task": task})}
    for _, _, key, *entry in sorted(store.execute(_ENTRIES, {"task": task})):
        kernel = _kernel(*codes[key], *entry)
        if earlier := kernels.get(key):
            kernel = replace(kernel, trusted=kernel.trusted or earlier.trusted, parents=earlier.parents)
        kernels[key] = kernel
    return kernels


def settings_of(store: Snapshot, task: str) -> dict[str, Setting]:
    """By run."""
    environments = {key: decode(Environment, text) for key, text in store.execute("SELECT * FROM environments")}
    runs = store.execute("SELECT id, definition, environment, timeout FROM runs WHERE task = :task", {"task": task})
    return {run: (definition, environments[environment], timeout) for run, definition, environment, timeout in runs}


@contextlib.contextmanager
def without_collecting() -> Iterator[None]:
    """Records form no cycles, and the search for cycles among many takes longer than decoding them."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if not gc.get_freeze_count():  # this makes them old at once, with no search
            gc.freeze()
            gc.unfreeze()
        if was_enabled:
            gc.enable()


# Rows begin with their stamp and their run, and are sorted here: they come nearly in order, and a server's
# collation has no say.
_CODES = """
    SELECT id, source, imports FROM kernels
    WHERE id IN (SELECT kernel FROM runs JOIN entries ON run = runs.id WHERE task = :task)
"""
_ENTRIES = """
    SELECT entries.stamp, run, kernel, origin, trusted, path, pythonpath, parents
    FROM runs JOIN entries ON run = id WHERE task = :task
"""
_RESULTS = """
    SELECT results.stamp, run, kind, record, created FROM runs JOIN results ON run = id
    WHERE task = :task AND (:skipped OR kind != 'trial' OR status != 'skipped')
"""
_JOURNAL = """
    SELECT journal.stamp, run, kind, record FROM runs JOIN journal ON run = id
    WHERE task = :task OR kind IN ('lesson', 'appraisal')
"""
_PATHS = "SELECT stamp, id, task, task_path FROM runs"
_KERNEL_COUNTS = "SELECT task, count(DISTINCT kernel) FROM runs JOIN entries ON run = id GROUP BY task"
_RESULT_COUNTS = "SELECT task, count(*) FROM runs JOIN results ON run = id GROUP BY task"


def _kernel(
    source: str, imports: Imports, origin: Any, trusted: int, path: str | None, pythonpath: str, parents: str
) -> Kernel:
    file, folders = Path(decode(str, path)) if path else None, tuple(map(Path, decode(list[str], pythonpath)))
    return Kernel(source, imports, origin, bool(trusted), file, folders, tuple(decode(list[str], parents)))
