import contextlib
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from autoforge.api.history import counting, hints
from autoforge.harness.targets import TARGETS
from autoforge.journal import Appraisal, Attempt, Brief, Guidance, Idea, Lesson, Reply, Request, Usage
from autoforge.records import Verdict
from autoforge.sources import Imports
from autoforge.store import FORMAT, tables
from autoforge.store.reader import StoredTask, read_history, read_journal, read_tasks
from autoforge.store.transactions import Transactions
from tests.search.world import KERNEL, SMALL, TASK, climb, trial, variant
from tests.store.stores import H100, RECORDS, dump, records_in, write, writing


def test_each_result_can_be_read_as_soon_as_it_is_added(store):
    with writing(store) as writer:
        assert (read_tasks(store), read_journal(store, TASK.name), records_in(store)) == ([], [], [])
        assert not store.parent.exists() if isinstance(store, Path) else not dump(store)
        for count, record in enumerate(RECORDS, 1):
            writer.add(record, [KERNEL])
            assert records_in(store) == RECORDS[:count]
    assert read_tasks(store) == [StoredTask(TASK.name, TASK.path, 1, 4)]


@pytest.mark.parametrize("text", ["'); DROP TABLE results; --", "%s :task %(x)s \\u0000", "é\0𝄞", "\udce9"])
def test_any_text_comes_back_as_it_was(store, text):
    kernel = replace(KERNEL, source=text, imports=Imports({text: text}), path=Path("/", text))
    record = replace(trial(variant(kernel, MODE=text), 1), verdict=Verdict("rejected", "smoke", text))
    entries = [Request("1", text, Brief("draft"), text, text), Reply("1", text)]
    with writing(store, task=replace(TASK, path=Path(text))) as writer:
        writer.add(record, [kernel])
        writer.note(entries)
    assert (records_in(store), read_journal(store, TASK.name)) == ([record], entries)
    assert (read_history(store, TASK.name).kernels, read_tasks(store)[0].path) == ({kernel.id: kernel}, Path(text))


def test_the_migrations_build_the_declared_schema(store):
    with contextlib.closing(Transactions(store)) as transactions, transactions.begin() as connection:
        context = MigrationContext.configure(connection, opts={"version_table": "autoforge_format"})
        assert context.get_current_revision() == FORMAT
        assert compare_metadata(context, tables.metadata) == []


def test_later_rows_come_later_when_the_clock_goes_back(store, monkeypatch):
    for seconds, record in zip([4e9, 3e9, 2e9, 1e9], RECORDS, strict=True):
        monkeypatch.setattr("autoforge.store.rows.time", SimpleNamespace(time=lambda now=seconds: now))
        write(store, [record])
    assert records_in(store) == RECORDS


@pytest.mark.parametrize(
    "other",
    [
        {"environment": replace(H100, triton="3.9")},
        {"environment": replace(H100, gpu=TARGETS["sm80"])},
        {"environment": replace(H100, warm_l2=True)},
        {"task": replace(TASK, key="edited")},
    ],
)
def test_results_from_elsewhere_are_only_hints(store, other):
    history = read_history(write(store, RECORDS, **other), TASK.name)
    assert counting(history, TASK, H100) == []
    assert hints(history, TASK, H100)[SMALL.key][0] == variant(A=2).config


def test_what_a_cpu_could_not_compile_stays_ruled_out_on_the_gpu(store):
    failed = replace(trial(variant(A=8), 1), verdict=Verdict("rejected", "compile", "too large"), timing=None)
    write(store, [climb(variant()), failed], environment=replace(H100, timed=False))
    assert counting(read_history(store, TASK.name), TASK, H100) == [failed]


def test_a_longer_timeout_gives_a_hung_kernel_another_chance(store):
    hung = climb(variant(), Verdict("rejected", "smoke", "it hung while running, and timed out after 2 s"))
    history = read_history(write(store, [hung], timeout=2), TASK.name)
    assert (counting(history, TASK, H100, 2), counting(history, TASK, H100, 60)) == ([hung], [])


def test_a_check_without_trust_does_not_hide_what_was_found_with_it(store):
    for trusted in (True, False):
        write(store, RECORDS[:1], kernels=[replace(KERNEL, trusted=trusted)])
    assert read_history(store, TASK.name).kernels[KERNEL.id].trusted


def test_a_journal_is_its_tasks_own_apart_from_lessons_and_how_they_did(store):
    child = replace(KERNEL, source="# a child", origin="model", parents=(KERNEL.id,))
    own = [
        Request("1", "openai/m", Brief("edit", (KERNEL.id,), lessons=("l",)), "rules", "'); DROP TABLE journal; --"),
        Reply("1", "é\0", "truncated", usage=Usage(10, 5, 2, 1), usd=0.25),
        Attempt("1", child.id, "wider loads"),
        Idea("i", KERNEL.id, "memory", "wider loads", 1.5),
        Guidance("g", "be bold"),
    ]
    shared = [Appraisal("1", "passed", None, True, 1.2, 0.5, ("l",)), Lesson("l", "wide loads paid")]
    with writing(store) as writer:
        writer.note(own + shared, [child])
    assert read_journal(store, TASK.name) == own + shared
    assert read_journal(store, "another") == shared
    assert read_history(store, TASK.name).kernels == {child.id: child}


def test_a_kernel_keeps_its_parents_when_it_is_checked_by_hand(store):
    for parents in [("mother", "father"), ()]:
        write(store, RECORDS[:1], kernels=[replace(KERNEL, parents=parents)])
    assert read_history(store, TASK.name).kernels[KERNEL.id].parents == ("mother", "father")


def test_threads_may_share_a_writer(store):
    lessons = [Lesson(str(number), "") for number in range(16)]
    with writing(store) as writer, ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda lesson: writer.note([lesson], [KERNEL]), lessons))
    assert set(read_journal(store, TASK.name)) == set(lessons)
    assert len(dump(store)["runs"]) == 1


def test_writers_in_threads_may_create_one_store_together(store):
    cards = [replace(H100, gpu=gpu) for gpu in TARGETS.values()]
    with ThreadPoolExecutor(len(cards)) as pool:
        list(pool.map(lambda card: write(store, RECORDS, environment=card), cards))
    history = read_history(store, TASK.name)
    assert [counting(history, TASK, card) for card in cards] == [RECORDS] * len(cards)


def test_values_that_python_calls_equal_stay_different_configs(store):
    with writing(store) as writer:
        for value in (1, 1.0, True, 1):
            writer.add(trial(variant(A=value), 1), [KERNEL])
    assert [type(record.variant.config["A"]) for record in records_in(store)] == [int, float, bool, int]
