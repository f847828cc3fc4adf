import contextlib
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import pytest
import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from autoforge.api.history import counting, hints
from autoforge.errors import UsageError
from autoforge.harness.targets import TARGETS
from autoforge.journal import Appraisal, Attempt, Brief, Guidance, Idea, Lesson, Reply, Request, Usage
from autoforge.records import Environment, Verdict
from autoforge.store import FORMAT, tables
from autoforge.store.reader import locate, read_history, read_journal, read_tasks
from autoforge.store.writer import Writer
from tests.search.world import KERNEL, SMALL, TASK, climb, race, trial, variant

H100 = Environment(TARGETS["sm90"], True, "2.11", "3.6")
RECORDS = [climb(variant()), trial(variant(), 20), trial(variant(A=2), 10), race((variant(), 20))]


def write(path, records, environment=H100, task=TASK, kernel=KERNEL, timeout=20):
    with contextlib.closing(Writer(path, "optimize", task, environment, timeout)) as writer:
        for record in records:
            writer.add(record, [kernel])
    return path


def test_each_result_can_be_read_as_soon_as_it_is_added(tmp_path):
    path, kernel = (
        tmp_path / "a b?#%/store.db",
        replace(KERNEL, source="'); DROP TABLE results; --", path=Path("/é.py")),
    )
    with contextlib.closing(Writer(path, "optimize", TASK, H100, 20)) as writer:
        assert not path.parent.exists()
        for count, record in enumerate(RECORDS, 1):
            writer.add(record, [kernel])
            assert [stored.record for stored in read_history(path, TASK.name).results] == RECORDS[:count]
    assert read_history(path, TASK.name).kernels == {kernel.id: kernel}
    assert [(task.name, task.kernels, task.results) for task in read_tasks(path)] == [(TASK.name, 1, 4)]


def test_the_migrations_build_the_declared_schema(tmp_path):
    with sa.create_engine(f"sqlite:///{write(tmp_path / 'store.db', RECORDS)}").connect() as store:
        context = MigrationContext.configure(store, opts={"version_table": "autoforge_format"})
        assert context.get_current_revision() == FORMAT
        assert compare_metadata(context, tables.metadata) == []


@pytest.mark.parametrize(
    "other",
    [
        {"environment": replace(H100, triton="3.9")},
        {"environment": replace(H100, gpu=TARGETS["sm80"])},
        {"environment": replace(H100, warm_l2=True)},
        {"task": replace(TASK, key="edited")},
    ],
)
def test_results_from_elsewhere_are_only_hints(tmp_path, other):
    history = read_history(write(tmp_path / "store.db", RECORDS, **other), TASK.name)
    assert counting(history, TASK, H100) == []
    assert hints(history) == {SMALL.key: [variant(A=2).config]}


def test_what_a_cpu_could_not_compile_stays_ruled_out_on_the_gpu(tmp_path):
    failed = replace(trial(variant(A=8), 1), verdict=Verdict("rejected", "compile", "too large"), timing=None)
    path = write(tmp_path / "store.db", [climb(variant()), failed], replace(H100, timed=False))
    assert counting(read_history(path, TASK.name), TASK, H100) == [failed]


@pytest.mark.parametrize(
    ("sql", "words"),
    [
        (None, "can't be read as a store"),
        ("CREATE TABLE recipes (name)", "no autoforge store"),
        ("CREATE TABLE autoforge_format (v); INSERT INTO autoforge_format VALUES ('9999')", "store format 9999"),
    ],
)
def test_what_is_no_store_is_refused_and_left_alone(tmp_path, sql, words):
    path = tmp_path / "store.db"
    if sql:
        with contextlib.closing(sqlite3.connect(path)) as database:
            database.executescript(sql)
    else:
        path.write_text("my notes\n" * 100)
    before = path.read_bytes()
    with pytest.raises(UsageError, match=words):
        read_history(path, TASK.name)
    assert path.read_bytes() == before


def test_a_store_is_located_by_path_folder_url_or_environment(tmp_path, monkeypatch):
    assert locate(None) == Path(".autoforge/store.db")
    assert locate(tmp_path) == locate(f"sqlite:///{tmp_path}/store.db") == tmp_path / "store.db"
    monkeypatch.setenv("AUTOFORGE_STORE", "elsewhere.db")
    assert locate(None) == Path("elsewhere.db")
    with pytest.raises(UsageError) as error:
        locate("mysql://me:secret@localhost/db")
    assert "secret" not in str(error.value)


def test_a_longer_timeout_gives_a_hung_kernel_another_chance(tmp_path):
    hung = climb(variant(), Verdict("rejected", "smoke", "it hung while running, and timed out after 2 s"))
    history = read_history(write(tmp_path / "store.db", [hung], timeout=2), TASK.name)
    assert (counting(history, TASK, H100, 2), counting(history, TASK, H100, 60)) == ([hung], [])


def test_a_check_without_trust_does_not_hide_what_was_found_with_it(tmp_path):
    for trusted in (True, False):
        write(tmp_path / "store.db", RECORDS[:1], kernel=replace(KERNEL, trusted=trusted))
    assert read_history(tmp_path / "store.db", TASK.name).kernels[KERNEL.id].trusted


def test_a_journal_is_its_tasks_own_apart_from_lessons_and_how_they_did(tmp_path):
    path, child = tmp_path / "store.db", replace(KERNEL, source="# a child", origin="model", parents=(KERNEL.id,))
    own = [
        Request("1", "openai/m", Brief("edit", (KERNEL.id,), lessons=("l",)), "rules", "'); DROP TABLE journal; --"),
        Reply("1", "é\0", "truncated", usage=Usage(10, 5, 2, 1), usd=0.25),
        Attempt("1", child.id, "wider loads"),
        Idea("i", KERNEL.id, "memory", "wider loads", 1.5),
        Guidance("g", "be bold"),
    ]
    shared = [Appraisal("1", "passed", None, True, 1.2, 0.5, ("l",)), Lesson("l", "wide loads paid")]
    with contextlib.closing(Writer(path, "propose", TASK, H100, 20)) as writer:
        writer.note(own + shared, [child])
    assert read_journal(path, TASK.name) == own + shared
    assert read_journal(path, "another") == shared
    assert read_history(path, TASK.name).kernels == {child.id: child}


def test_a_kernel_keeps_its_parents_when_it_is_checked_by_hand(tmp_path):
    for parents in [("mother", "father"), ()]:
        write(tmp_path / "store.db", RECORDS[:1], kernel=replace(KERNEL, parents=parents))
    assert read_history(tmp_path / "store.db", TASK.name).kernels[KERNEL.id].parents == ("mother", "father")


def test_threads_may_share_a_writer(tmp_path):
    replies = [Reply(str(number), "") for number in range(16)]
    with (
        contextlib.closing(Writer(tmp_path / "s.db", "optimize", TASK, H100, 20)) as writer,
        ThreadPoolExecutor(8) as pool,
    ):
        list(pool.map(lambda reply: writer.note([reply], [KERNEL]), replies))
    assert set(read_journal(tmp_path / "s.db", TASK.name)) == set(replies)
    with contextlib.closing(sqlite3.connect(tmp_path / "s.db")) as database:
        assert database.execute("SELECT count(*) FROM runs").fetchone() == (1,)
