"""What the archive says about each kernel, in the terms that selection and prompts need."""

import math
import statistics
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property

from autoforge.kernel import Kernel
from autoforge.records import Config, Counters, Launch, Peer, Trial
from autoforge.search.archive import Archive
from autoforge.search.behaviour import Behaviour, behaviour_of
from autoforge.search.profile import Profile, launch_shares, profile_of
from autoforge.search.standings import Standings
from autoforge.task.model import Workload


@dataclass(frozen=True)
class LaunchReading:
    launch: Launch
    us: float | None
    counters: dict[str, float]


@dataclass(frozen=True)
class Reading:
    """One kernel at one workload, at its best config there."""

    workload: str
    config: Config | None  # None where no config of it has passed
    us: float | None
    best_us: float | None  # of any kernel
    peers: dict[str, float]
    profile: Profile | None
    launches: list[LaunchReading]


class Evidence:
    """Of one moment: make a new one once the archive has changed."""

    def __init__(self, archive: Archive, workloads: Sequence[Workload]) -> None:
        self.archive, self.workloads = archive, workloads
        self.best: dict[str, dict[str, Trial]] = defaultdict(dict)  # by kernel and workload
        self._times: dict[str, dict[str, float]] = defaultdict(dict)  # by workload and kernel
        for workload in workloads:
            for trial in reversed(archive.leaders(workload)):
                self.best[trial.variant.kernel][workload.key] = trial
                if trial.us:
                    self._times[workload.key][trial.variant.kernel] = trial.us
        self.timed = bool(self._times)

    @cached_property
    def twins(self) -> dict[str, str]:
        """Kernels whose best configs compile to code that an earlier kernel has too, each with that kernel."""
        archive, codes = self.archive, defaultdict[str, set[tuple[str, str]]](set)
        for workload in self.workloads:
            for trial in archive.leaders(workload):
                if trial.code:
                    codes[trial.variant.kernel].add((workload.key, trial.code))

        def repeats(kernel: str, earlier: str) -> bool:
            best = {(workload, trial.code) for workload, trial in self.best[kernel].items()}
            # With no times the best config is the default, which may hide what is new.
            is_telling = self.timed or archive.interfaces.get(kernel) == archive.interfaces.get(earlier)
            return is_telling and best <= codes[earlier]

        twins, originals = dict[str, str](), list[str]()
        for kernel in filter(codes.__contains__, archive.kernels):
            if original := next((earlier for earlier in originals if repeats(kernel, earlier)), None):
                twins[kernel] = original
            else:
                originals.append(kernel)
        return twins

    @cached_property
    def cells(self) -> dict[str, set[Behaviour]]:
        """The kernels that hold a cell at some workload, with those cells."""
        held: dict[str, set[Behaviour]] = defaultdict(set)
        for workload in self.workloads:
            for behaviour, trial in self.archive.cells(workload).items():
                held[self.twins.get(trial.variant.kernel, trial.variant.kernel)].add(behaviour)
        return dict(held)

    def elites(self, besides: Collection[str] = ()) -> list[Kernel]:
        """Each source that holds a cell, once. With no times, every kernel that nothing speaks against."""
        archive = self.archive
        keys = self.cells if self.timed else [k for k in archive.kernels if archive.verdict(k).status != "rejected"]
        return [archive.kernels[key] for key in keys if key not in besides and key not in self.twins]

    def behaviours(self, kernel: str) -> set[Behaviour]:
        """Of its best configs."""
        return {behaviour_of(trial.launches) for trial in self.best[kernel].values()}

    def fitness(self, kernel: str) -> float:
        """From 0 to 1: half for its speed over all workloads, and half at its best one, so that a specialist counts."""
        shares = [
            (min(times.values()) / times[kernel] if kernel in times else 0.0, workload.weight)
            for workload in self.workloads
            if (times := self._times[workload.key])
        ]
        if not shares:
            return 1.0
        values, weights = zip(*shares, strict=True)
        return (statistics.fmean(values, weights) + float(max(values))) / 2

    def speedup(self, kernel: str, over: str) -> float | None:
        """A geometric mean, over the workloads at which both were timed."""
        both = [(w, times) for w in self.workloads if {kernel, over} <= (times := self._times[w.key]).keys()]
        logs = [math.log(times[over] / times[kernel]) for _, times in both]
        return math.exp(statistics.fmean(logs, [w.weight for w, _ in both])) if both else None

    def advance(self, kernel: str, rivals: Collection[str]) -> float:
        """By how much it beats the best of some kernels, as a mean logarithm. Being first at a workload counts 1."""
        logs = []
        for workload in self.workloads:
            times = self._times[workload.key]
            bar = min((us for key, us in times.items() if key in rivals), default=math.inf)
            logs.append(min(max(math.log(bar / times[kernel]), 0.0), 1.0) if kernel in times else 0.0)
        return statistics.fmean(logs, [workload.weight for workload in self.workloads]) if logs else 0.0

    def readings(self, kernel: str) -> list[Reading]:
        return [self._reading(workload, self.best[kernel].get(workload.key)) for workload in self.workloads]

    def _reading(self, workload: Workload, trial: Trial | None) -> Reading:
        best_us = min(self._times[workload.key].values(), default=None)
        peers = {_peer_name(peer): peer.timing.us for peer in Standings(self.archive).peers(workload) if peer.timing}
        if trial is None:
            return Reading(str(workload), None, None, best_us, peers, None, [])
        roofline = next((race.roofline for race in reversed(self.archive.races[workload.key]) if race.roofline), None)
        profile, times = None, list[float | None]([None] * len(trial.launches))
        if trial.timing and roofline:
            profile = profile_of(trial.timing, trial.launches, roofline)
            times = [shares.us for shares in launch_shares(trial.timing, trial.launches, roofline)]
        counters = _counters(self.archive.counters.get((trial.variant.key, workload.key)), len(trial.launches))
        launches = list(map(LaunchReading, trial.launches, times, counters))
        return Reading(str(workload), trial.variant.config, trial.us, best_us, peers, profile, launches)


def _peer_name(peer: Peer) -> str:
    return peer.name + " (a yardstick, which does other work)" * (peer.role == "yardstick")


def _counters(read: Counters | None, launches: int) -> Sequence[dict[str, float]]:
    return read.launches if read and len(read.launches) == launches else [{}] * launches
