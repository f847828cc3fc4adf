"""The kernels of a task as a family tree, and which of them the page has room to open."""

import math
import statistics
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from autoforge.kernel import Kernel
from autoforge.records import Climb, Trial, Verdict
from autoforge.reporting.subject import Subject
from autoforge.reporting.words import chart_label, times, workload_name
from autoforge.search.profile import profile_of
from autoforge.task.model import Workload

MAX_WORKLOADS = 8  # in one kernel's profile
_VOID = Verdict("unchecked", None, "it has no verdict here: it or the task has been edited, or it waits to be judged")


@dataclass(frozen=True)
class Best:
    """A kernel's fastest config at one workload."""

    workload: str
    trial: Trial
    summary: str | None  # of what bounds it


@dataclass
class Member:
    kernel: Kernel
    number: int  # in the order of writing
    generation: int
    verdict: Verdict
    climb: Climb | None = None
    wins: int = 0
    configs: int = 0
    slowdown: float | None = None  # its best time over the best of all, as a geometric mean over workloads
    bests: list[Best] = field(default_factory=list)


class Family:
    def __init__(self, subject: Subject) -> None:
        self._subject, self._archive = subject, subject.standings.archive
        self.members: dict[str, Member] = {}
        for number, (key, kernel) in enumerate(subject.kernels.items(), 1):
            generation = next((self.members[p].generation + 1 for p in kernel.parents if p in self.members), 0)
            self.members[key] = Member(kernel, number, generation, _VOID, self._archive.admission(key))
        self._add_trials()
        for result in subject.results:
            if result.kernel:
                self.members[result.kernel].wins += 1

    def by_interest(self) -> Iterator[Member]:
        """The winners and their ancestors, then the fastest, and then the latest."""
        members, given = list(self.members.values()), set[str]()
        waiting = [member for member in members if member.wins]
        rest = sorted(members, key=lambda member: (member.slowdown is None, member.slowdown, -member.number))
        for member in waiting:  # which grows as ancestors are found
            if member.kernel.id not in given:
                given.add(member.kernel.id)
                waiting += self.parents(member)
                yield self._judged(member)
        yield from (self._judged(member) for member in rest if member.kernel.id not in given)

    def parents(self, member: Member) -> list[Member]:
        known = (self.members[key] for key in member.kernel.parents if key in self.members)
        return [parent for parent in known if parent.number < member.number]

    def in_tree_order(self, keys: Iterable[str]) -> list[Member]:
        """Each after its first parent, where that is among them."""
        shown = set(keys)
        children: dict[str | None, list[Member]] = defaultdict(list)
        for key, member in self.members.items():
            if key in shown:
                first = next((parent.kernel.id for parent in self.parents(member)), None)
                children[first if first in shown else None].append(member)
        ordered, waiting = [], children[None][::-1]
        while waiting:
            ordered.append(waiting.pop())
            waiting += children[ordered[-1].kernel.id][::-1]
        return ordered

    def chart(self, shown: list[Member]) -> dict[str, Any] | None:
        """None where no kernel descends from another. With times, only the timed kernels have a place."""
        is_timed = any(member.slowdown for member in shown)
        placed = [member for member in shown if member.slowdown or not is_timed]
        places = {member.kernel.id: place for place, member in enumerate(placed)}
        edges = [
            [places[parent.kernel.id], place]
            for place, member in enumerate(placed)
            for parent in self._placed_parents(member, places)
        ]
        nodes = [
            {
                "x": member.number,
                "y": member.slowdown or member.generation,
                "role": "winner" if member.wins else member.verdict.status,
                "hover": chart_label(member.kernel.name, times(member.slowdown) if is_timed else member.verdict.status),
                "kernel": member.kernel.id,
            }
            for member in placed
        ]
        return {"timed": is_timed, "nodes": nodes, "edges": edges} if edges else None

    def _placed_parents(self, member: Member, places: dict[str, int]) -> Iterator[Member]:
        """A repair's parent failed and has no time, so its line goes on to the nearest ancestor that has one."""
        for parent in self.parents(member):
            while parent.kernel.id not in places and (earlier := self.parents(parent)):
                parent = earlier[0]
            if parent.kernel.id in places:
                yield parent

    def _judged(self, member: Member) -> Member:
        """Only on demand, since the archive searches all of its climbs for each verdict."""
        if member.kernel.id in self._archive.kernels and (member.climb or member.configs or member.wins):
            member.verdict = self._archive.verdict(member.kernel.id)
        return member

    def _leaders(self, workload: Workload) -> dict[str, Trial]:
        """Each kernel's fastest sound trial. With no timings, its first."""
        leaders: dict[str, Trial] = {}
        for (key, _), trial in self._archive.trials[workload.key].items():
            is_ahead = key not in leaders or (trial.us or math.inf) < (leaders[key].us or math.inf)
            if is_ahead and trial.verdict.status == "passed" and self._archive.is_sound(trial.variant):
                leaders[key] = trial
        return leaders

    def _add_trials(self) -> None:
        slowdowns: dict[str, list[float]] = defaultdict(list)
        for workload, result in zip(self._archive.task.workloads, self._subject.results, strict=True):
            leaders, races = self._leaders(workload), self._archive.races[workload.key]
            least = min((trial.us for trial in leaders.values() if trial.us), default=None)
            work = next((race.roofline for race in reversed(races) if race.roofline), None)
            for key, trial in leaders.items():
                if trial.us and least:
                    slowdowns[key].append(trial.us / least)
                if len(self.members[key].bests) < MAX_WORKLOADS:
                    summary = profile_of(trial.timing, trial.launches, work).summary if trial.timing and work else None
                    self.members[key].bests.append(Best(workload_name(result), trial, summary))
        tried = Counter(key for key, _ in {each for trials in self._archive.trials.values() for each in trials})
        for key, member in self.members.items():
            member.configs = tried[key]
            member.slowdown = statistics.geometric_mean(slowdowns[key]) if slowdowns[key] else None
