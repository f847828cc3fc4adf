"""Adds to one store what it lacks of another. Rows keep their keys and their stamps, so the result is the union."""

import contextlib
import itertools
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

import sqlalchemy as sa

from autoforge.errors import UsageError
from autoforge.store import tables
from autoforge.store.codec import decode_entry, decode_result
from autoforge.store.drivers import Snapshot
from autoforge.store.location import Location
from autoforge.store.opening import opened, require_whole
from autoforge.store.rows import share
from autoforge.store.transactions import Transactions

ROWS_AT_ONCE = 1000

_Values = dict[str, Any]


def require_store(source: Location) -> None:
    require_whole(source)
    with opened(source) as snapshot:
        if snapshot is None:
            raise UsageError(f"there is no store at {source}.")


def merge_store(source: Location, target: Location) -> Counter[str]:
    """All or nothing. Gives the number of new rows, by table."""
    added: Counter[str] = Counter()
    with (
        contextlib.closing(Transactions(target)) as transactions,
        transactions.begin() as ours,
        opened(source) as theirs,
    ):
        if theirs is None:
            return added
        for table in (tables.definitions, tables.environments, tables.kernels):
            added[table.name] = sum(share(ours, table, values) for values in _read(theirs, table))
        for table in (tables.runs, tables.entries):
            known = set(map(tuple, ours.execute(sa.select(*table.primary_key))))
            new = [row for row in _read(theirs, table) if tuple(row[c.name] for c in table.primary_key) not in known]
            added[table.name] = _insert(ours, table, new)
        for table, decode in ((tables.results, decode_result), (tables.journal, decode_entry)):
            for rows in _lacking(ours, theirs, table):
                for row in rows:
                    decode(row["kind"], row["record"])  # one damaged row would make a whole task unreadable
                added[table.name] += _insert(ours, table, rows)
        ((latest,),) = theirs.execute("SELECT stamp FROM clock")
        ours.execute(tables.clock.update().where(tables.clock.c.stamp < latest).values(stamp=latest))
    return added


def _lacking(ours: sa.Connection, theirs: Snapshot, table: sa.Table) -> Iterator[list[_Values]]:
    known = set(map(tuple, ours.execute(sa.select(table.c.run, table.c.number))))
    missing = sorted(set(theirs.execute(f"SELECT run, number FROM {table.name}")) - known)
    for _, near in itertools.groupby(missing, key=lambda key: (key[0], key[1] // ROWS_AT_ONCE)):
        keys = list(near)
        span = {"run": keys[0][0], "first": keys[0][1], "last": keys[-1][1]}
        rows = _read(theirs, table, "WHERE run = :run AND number BETWEEN :first AND :last", span)
        yield [row for row in rows if (row["run"], row["number"]) not in known]


def _read(theirs: Snapshot, table: sa.Table, where: str = "", values: Mapping[str, Any] | None = None) -> list[_Values]:
    names = table.c.keys()
    rows = theirs.execute(f"SELECT {', '.join(names)} FROM {table.name} {where}", values)
    return [dict(zip(names, row, strict=True)) for row in rows]


def _insert(ours: sa.Connection, table: sa.Table, rows: list[_Values]) -> int:
    if rows:
        ours.execute(table.insert(), rows)
    return len(rows)
