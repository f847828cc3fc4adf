"""Opens a store to read it. Anything that is not a store of a known format is refused, and left as it is."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

import autoforge.store
from autoforge.errors import UsageError
from autoforge.store.codec import Undecodable
from autoforge.store.drivers import Snapshot, cause_of, faults
from autoforge.store.location import Database, Location

LOCK_SECONDS = 30.0

_MAY_WRITE = """
    SELECT current_setting('default_transaction_read_only') = 'off' AND NOT pg_is_in_recovery() AND coalesce(
        has_table_privilege(to_regclass('results'), 'INSERT'), has_schema_privilege(current_schema(), 'CREATE'), false
    )
"""


@contextlib.contextmanager
def opened(store: Location) -> Iterator[Snapshot | None]:
    """None for a store that holds nothing yet. One of an older format is brought up to date first."""
    if isinstance(store, Path) and not os.path.lexists(store):
        yield None
        return
    with _snapshot(store) as snapshot:
        found = _format_of(store, snapshot)
        if found in (None, autoforge.store.FORMAT):
            yield snapshot if found else None
            return
    from autoforge.store.transactions import Transactions  # slow to import

    with contextlib.closing(Transactions(store)) as transactions:
        transactions.upgrade()
    with _snapshot(store) as snapshot:
        yield snapshot


def require_whole(store: Location) -> None:
    """A query notices damage only in the pages that it reads, so this looks at them all."""
    with opened(store) as snapshot:
        if snapshot and isinstance(store, Path) and (found := snapshot.execute("PRAGMA quick_check(1)")[0][0]) != "ok":
            raise UsageError(f"{store} is damaged: {found.splitlines()[-1]}. It was left untouched.")


def require_write_access(store: Database) -> None:
    with _snapshot(store) as snapshot:
        if not snapshot.execute(_MAY_WRITE)[0][0]:
            raise UsageError(f"the store {store} can't be written: it is read-only for this user.")


def refuse_unknown(store: Location, found: object) -> None:
    known = autoforge.store.FORMAT
    if not (isinstance(found, str) and found.isdigit() and len(found) == len(known) and found <= known):
        raise UsageError(
            f"{store} has the store format {found}, and this release reads up to {known}. Upgrade autoforge."
        )


def _format_of(store: Location, snapshot: Snapshot) -> str | None:
    if not (tables := snapshot.tables()):
        return None
    versions = snapshot.execute("SELECT * FROM autoforge_format") if "autoforge_format" in tables else []
    if not versions:
        raise UsageError(f"{store} is a database, but no autoforge store. Choose another --store.")
    refuse_unknown(store, found := versions[0][0])
    return str(found)


@contextlib.contextmanager
def _snapshot(store: Location) -> Iterator[Snapshot]:
    try:
        with contextlib.closing(Snapshot(store, LOCK_SECONDS)) as snapshot:
            yield snapshot
    except Undecodable as error:
        raise UsageError(f"{store} is damaged: {error}. It was left untouched.") from None
    except faults() as error:
        raise UsageError(f"{store} can't be read as a store: {cause_of(error)}. It was left untouched.") from None
