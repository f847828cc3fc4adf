"""`verify`: on the CPU's real harness, and on a stand-in for a GPU's."""

from dataclasses import replace

import pytest

import autoforge
from autoforge.api import session
from autoforge.api.history import read_seeds
from autoforge.jobs import Ready
from autoforge.records import Interface
from autoforge.task.load import load_task
from tests.export.stores import A100, H100, NO_GPU, crown
from tests.project import HAS_GPU
from tests.search.world import World


def win(project, **options):
    task = load_task(project.task)
    crown(project.store, task, read_seeds(task)[0], {"BLOCK": 1024}, **options)


def test_winners_from_a_gpu_are_judged_afresh_on_a_cpu_and_the_store_is_left_alone(project):
    win(project)
    before = project.store.read_bytes()
    outcome = project.json("verify", "task.yaml")
    assert (outcome["ok"], outcome["timed"], "numerics" in outcome["stages"]) == (True, False, True)
    assert [(result["config"], result["us"]) for result in outcome["results"]] == [({"BLOCK": 1024}, None)]
    assert project.store.read_bytes() == before


def test_a_wrong_winner_fails_and_can_no_longer_be_exported(project):
    project.edit("kernel.py", "* factor", "* 1.5")
    win(project, environment=NO_GPU)
    done = project.run("verify", "task.yaml")
    assert (done.returncode, "rejected at" in done.stdout) == (1, True), done.stdout + done.stderr
    refused = project.json("export", "task.yaml", "--name", "ops", "--out", "dist", "--untimed", status=1)
    assert "no verified winner" in refused["reason"]


@pytest.mark.gpu
def test_on_a_gpu_fresh_winners_hold(project):
    assert project.json("optimize", "task.yaml", "--budget", "10s", gpu=HAS_GPU)["timed"]
    (result,) = project.json("verify", "task.yaml", gpu=HAS_GPU)["results"]
    assert result["us"] and result["stored_us"] and result["baseline_us"]


class Card(World):
    """The harness of a machine on which every kernel is right, and takes a given time."""

    def __init__(self, environment, us):
        super().__init__(0, Interface({}, {"BLOCK": 1024}), cost=lambda *_: us)
        self._environment = environment

    def __enter__(self):
        return self

    def __exit__(self, *_):
        pass

    def ready(self, timeout):
        return Ready(self._environment, cores=1)


def verify_on(project, monkeypatch, environment, us):
    monkeypatch.setattr(session, "Harness", lambda *_: Card(environment, us))
    return autoforge.verify(project.task, options=autoforge.Options(store=project.store))


def test_only_a_clear_slowdown_on_the_same_card_fails_and_it_fails_every_time(project, monkeypatch):
    win(project, us=10.0)
    upgraded = replace(H100, triton="3.9.0")
    slightly = verify_on(project, monkeypatch, upgraded, 10.8)
    assert (slightly.ok, slightly.results[0].us, slightly.results[0].stored_us) == (True, 10.8, 10.0)
    for _ in range(2):
        clearly = verify_on(project, monkeypatch, upgraded, 12.0)
        assert (clearly.status, clearly.stage, "1.20 times as long" in clearly.reason) == ("rejected", "timing", True)
    elsewhere = verify_on(project, monkeypatch, A100, 30.0)
    assert (elsewhere.ok, any("not compared" in note for note in elsewhere.notes)) == (True, True)


def test_winners_are_still_verified_after_a_change_that_voids_them(project, monkeypatch):
    assert "no stored winner" in verify_on(project, monkeypatch, H100, 10.0).reason
    win(project)
    project.edit("reference.py", "def scale", "import math\n\n\ndef scale")
    outcome = verify_on(project, monkeypatch, H100, 10.0)
    assert (outcome.ok, any("needs a new `optimize`" in note for note in outcome.notes)) == (True, True)
