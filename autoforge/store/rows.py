"""What is written for a run, a kernel, a result and an entry of the journal, and how it goes in."""

import json
import time
from collections.abc import Sequence
from typing import Any, NamedTuple

import sqlalchemy as sa

from autoforge.journal import Entry
from autoforge.kernel import Kernel
from autoforge.records import Counters, Environment, Race, Record, Trial
from autoforge.store import tables
from autoforge.store.codec import encode, kind_of
from autoforge.store.gists import cell_of, slot_of
from autoforge.task.model import Task


class Row(NamedTuple):
    table: sa.Table
    values: dict[str, Any]


def run_rows(run: str, command: str, task: Task, environment: Environment, timeout: float) -> list[Row]:
    values = {"id": run, "started": time.time(), "command": command, "task": task.name, "timeout": timeout}
    values |= {"task_path": json.dumps(str(task.path)), "definition": task.key, "environment": environment.key}
    return [
        Row(tables.definitions, {"key": task.key, "record": json.dumps(task.definition)}),
        Row(tables.environments, {"key": environment.key, "record": encode(environment)}),
        Row(tables.runs, values),
    ]


def kernel_rows(run: str, kernel: Kernel) -> list[Row]:
    entry = {"run": run, "kernel": kernel.id, "origin": kernel.origin, "trusted": kernel.trusted}
    entry |= {"path": kernel.path and json.dumps(str(kernel.path)), "parents": json.dumps(kernel.parents)}
    return [
        Row(tables.kernels, {"id": kernel.id, "source": json.dumps(kernel.source), "imports": encode(kernel.imports)}),
        Row(tables.entries, entry | {"pythonpath": json.dumps(list(map(str, kernel.pythonpath)))}),
    ]


def result_row(run: str, number: int, record: Record) -> Row:
    values: dict[str, Any] = {"run": run, "number": number, "created": time.time(), "kind": record.kind}
    if not isinstance(record, Race):
        verdict = record.verdict
        values |= {"kernel": record.variant.kernel, "status": verdict.status, "stage": verdict.stage}
        values |= {"reason": json.dumps(verdict.reason) if verdict.reason else None}
    if isinstance(record, Trial | Race | Counters):
        values |= {"workload": record.workload}
    if isinstance(record, Trial):
        high = record.timing.high if record.timing else None
        values |= {"trusted": record.trusted, "us": record.us, "high": high}
        values |= {"slot": slot_of(record), "cell": cell_of(record)}
    return Row(tables.results, values | {"record": encode(record)})


def journal_row(run: str, number: int, entry: Entry) -> Row:
    values = {"run": run, "number": number, "created": time.time(), "kind": kind_of(entry), "record": encode(entry)}
    return Row(tables.journal, values)


def append(connection: sa.Connection, rows: Sequence[Row], after: int = 0) -> int:
    """Stamps the rows and adds them. Gives the latest stamp."""
    latest = connection.execute(sa.select(tables.clock.c.stamp)).scalar_one()
    stamp: int = max(latest, after, int(time.time() * 1e6))
    for table, values in rows:
        if "stamp" not in table.c:
            share(connection, table, values)
        else:
            stamp += 1
            connection.execute(table.insert(), values | {"stamp": stamp})
    connection.execute(tables.clock.update(), {"stamp": stamp})
    return stamp


def holds(connection: sa.Connection, row: Row) -> bool:
    return connection.execute(sa.select(1).where(*_same_key(*row))).first() is not None


def share(connection: sa.Connection, table: sa.Table, values: dict[str, Any]) -> bool:
    """Adds a row that is named by its content, and says whether it was new.

    Two machines may spell one thing differently. The lesser spelling stays, so that it doesn't matter who was first.
    """
    known = connection.execute(table.select().where(*_same_key(table, values))).first()
    if known is None:
        connection.execute(table.insert(), values)
    elif tuple(values[name] for name in known._fields) < tuple(known):
        connection.execute(table.update().where(*_same_key(table, values)).values(values))
    return known is None


def _same_key(table: sa.Table, values: dict[str, Any]) -> list[sa.ColumnElement[bool]]:
    return [column == values[column.name] for column in table.primary_key]
