"""Old stores still open, and a migration loses nothing."""

import contextlib
import shutil
import signal
import sqlite3
from pathlib import Path

import pytest

import autoforge
from autoforge.errors import UsageError
from autoforge.store import FORMAT, transactions
from autoforge.store.reader import read_history, read_journal
from tests.search.world import TASK
from tests.store.stores import RECORDS, dump, records_in, start_python, write

REVISION = """
import os
import sqlalchemy as sa
from alembic import op

revision, down_revision = "9000", "{}"

def upgrade():
    op.add_column("runs", sa.Column("host", sa.Text))
    op.execute("UPDATE runs SET command = 'migrated'")
    exec(os.environ.get("MIDWAY", ""))
"""
NEXT_RELEASE = """
import os, pathlib, sys
import autoforge.store.transactions
autoforge.store.FORMAT, autoforge.store.transactions.MIGRATIONS = "9000", pathlib.Path(sys.argv[2])
os.environ["MIDWAY"] = sys.argv[3]
autoforge.show(store=sys.argv[1])
"""
# It is more than SQLite's cache holds, so the file itself has been changed by the time of the kill.
FILL_AND_DIE = (
    "op.execute(sa.text('UPDATE results SET record = :x').bindparams(x='x' * 2**21)); os.kill(os.getpid(), 9)"
)


@pytest.fixture
def migrations(tmp_path):
    folder = shutil.copytree(transactions.MIGRATIONS, tmp_path / "migrations")
    (folder / "versions" / "v9000_made_by_a_test.py").write_text(REVISION.format(FORMAT))
    return folder


def upgrade_autoforge(monkeypatch, migrations):
    monkeypatch.setattr(autoforge.store, "FORMAT", "9000")
    monkeypatch.setattr(transactions, "MIGRATIONS", migrations)


def backup_of(store):
    if isinstance(store, Path):
        return dump(store.with_name(f"store.db.{FORMAT}.backup"))
    prefix = f"backup_{FORMAT}_"
    return {name.removeprefix(prefix): rows for name, rows in dump(store).items() if name.startswith(prefix)}


@pytest.mark.parametrize("version", [path.name[1:5] for path in transactions.MIGRATIONS.glob("versions/v*.py")])
def test_a_stored_fixture_of_each_format_is_read_and_added_to(version, address, store, tmp_path):
    with contextlib.closing(sqlite3.connect(old := tmp_path / "old.db")) as database:
        database.executescript((Path(__file__).parent / "formats" / f"{version}.sql").read_text())
    autoforge.merge(old, store=address)
    history, journal = read_history(store, TASK.name), read_journal(store, TASK.name)
    assert [stored.record.kind for stored in history.results] == ["climb", "trial", "trial", "race", "counters"]
    assert history.results[2].record.us == 10
    assert [kernel.source for kernel in history.kernels.values()] == ["# a kernel"]
    assert (len({type(entry) for entry in journal}), journal[1].usd) == (7, 0.25)
    assert records_in(write(old, RECORDS))[5:] == RECORDS


def test_a_migration_keeps_a_backup(store, migrations, monkeypatch):
    before = dump(write(store, RECORDS))
    upgrade_autoforge(monkeypatch, migrations)
    assert records_in(store) == RECORDS
    assert (dump(store)["autoforge_format"], backup_of(store)) == ({("9000",)}, before)
    assert records_in(write(store, RECORDS)) == RECORDS * 2
    assert backup_of(store) == before


def test_a_migration_that_is_killed_loses_nothing(address, store, migrations, monkeypatch):
    before = dump(write(store, RECORDS))
    with start_python(NEXT_RELEASE, address, migrations, FILL_AND_DIE) as process:
        assert process.wait() == -signal.SIGKILL, process.stderr.read()
    assert dump(store) == before
    upgrade_autoforge(monkeypatch, migrations)
    assert (records_in(store), backup_of(store)) == (RECORDS, before)


def test_a_migration_that_fails_says_so_and_changes_nothing(store, migrations, monkeypatch):
    before = dump(write(store, RECORDS))
    upgrade_autoforge(monkeypatch, migrations)
    monkeypatch.setenv("MIDWAY", "op.execute('DROP TABLE absent')")
    with pytest.raises(UsageError, match=r"can't be written: .*absent"):
        records_in(store)
    assert dump(store) == before
