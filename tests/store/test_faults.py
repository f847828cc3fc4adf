"""After each fault the store opens whole, and the next run carries on."""

import contextlib
import ctypes
import os
import re
import resource
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from psycopg import OperationalError

import autoforge
from autoforge.errors import UsageError
from autoforge.journal import Brief, Reply, Request
from autoforge.store import opening, transactions, writer
from autoforge.store.location import locate
from autoforge.store.opening import require_whole
from autoforge.store.reader import read_history, read_journal
from tests.search.world import KERNEL, TASK, trial, variant
from tests.store.postgres import PASSWORD
from tests.store.stores import RECORDS, dump, execute, records_in, start_python, write, writing

REQUEST, REPLY = Request("1", "openai/m", Brief("draft")), Reply("1", "paid for", usd=0.25)
WRITE_FOR_EVER = """
import itertools, sys
from autoforge.store.location import locate
from tests.store.stores import KERNEL, trial, variant, writing
with writing(locate(sys.argv[1])) as writer:
    for number in itertools.count():
        writer.add(trial(variant(MODE=sys.argv[2], A=number), 10), [KERNEL])
        print(number, flush=True)
"""


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(transactions, "LOCK_SECONDS", 0.05)
    monkeypatch.setattr(writer, "PAUSE_SECONDS", 0.02)


@contextlib.contextmanager
def locked(store):
    with contextlib.closing(transactions.Transactions(store)) as another, another.begin():
        yield


def wait_for_a_file_in(folder, future):
    while not any(folder.glob("*.db")) or any(folder.glob("*-journal")):
        assert not future.done(), future.result()
        time.sleep(0.01)


def named_in(error):
    return re.search(r"What it lacks is in (.*), which `autoforge merge`", str(error.value))[1]


def test_two_runs_write_while_show_reads_and_are_killed(address, store):
    write(store, RECORDS[:1])
    with contextlib.ExitStack() as stack:
        runs = {name: stack.enter_context(start_python(WRITE_FOR_EVER, address, name)) for name in "ab"}
        for run in runs.values():
            stack.callback(run.kill)
        reported = {name: [run.stdout.readline()] for name, run in runs.items()}
        tried = [autoforge.show(TASK.name, store=address).kernels[0].configs_tried for _ in range(5)]
        for name, run in runs.items():
            run.kill()
            reported[name] += run.stdout.readlines()
            assert run.wait() == -signal.SIGKILL, run.stderr.read()
    assert tried == sorted(tried)
    assert tried[0] >= 2
    require_whole(store)
    for name, lines in reported.items():
        numbers = [each.variant.config["A"] for each in records_in(store) if each.variant.config["MODE"] == name]
        assert numbers in (list(range(len(lines))), list(range(len(lines) + 1)))
    assert records_in(write(store, RECORDS))[-4:] == RECORDS


def test_a_full_disk_loses_no_reply(tmp_path):
    store = write(tmp_path / "store.db", [trial(variant(A=number), 10) for number in range(200)])
    long_reply, limits = Reply("1", "x" * 20_000), resource.getrlimit(resource.RLIMIT_FSIZE)
    with writing(store) as full:
        full.note([REQUEST])
        before = dump(store)
        resource.setrlimit(resource.RLIMIT_FSIZE, (store.stat().st_size, limits[1]))
        try:
            with pytest.raises(UsageError, match=f"the store {store} can't be written") as error:
                full.note([long_reply])
            with pytest.raises(UsageError, match=named_in(error)):
                full.add(RECORDS[0], [KERNEL])
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert dump(store) == before
    assert read_journal(Path(named_in(error)), TASK.name) == []  # no reply is given without its request
    assert autoforge.merge(named_in(error), store=store).runs == 0
    assert (read_journal(store, TASK.name), records_in(store)[-1]) == ([REQUEST, long_reply], RECORDS[0])


def test_a_lock_is_waited_out(store, aside, impatient):
    with writing(write(store, RECORDS[:1])) as waiting, ThreadPoolExecutor() as pool:
        with locked(store):
            wait_for_a_file_in(aside, added := pool.submit(waiting.add, RECORDS[1], [KERNEL]))
            assert records_in(store) == RECORDS[:1]
        added.result()
        waiting.add(RECORDS[2], [KERNEL])
    assert (records_in(store), list(aside.iterdir())) == (RECORDS[:3], [])


def test_a_lock_that_stays_ends_the_run_and_loses_nothing(address, store, impatient, monkeypatch):
    monkeypatch.setattr(writer, "PATIENCE_SECONDS", 0.1)
    with locked(write(store, RECORDS[:1])), pytest.raises(UsageError, match=r"can't be written: .*lock") as error:
        write(store, RECORDS[1:])
    autoforge.merge(named_in(error), store=address)
    assert records_in(store) == RECORDS[:2]


def test_a_reader_names_a_lock_that_stays(tmp_path, monkeypatch):
    monkeypatch.setattr(opening, "LOCK_SECONDS", 0.05)
    with contextlib.closing(transactions.connect(store := write(tmp_path / "s.db", RECORDS), 1, False)) as another:
        another.execute("BEGIN EXCLUSIVE")
        with pytest.raises(UsageError, match=r"s\.db can't be read as a store: database is locked"):
            records_in(store)


