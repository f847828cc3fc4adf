"""Write transactions. A store has one at a time, in either database, and each finds the current format."""

import contextlib
import shutil
import threading
from collections.abc import Iterator
from pathlib import Path

import sqlalchemy as sa

import autoforge.store
from autoforge.errors import UsageError
from autoforge.store.drivers import cause_of, connect, faults, may_pass
from autoforge.store.location import Location
from autoforge.store.opening import refuse_unknown

LOCK_SECONDS = 30.0
MIGRATIONS = Path(__file__).parent / "migrations"

# A writer that freezes while it has the server's lock is thrown out, so that it can't stop a whole team.
_LOCK_THE_SERVER = """
    SELECT set_config('idle_in_transaction_session_timeout', '120s', true), pg_advisory_xact_lock(hashtext('autoforge'))
"""
_MIGRATING = threading.Lock()  # Alembic keeps its state in globals


class Unwritable(UsageError):
    def __init__(self, store: Location, fault: BaseException) -> None:
        super().__init__(f"the store {store} can't be written: {cause_of(fault)}.")
        self.may_pass = may_pass(fault)


class Transactions:
    def __init__(self, store: Location) -> None:
        self._store, self._has_tables = store, False
        self._engine = sa.create_engine(
            "sqlite://" if isinstance(store, Path) else "postgresql+psycopg://",
            creator=lambda: connect(store, LOCK_SECONDS, create=not self._has_tables),
            poolclass=sa.QueuePool,
            pool_pre_ping=not isinstance(store, Path),
        )

    @contextlib.contextmanager
    def begin(self) -> Iterator[sa.Connection]:
        """The first one creates the store, or migrates it, as a part of the same transaction."""
        try:
            if isinstance(self._store, Path) and not self._has_tables:
                self._store.parent.mkdir(parents=True, exist_ok=True)
            with self._engine.begin() as connection:
                connection.exec_driver_sql("BEGIN IMMEDIATE" if isinstance(self._store, Path) else _LOCK_THE_SERVER)
                self._bring_up_to_date(connection)
                yield connection
            self._has_tables = True
        except sa.exc.DBAPIError as error:
            raise Unwritable(self._store, error.orig or error) from None
        except faults() as error:
            raise Unwritable(self._store, error) from None

    def upgrade(self) -> None:
        with self.begin():
            pass

    def close(self) -> None:
        self._engine.dispose()

    def _bring_up_to_date(self, connection: sa.Connection) -> None:
        """Asked anew each time, since another release may migrate a store in the middle of our run."""
        if self._has_tables or sa.inspect(connection).has_table("autoforge_format"):
            found = connection.exec_driver_sql("SELECT * FROM autoforge_format").scalar()
            if found == autoforge.store.FORMAT:
                return
            refuse_unknown(self._store, found)
            _back_up(self._store, connection, str(found))
        _migrate(connection)


def _back_up(store: Location, connection: sa.Connection, version: str) -> None:
    if isinstance(store, Path):
        _copy_file(store, store.with_name(f"{store.name}.{version}.backup"))
        return
    quote = connection.dialect.identifier_preparer.quote
    for table in sa.inspect(connection).get_table_names():
        if not table.startswith("backup_"):
            connection.exec_driver_sql(f"CREATE TABLE {quote(f'backup_{version}_{table}')} AS TABLE {quote(table)}")


def _copy_file(store: Path, backup: Path) -> None:
    """Through SQLite, since closing any other descriptor of the file would drop this process's lock on it."""
    partial = backup.with_suffix(".partial")
    partial.unlink(missing_ok=True)
    try:
        with (
            contextlib.closing(connect(store, LOCK_SECONDS, create=False)) as source,
            contextlib.closing(connect(partial, LOCK_SECONDS, create=True)) as copy,
        ):
            shutil.copymode(store, partial)
            source.backup(copy)
        partial.replace(backup)
    finally:
        partial.unlink(missing_ok=True)


def _migrate(connection: sa.Connection) -> None:
    with _MIGRATING:
        import alembic.command  # slow to import, and most runs find their store up to date
        import alembic.config

        config = alembic.config.Config(attributes={"connection": connection})
        config.set_main_option("script_location", str(MIGRATIONS).replace("%", "%%"))
        alembic.command.upgrade(config, "head")
