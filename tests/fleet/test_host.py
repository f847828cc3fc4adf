import os
import signal
import threading
import time

import psutil
import pytest

import autoforge
from autoforge.errors import UsageError
from autoforge.fleet import host
from autoforge.harness import caches
from autoforge.harness.card_lock import CardLock
from autoforge.records import Trial
from autoforge.store.reader import read_history


@pytest.fixture
def four_cards(monkeypatch):
    monkeypatch.setattr(host, "count_cards", lambda: 4)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)


def test_devices_are_numbered_within_those_that_are_visible(four_cards, monkeypatch):
    assert host.choose_devices("all") == {0: "0", 1: "1", 2: "2", 3: "3"}
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "5, GPU-abc,7")
    assert host.choose_devices(" 2, 1,1") == host.choose_devices([2, 1]) == {2: "7", 1: "GPU-abc"}
    with pytest.raises(UsageError, match="card 3, and this machine has 3 cards under CUDA_VISIBLE_DEVICES=5"):
        host.choose_devices("0,3")


@pytest.mark.parametrize("written", ["", "-1", "cuda:0", "0;1", []])
def test_what_names_no_devices_is_refused(four_cards, written):
    with pytest.raises(UsageError, match="numbers such as"):
        host.choose_devices(written)


def test_a_run_on_two_cards_outlives_a_killed_judge(project, monkeypatch):
    monkeypatch.setattr(host, "count_cards", lambda: 2)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "70,71")  # no such cards, so both judges interpret
    project.edit("kernel.py", "[1024, 2048, 3000]", "[1024, 2048, 4096, 8192, 16384]")
    cards = []

    def kill_one(progress):
        if not cards and progress.phase == "searching":
            alive = [each for each in psutil.Process().children() if each.status() != psutil.STATUS_ZOMBIE]
            judges = [each for each in alive if each.environ().get("CUDA_VISIBLE_DEVICES") in ("70", "71")]
            cards.extend(sorted(judge.environ()["CUDA_VISIBLE_DEVICES"] for judge in judges))
            for judge in judges:
                os.kill(judge.pid, signal.SIGKILL)

    options = autoforge.Options(store=project.store, devices="all")
    outcome = autoforge.optimize(project.task, budget="10m", options=options, on_progress=kill_one)
    assert cards == ["70", "71"]
    assert (outcome.ok, outcome.candidates["passed"], outcome.failures) == (True, 5, [])
    assert sum("was lost, and its jobs were run again" in note for note in outcome.notes) == 2
    assert sum(isinstance(stored.record, Trial) for stored in read_history(project.store, "scale").results) == 5


def test_two_holders_of_a_card_take_turns(tmp_path):
    holders, overlaps = [], []

    def measure(name):
        lock = CardLock("GPU-1", tmp_path)
        for _ in range(20):
            with lock.held():
                holders.append(name)
                time.sleep(0.002)
                overlaps.append(len(holders) - 1)
                holders.remove(name)

    threads = [threading.Thread(target=measure, args=(name,)) for name in "ab"]
    with CardLock("GPU-2", tmp_path).held():
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
    assert overlaps == [0] * 40


def test_the_oldest_idle_kernels_are_trimmed_and_so_is_dead_scratch(tmp_path, monkeypatch):
    monkeypatch.setattr(caches.tempfile, "tempdir", str(tmp_path))
    days = {"kernels/held": 9, "kernels/oldest": 3, "kernels/older": 2, "kernels/old": 1, "kernels/new": 0}
    days |= {"autoforge-scratch-dead": 1, "autoforge-scratch-live": 1, "autoforge-clone": 1}
    held = [caches.hold(tmp_path / name) for name in ("kernels/held", "autoforge-scratch-live")]
    for name, age in days.items():
        (tmp_path / name / "compiled").mkdir(parents=True)
        (tmp_path / name / "compiled" / "binary").write_bytes(bytes(100))
        os.utime(tmp_path / name, (0, time.time() - age * 86_400))
    caches.trim(tmp_path, 300)
    gone = [name for name in days if not (tmp_path / name).exists()]
    assert gone == ["kernels/oldest", "kernels/older", "autoforge-scratch-dead"]
    caches.trim(tmp_path, 0)
    assert sorted(path.name for path in tmp_path.glob("kernels/*")) == ["held", "new"]
    for descriptor in held:
        os.close(descriptor)


def test_the_caches_limit_is_a_size(monkeypatch):
    monkeypatch.setenv("AUTOFORGE_CACHE_LIMIT", " 1.5 gb")
    assert caches.cache_limit() == 1_500_000_000
    monkeypatch.setenv("AUTOFORGE_CACHE_LIMIT", "lots")
    with pytest.raises(UsageError, match="'lots', which is no size"):
        caches.cache_limit()