def test_the_server_goes_away_and_comes_back(server, aside, impatient, caplog):
    store = locate(server.new_store())
    with writing(store) as patient, ThreadPoolExecutor() as pool:
        patient.note([REQUEST])
        server.crash()
        try:
            wait_for_a_file_in(aside, noted := pool.submit(patient.note, [REPLY]))
            with pytest.raises(UsageError, match="Connection refused"):
                records_in(store)
        finally:
            server.start()
        noted.result()
        patient.add(RECORDS[0], [KERNEL])
    assert (read_journal(store, TASK.name), records_in(store)) == ([REQUEST, REPLY], RECORDS[:1])
    assert ("Trying again" in caplog.text, "is back" in caplog.text, "hunter2" in caplog.text) == (True, True, False)


def test_a_commit_that_was_never_confirmed_counts_once(store, impatient, monkeypatch):
    begin, faults = transactions.Transactions.begin, [OperationalError("server closed the connection")]

    @contextlib.contextmanager
    def unconfirmed(self):
        with begin(self) as connection:
            yield connection
        if faults:
            raise transactions.Unwritable(store, faults.pop())

    monkeypatch.setattr(transactions.Transactions, "begin", unconfirmed)
    assert (records_in(write(store, RECORDS)), faults) == (RECORDS, [])


def obey_permissions():
    """Root would write to a read-only file, so the child gives that power up."""
    pr_capbset_drop, cap_dac_override = 24, 1
    if os.geteuid() == 0 and ctypes.CDLL(None).prctl(pr_capbset_drop, cap_dac_override, 0, 0, 0):
        raise OSError("root's power over files can't be given up")


def test_a_read_only_store_is_shown_and_refused_before_any_work(project, address, store):
    before = dump(write(store, RECORDS))
    if isinstance(store, Path):
        store.chmod(0o444)
    else:
        store = locate(address := f"{address}%20-cdefault_transaction_read_only%3Don")
    flags, options = ["--store", address], {"preexec_fn": obey_permissions}
    assert project.json("show", TASK.name, *flags, **options)["kernels"][0]["configs_tried"] == 2
    for words in (["optimize", "."], ["merge", write(project.folder / "other.db", RECORDS)]):
        assert f"{store} can't be written" in project.json(*words, *flags, status=2, **options)["error"]
    assert dump(store) == before


def test_a_user_who_may_only_select_is_shown_the_store_and_refused_a_run(server):
    store = write(locate(url := server.new_store()), RECORDS)
    schema, url = url.rpartition("%3D")[2], url.replace("//team:", "//guest:")
    grants = (f"GRANT {what} {schema} TO guest" for what in ("USAGE ON SCHEMA", "SELECT ON ALL TABLES IN SCHEMA"))
    execute(store, f"CREATE USER guest PASSWORD '{PASSWORD}'", *grants)
    assert autoforge.show(TASK.name, store=url).results[0].us == 20
    with pytest.raises(UsageError, match="read-only for this user"):
        autoforge.optimize(TASK.name, options=autoforge.Options(store=url))


def uses_of(address, other):
    return [
        lambda: autoforge.show(TASK.name, store=address),
        lambda: autoforge.optimize(TASK.name, options=autoforge.Options(store=address)),
        lambda: autoforge.merge(address, store=other),
    ]


@pytest.mark.parametrize(
    ("is_store", "statement", "words"),
    [
        (False, "CREATE TABLE recipes (name TEXT)", "is a database, but no autoforge store"),
        (True, "UPDATE autoforge_format SET version_num = '9999'", "has the store format 9999"),
        (True, "UPDATE results SET record = '{\"variant' WHERE kind = 'race'", "is damaged: a stored Race"),
    ],
)
def test_a_foreign_newer_or_damaged_database_is_refused(address, store, tmp_path, is_store, statement, words):
    execute(write(store, RECORDS * is_store), statement)
    other = write(tmp_path / "other.db", RECORDS)
    before = dump(store), dump(other)
    for use in uses_of(address, other):
        with pytest.raises(UsageError, match=re.escape(f"{store} {words}")):
            use()
    assert (dump(store), dump(other)) == before


@pytest.mark.parametrize(
    "spoil",
    [
        lambda data: b"my notes\n" * 100,
        lambda data: data[: len(data) // 2],
        lambda data: data[:4096] + b"\xa5" * (len(data) - 4096),
        lambda data: data[:-4096] + b"\xa5" * 4096,
    ],
    ids=["text", "cut short", "overwritten", "last page"],
)
def test_a_damaged_file_is_refused_and_left_alone(tmp_path, spoil):
    store, other = write(tmp_path / "store.db", RECORDS * 10), write(tmp_path / "other.db", RECORDS)
    store.write_bytes(before := spoil(store.read_bytes()))
    for use in [*uses_of(store, other), lambda: autoforge.merge(other, store=store), lambda: write(store, RECORDS)]:
        with pytest.raises(UsageError, match=rf"{store} .* left untouched"):
            use()
    assert (store.read_bytes(), list(tmp_path.glob("store.db*"))) == (before, [store])


def test_a_run_stops_writing_to_a_store_that_a_newer_release_has_migrated(store):
    with writing(store) as older:
        older.add(RECORDS[0], [KERNEL])
        execute(store, "UPDATE autoforge_format SET version_num = '9999'")
        with pytest.raises(UsageError, match="Upgrade autoforge") as error:
            older.add(RECORDS[1], [KERNEL])
    assert len(dump(store)["results"]) == 1
    assert read_history(Path(named_in(error)), TASK.name).kernels == {KERNEL.id: KERNEL}
    assert records_in(Path(named_in(error))) == RECORDS[1:2]
