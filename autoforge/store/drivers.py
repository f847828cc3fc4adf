"""All that differs between SQLite and PostgreSQL for one who connects and reads."""

import re
import sqlite3
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from autoforge.errors import UsageError
from autoforge.store.location import Database, Location

Row = tuple[Any, ...]

# With these, a server that has vanished is noticed within a minute. The URL may say otherwise.
_NETWORK = {"connect_timeout": 10, "keepalives_idle": 20, "keepalives_interval": 10, "tcp_user_timeout": 50_000}


class Snapshot:
    """One read transaction, so that all its queries see the same store."""

    def __init__(self, store: Location, lock_seconds: float) -> None:
        self._is_file = isinstance(store, Path)
        self._connection = connect(store, lock_seconds, create=False)
        if self._is_file:
            self._connection.execute("BEGIN")
        else:
            self._connection.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY")

    def execute(self, query: str, values: Mapping[str, object] | None = None) -> list[Row]:
        """Values go by `:name`."""
        query = query if self._is_file else re.sub(r":(\w+)", r"%(\1)s", query)
        rows: list[Row] = self._connection.execute(query, values or {}).fetchall()
        return rows

    def tables(self) -> set[str]:
        in_file = "SELECT name FROM sqlite_master WHERE type = 'table'"
        on_server = "SELECT tablename FROM pg_tables WHERE schemaname = current_schema()"
        return {name for (name,) in self.execute(in_file if self._is_file else on_server)}

    def close(self) -> None:
        self._connection.close()


def connect(store: Location, lock_seconds: float, create: bool) -> Any:
    """A DB-API connection, which waits so long for a lock."""
    if isinstance(store, Database):
        return _connect_to_server(store, lock_seconds)
    # Never read-only, so that SQLite can roll back what a killed writer left half done. Python's driver would
    # leave CREATE TABLE outside the transaction, so we begin each one ourselves.
    uri = f"{store.resolve().as_uri()}?mode={'rwc' if create else 'rw'}"
    return sqlite3.connect(uri, uri=True, timeout=lock_seconds, isolation_level=None, check_same_thread=False)


def faults() -> tuple[type[Exception], ...]:
    """What the drivers raise. One that was never imported has raised nothing."""
    return (OSError, sqlite3.Error, *([sys.modules["psycopg"].Error] if sys.modules.get("psycopg") else []))


def may_pass(fault: BaseException) -> bool:
    """Whether it is worth waiting for: another's lock, or a server that is away."""
    if isinstance(fault, sqlite3.Error):
        return getattr(fault, "sqlite_errorname", "").startswith("SQLITE_BUSY")
    psycopg = sys.modules.get("psycopg")
    return bool(
        psycopg and isinstance(fault, psycopg.OperationalError | psycopg.errors.IdleInTransactionSessionTimeout)
    )


def cause_of(fault: BaseException) -> str:
    return (getattr(fault, "strerror", None) or str(fault)).strip().partition("\n")[0].rstrip(".")


def _connect_to_server(store: Database, lock_seconds: float) -> Any:
    try:
        import psycopg
    except ImportError:
        raise UsageError(
            "a PostgreSQL store needs psycopg. In autoforge's clone, run: pip install '.[postgres]'"
        ) from None

    settings: dict[str, Any] = _NETWORK | psycopg.conninfo.conninfo_to_dict(store.url) | dict(store.secrets)
    settings["client_encoding"] = "utf8"
    connection = psycopg.connect(**settings, prepare_threshold=None)
    connection.execute("SELECT set_config('lock_timeout', %s, false)", [f"{lock_seconds * 1000:.0f}"])
    connection.commit()
    return connection
