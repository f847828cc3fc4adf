"""Reads a store, and never creates or changes one."""

import contextlib
import json
import os
import sqlite3
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from autoforge.errors import UsageError
from autoforge.journal import Entry
from autoforge.kernel import Kernel
from autoforge.records import Environment, Record
from autoforge.sources import Imports
from autoforge.store import FORMAT
from autoforge.store.codec import decode, decode_entry, decode_result

DEFAULT_PATH = Path(".autoforge/store.db")


@dataclass(frozen=True)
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


def locate(given: str | os.PathLike[str] | None) -> Path:
    """The store's file, from a path, a folder, an SQLite URL or the environment."""
    text = os.fspath(given or os.environ.get("AUTOFORGE_STORE") or DEFAULT_PATH)
    scheme, is_url, rest = text.partition("://")
    if is_url and scheme.partition("+")[0] != "sqlite":
        raise UsageError(f"a store must be a file or an sqlite:/// URL, and this one begins with {scheme}://")
    path = Path(rest[1:] if is_url else text).expanduser()
    return path / DEFAULT_PATH.name if path.is_dir() or text.endswith("/") else path


def read_history(path: Path, task: str, with_skipped: bool = True) -> History:
    """Configs that `valid` ruled out may be half of a store, and only a search needs them."""
    history = History()
    with _opened(path) as store:
        if store is None:
            return history
        environments = {key: decode(Environment, text) for key, text in store.execute("SELECT * FROM environments")}
        for row in store.execute(_KERNELS, {"task": task}):
            kernel = _kernel(*row[1:])
            if earlier := history.kernels.get(row[0]):
                kernel = replace(kernel, trusted=kernel.trusted or earlier.trusted, parents=earlier.parents)
            history.kernels[row[0]] = kernel
        for kind, text, definition, environment, timeout, created in store.execute(
            _RESULTS, {"task": task, "skipped": with_skipped}
        ):
            record = decode_result(kind, text)
            history.results.append(Stored(record, definition, environments[environment], timeout, created))
    return history


def read_journal(path: Path, task: str) -> list[Entry]:
    """A task's dealings with models, oldest first, among the lessons and appraisals of every task."""
    with _opened(path) as store:
        return [decode_entry(*row) for row in store.execute(_JOURNAL, {"task": task})] if store else []


def read_tasks(path: Path) -> list[StoredTask]:
    with _opened(path) as store:
        rows = store.execute(_TASKS).fetchall() if store else []
    return [StoredTask(name, Path(task_path), kernels, results) for name, task_path, kernels, results in rows]


# A store travels between machines whose clocks may disagree, so what builds on earlier rows is read in rows' order.
_KERNELS = """
    SELECT kernels.id, source, imports, origin, trusted, path, pythonpath, parents
    FROM runs JOIN entries ON entries.run = runs.id JOIN kernels ON kernels.id = entries.kernel
    WHERE task = :task ORDER BY entries.rowid
"""
_RESULTS = """
    SELECT kind, record, definition, environment, timeout, created FROM runs JOIN results ON results.run = runs.id
    WHERE task = :task AND (:skipped OR kind != 'trial' OR status != 'skipped') ORDER BY created, number
"""
_JOURNAL = """
    SELECT kind, record FROM runs JOIN journal ON journal.run = runs.id
    WHERE task = :task OR kind IN ('lesson', 'appraisal') ORDER BY journal.rowid
"""
_TASKS = """
    SELECT task,
        (SELECT task_path FROM runs WHERE task = tasks.task ORDER BY started DESC LIMIT 1),
        (SELECT count(DISTINCT kernel) FROM runs JOIN entries ON run = id WHERE task = tasks.task),
        (SELECT count(*) FROM runs JOIN results ON run = id WHERE task = tasks.task)
    FROM (SELECT DISTINCT task FROM runs) AS tasks ORDER BY task
"""


def _kernel(
    source: str, imports: str, origin: Any, trusted: int, path: str | None, pythonpath: str, parents: str
) -> Kernel:
    file, folders = Path(path) if path else None, tuple(map(Path, json.loads(pythonpath)))
    return Kernel(
        source, Imports(**json.loads(imports)), origin, bool(trusted), file, folders, tuple(json.loads(parents))
    )


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[sqlite3.Connection | None]:
    """None for a store that holds nothing yet. Anything that is not a store of a known format is refused."""
    if not path.exists():
        yield None
        return
    try:
        # Not read-only, so that SQLite can roll back what a killed writer left half done.
        with contextlib.closing(sqlite3.connect(f"{path.resolve().as_uri()}?mode=rw", uri=True, timeout=30)) as store:
            store.execute("BEGIN")  # one snapshot for all the queries
            tables = {name for (name,) in store.execute("SELECT name FROM sqlite_master WHERE type = 'table'")}
            if tables and "autoforge_format" not in tables:
                raise UsageError(f"{path} is a database, but no autoforge store. Choose another --store.")
            found = store.execute("SELECT * FROM autoforge_format").fetchone() if tables else None
            if found and found[0] != FORMAT:
                raise UsageError(
                    f"{path} has the store format {found[0]}, and this release reads {FORMAT}. Upgrade it."
                )
            yield store if found else None
    except sqlite3.Error as error:
        raise UsageError(f"{path} can't be read as a store: {error}. It was left untouched.") from None
