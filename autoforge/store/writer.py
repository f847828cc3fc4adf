"""Appends one run to a store. Each result is committed as it arrives."""

import contextlib
import itertools
import json
import threading
import time
import uuid
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import alembic.command
import alembic.config
import sqlalchemy as sa

from autoforge.errors import UsageError
from autoforge.journal import Entry
from autoforge.kernel import Kernel
from autoforge.records import Environment, Race, Record, Trial
from autoforge.store import tables
from autoforge.store.codec import encode, kind_of
from autoforge.task.model import Task


class Writer:
    """Nothing is created before the first result, so that a run that fails to start leaves no trace."""

    def __init__(self, path: Path, command: str, task: Task, environment: Environment, timeout: float) -> None:
        self._path, self._command, self._task, self._environment = path, command, task, environment
        self._timeout = timeout
        self._engine = _engine(path)
        self._run: str | None = None
        self._numbers = itertools.count()
        self._entered: set[str] = set()
        self._lock = threading.Lock()  # a model's reply is stored by the thread that received it

    def add(self, record: Record, kernels: Iterable[Kernel]) -> None:
        """`kernels` are those that the record speaks of."""
        self._append(tables.results, [{"record": encode(record), **_searchable(record)}], kernels)

    def note(self, entries: Sequence[Entry], kernels: Iterable[Kernel] = ()) -> None:
        """Add to the journal, all or nothing."""
        self._append(tables.journal, [{"record": encode(entry), "kind": kind_of(entry)} for entry in entries], kernels)

    def close(self) -> None:
        self._engine.dispose()

    def _append(self, table: sa.Table, rows: Iterable[dict[str, Any]], kernels: Iterable[Kernel]) -> None:
        with self._lock:
            new = {kernel.id: kernel for kernel in kernels if kernel.id not in self._entered}
            with self._transaction() as store:
                run = self._run or self._begin_run(store)
                for kernel in new.values():
                    self._enter(store, run, kernel)
                for row in rows:
                    store.execute(
                        table.insert(), {"run": run, "number": next(self._numbers), "created": time.time(), **row}
                    )
            self._run = run
            self._entered |= new.keys()

    @contextlib.contextmanager
    def _transaction(self) -> Iterator[sa.Connection]:
        try:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            with self._engine.begin() as store:
                yield store
        except (OSError, sa.exc.OperationalError) as error:
            cause = getattr(error, "orig", None) or getattr(error, "strerror", error)
            raise UsageError(f"the store {self._path} can't be written: {cause}.") from None

    def _begin_run(self, store: sa.Connection) -> str:
        migrate(store)
        task, environment, run = self._task, self._environment, uuid.uuid4().hex
        _insert_once(store, tables.definitions, key=task.key, record=json.dumps(task.definition))
        _insert_once(store, tables.environments, key=environment.key, record=encode(environment))
        row = {"id": run, "started": time.time(), "command": self._command, "task": task.name, "timeout": self._timeout}
        row |= {"task_path": str(task.path), "definition": task.key, "environment": environment.key}
        store.execute(tables.runs.insert(), row)
        return run

    def _enter(self, store: sa.Connection, run: str, kernel: Kernel) -> None:
        _insert_once(store, tables.kernels, id=kernel.id, source=kernel.source, imports=encode(kernel.imports))
        row = {"run": run, "kernel": kernel.id, "origin": kernel.origin, "trusted": kernel.trusted}
        row |= {"path": kernel.path and str(kernel.path), "pythonpath": json.dumps(list(map(str, kernel.pythonpath)))}
        store.execute(tables.entries.insert(), row | {"parents": json.dumps(kernel.parents)})


def migrate(store: sa.Connection) -> None:
    config = alembic.config.Config(attributes={"connection": store})
    config.set_main_option("script_location", str(Path(__file__).parent / "migrations").replace("%", "%%"))
    alembic.command.upgrade(config, "head")


def _engine(path: Path) -> sa.Engine:
    # Python's driver would leave CREATE TABLE outside the transaction, so we begin each one ourselves.
    url = sa.URL.create("sqlite", database=str(path.absolute()))
    engine = sa.create_engine(url, connect_args={"timeout": 60, "isolation_level": None})
    sa.event.listen(engine, "begin", lambda store: store.exec_driver_sql("BEGIN IMMEDIATE"))
    return engine


def _insert_once(store: sa.Connection, table: sa.Table, **row: str) -> None:
    (key,) = table.primary_key
    if store.execute(sa.select(key).where(key == row[key.name])).first() is None:
        store.execute(table.insert(), row)


def _searchable(record: Record) -> dict[str, Any]:
    """The columns that repeat part of the record, for queries."""
    if isinstance(record, Race):
        return {"kind": record.kind, "workload": record.workload}
    columns: dict[str, Any] = {"kind": record.kind, "kernel": record.variant.kernel, "status": record.verdict.status}
    if isinstance(record, Trial):
        columns |= {"workload": record.workload, "us": record.us}
    return columns
