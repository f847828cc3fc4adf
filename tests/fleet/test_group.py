import queue
import time

import pytest

from autoforge.errors import HarnessError, MachineError, TaskError
from autoforge.fleet import roster as rosters
from autoforge.fleet.group import Group
from autoforge.fleet.roster import Roster
from autoforge.jobs import Answer, ClimbJob, RaceJob, Ready, TrialJob
from autoforge.records import KILLED, Trial, Verdict
from autoforge.search.archive import Archive
from tests.search.world import INTERFACE, KERNEL, LARGE, SMALL, TASK, climb, trial, variant
from tests.test_history import H100

READY = Ready(H100, cores=2)
BOTH = TrialJob(KERNEL, INTERFACE.default, (SMALL, LARGE))


class Station:
    def __init__(self):
        self.jobs, self.cancelled, self.is_closed = {}, [], False

    def submit(self, number, job):
        self.jobs[number] = job

    def cancel(self, number):
        self.cancelled.append(number)

    def close(self):
        self.is_closed = True


def group_of(*names):
    group, stations = Group(READY), {name: Station() for name in names}
    for name, station in stations.items():
        group.join(name, station, READY)
    return group, stations


def answers(group):
    return list(iter(lambda: group.receive(0), None))


def test_jobs_are_shared_evenly_and_a_workloads_races_keep_to_one_card():
    group, stations = group_of("a", "b")
    races = [group.submit(RaceJob(SMALL, (), True)) for _ in range(2)]
    trials = [group.submit(BOTH) for _ in range(4)]
    assert set(races) <= stations["a"].jobs.keys()
    assert (len(stations["a"].jobs), len(stations["b"].jobs), group.width) == (3, 3, 12)
    group.cancel(trials[0])
    assert stations["b"].cancelled == trials[:1]


def test_a_lost_stations_job_goes_on_elsewhere_and_each_result_comes_once():
    group, stations = group_of("a", "b")
    number = group.submit(BOTH)
    group.hear("a", first := Answer(number, trial(variant(), 10, SMALL)))
    group.leave("a", "it died")
    assert stations["b"].jobs[number].workloads == (LARGE,)
    group.hear("b", second := Answer(number, trial(variant(), 20, LARGE)))
    group.leave("b", "it died too")
    assert answers(group) == [first, second, Answer(number, None)]


def test_a_job_that_kills_judges_is_found_alone_and_given_up_without_blame():
    group, (killer, innocent) = Group(READY), range(2)
    group.submit(BOTH)
    group.submit(ClimbJob(KERNEL, {}, TASK.region()))
    seen = []
    for _ in range(3):
        group.join("a", station := Station(), READY)
        seen.append(sorted(station.jobs))
        group.leave("a", "it died")
    assert seen == [[killer, innocent], [killer, innocent], [killer]]
    assert [each.record and each.record.verdict.status for each in answers(group)] == ["unchecked", "unchecked", None]
    group.join("a", station := Station(), READY)
    assert list(station.jobs) == [innocent]


def test_giving_up_on_a_winners_climb_leaves_its_kernel_standing():
    archive, group = Archive(TASK, [KERNEL], [climb(variant())]), Group(READY)
    group.interfaces = archive.interfaces
    group.submit(ClimbJob(KERNEL, variant(A=4).config, TASK.region()))
    for _ in range(3):
        group.join("a", Station(), READY)
        group.leave("a", "it died")
    archive.add(answers(group)[0].record)
    assert archive.is_sound(variant())
    assert archive.climb_for(variant(A=4), SMALL).verdict.status == "unchecked"


def test_a_worker_killed_from_outside_is_the_kernels_fault_only_the_second_time():
    group, _ = group_of("a")
    number = group.submit(BOTH)
    killed = Answer(number, Trial(variant(), Verdict("rejected", "smoke", f"its process {KILLED}"), SMALL.key, False))
    for expected in ([], [killed, Answer(number, None)]):
        group.hear("a", killed)
        group.hear("a", Answer(number, None))
        assert answers(group) == expected


class Site:
    may_grow = False

    def __init__(self, first_words):
        self.opened, self._first_words = queue.SimpleQueue(), first_words

    def cards(self):
        return self._first_words

    def open(self, card, report):
        report(self._first_words[card])
        self.opened.put(station := Station())
        return station

    def close(self):
        pass


@pytest.fixture(autouse=True)
def _quick_roll_calls(monkeypatch):
    monkeypatch.setattr(rosters, "ROLL_CALL_SECONDS", 0.01)


def test_a_judge_that_stops_answering_is_replaced():
    with Roster(site := Site({"card": READY}), silence=0.05) as roster:
        number = roster.first_group(60).submit(BOTH)
        hung, fresh = site.opened.get(timeout=60), site.opened.get(timeout=60)
        while not fresh.jobs:
            time.sleep(0.01)
        assert (hung.is_closed, list(fresh.jobs)) == (True, [number])
        assert "finished nothing" in roster.notes["card"]


def test_a_card_that_cannot_start_is_given_up_and_the_others_go_on():
    with Roster(Site({"good": READY, "bad": MachineError("its card failed")}), 600) as roster:
        while "given up: its card failed" not in roster.notes.get("bad", ""):
            time.sleep(0.01)
        assert roster.first_group(60).width == 6


@pytest.mark.parametrize("error", [MachineError("its card failed"), TaskError(TASK.path, 3, "no such function")])
def test_when_no_card_can_start_the_cause_is_raised(error):
    kind = HarnessError if isinstance(error, MachineError) else TaskError
    with Roster(Site({"a": error, "b": error}), 600) as roster, pytest.raises(kind, match=str(error)[-10:]):
        roster.first_group(60)
