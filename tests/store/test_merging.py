import shutil
import tempfile
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import autoforge
from autoforge.errors import UsageError
from autoforge.journal import Brief, Lesson, Reply, Request
from autoforge.store import merging
from autoforge.store.location import locate
from autoforge.store.reader import read_history, read_journal
from tests.search.world import KERNEL, TASK, trial, variant
from tests.store.stores import H100, RECORDS, dump, records_in, write, writing

HOSTS = st.integers(0, 2)
RUN = st.tuples(st.just("run"), HOSTS, st.sampled_from([1e9, 2e9, 3e9]))  # with its host's clock, which stands still
STEPS = st.lists(RUN | st.tuples(st.just("merge"), HOSTS, HOSTS), max_size=6)


def run_on(host, store, seconds, number):
    """Hosts describe the same card a little differently, and meet the same kernel in their own ways."""
    environment = replace(H100, gpu=replace(H100.gpu, memory=H100.gpu.memory - host))
    clock = mock.patch("autoforge.store.rows.time", SimpleNamespace(time=lambda: seconds))
    with clock, writing(store, environment) as writer:
        writer.note([Lesson(str(number), "")])
        writer.add(record := trial(variant(A=number), 10), [replace(KERNEL, path=Path(f"/{host}.py"))])
    return record


def contents(store):
    return dump(store), read_history(store, TASK.name), read_journal(store, TASK.name)


@settings(max_examples=15)
@given(STEPS, st.permutations(range(3)))
def test_any_order_of_merges_gives_one_store_in_which_each_row_follows_what_its_run_saw(steps, order):
    with tempfile.TemporaryDirectory() as folder:
        stores, seen = [Path(folder, f"{host}.db") for host in range(3)], []
        for number, (verb, host, what) in enumerate([*(("run", host, 2e9) for host in range(3)), *steps]):
            if verb == "run":
                seen.append((records_in(stores[host]), run_on(host, stores[host], what, number)))
            else:
                autoforge.merge(stores[what], store=stores[host])
        autoforge.merge(stores, store=(home := Path(folder, "home.db")))
        merged, (first, *others) = contents(home), (stores[host] for host in order)
        autoforge.merge(others, store=first)
        assert contents(first) == merged
        again = autoforge.merge([*stores, home], store=home)
        assert (again.runs, again.kernels, again.results, again.journal_entries, contents(home)) == (0, 0, 0, 0, merged)
        records = records_in(home)
        assert len(records) == len(seen)
        assert all(records.index(earlier) < records.index(record) for before, record in seen for earlier in before)


def test_a_store_goes_to_a_server_and_back_unchanged(tmp_path, server):
    url, here, back = server.new_store(), write(tmp_path / "here.db", RECORDS), tmp_path / "back.db"
    with writing(here) as writer:
        writer.note([Request("1", "m", Brief("draft")), Reply("1", "\0")])
    assert [autoforge.merge(here, store=url).results for _ in range(2)] == [4, 0]
    assert autoforge.merge([url, url], store=url).results == 0
    autoforge.merge(url, store=back)
    assert contents(here) == contents(locate(url)) == contents(back)


def test_a_copy_from_the_middle_of_a_run_is_completed_later(address, store, tmp_path, monkeypatch):
    monkeypatch.setattr(merging, "ROWS_AT_ONCE", 2)
    with writing(remote := tmp_path / "remote.db") as writer:
        for count, record in enumerate(RECORDS * 2, 1):
            writer.add(record, [KERNEL])
            if count in (1, 8):
                autoforge.merge(shutil.copy(remote, tmp_path / "copy.db"), store=address)
                assert records_in(store) == (RECORDS * 2)[:count]


def test_nothing_is_merged_unless_every_source_is_a_store(tmp_path):
    good, home = write(tmp_path / "good.db", RECORDS), tmp_path / "home.db"
    for sources, words in [([good, tmp_path / "typo.db"], "there is no store at .*typo"), ([], "name"), ("", "name")]:
        with pytest.raises(UsageError, match=words):
            autoforge.merge(sources, store=home)
    assert not home.exists()


def test_the_command_brings_a_winner_home_and_leaves_its_source_alone(project):
    source = write(project.folder / "from the cluster" / "store.db", RECORDS)
    before = source.read_bytes()
    assert project.run("merge", source.parent).stdout == "Added to .autoforge/store.db: 1 run, 1 kernel, 4 results.\n"
    assert project.json("merge", source)["results"] == 0
    assert autoforge.show(TASK.name, store=project.store).results[0].us == 20
    assert source.read_bytes() == before
