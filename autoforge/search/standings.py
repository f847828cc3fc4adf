"""Who has won each workload, and what must still be run to settle it.

Trials are quick and minutes apart, so they only nominate. A race among the leaders decides, and its winner
is named once it has climbed the ladder over the region that it will serve.
"""

import math
from dataclasses import dataclass

from autoforge.jobs import ClimbJob, Job, RaceJob
from autoforge.records import Entrant, Peer, Race, Timing, Variant
from autoforge.search.archive import Archive, VariantKey
from autoforge.task.model import Workload

FINALISTS = 4


@dataclass(frozen=True)
class Standing:
    variant: Variant
    timing: Timing | None
    race: Race | None = None  # None where the timing is only a trial's


class Standings:
    def __init__(self, archive: Archive, with_peers: bool = True, beside_default: bool = False) -> None:
        self.archive, self._task = archive, archive.task
        self.with_peers, self._beside_default = with_peers, beside_default

    def winner(self, workload: Workload) -> Standing | None:
        champion: Standing | None = None
        for race in self.archive.races[workload.key]:
            first = next((e for e in self._ranking(race) if self._has_passed(e.variant, workload)), None)
            if first is None or first.timing is None:
                continue
            met = champion is None or any(entrant.variant == champion.variant for entrant in race.entrants)
            if met or (champion and champion.timing and first.timing.beats(champion.timing)):
                champion = Standing(first.variant, first.timing, race)
        if champion:
            return champion
        checked = (trial for trial in self.archive.leaders(workload) if self._has_passed(trial.variant, workload))
        return next((Standing(trial.variant, trial.timing) for trial in checked), None)

    def peers(self, workload: Workload, race: Race | None = None) -> tuple[Peer, ...]:
        """The peers of a race, or else the latest that were timed."""
        races = [*self.archive.races[workload.key], *filter(None, [race])] if self.with_peers else []
        return next((each.peers for each in reversed(races) if each.rivals_key == self._task.rivals_key), ())

    def is_settled(self, workload: Workload) -> bool:
        """Whether it has a winner that was timed beside all that the run is to report."""
        winner = self.winner(workload)
        if winner is None or winner.timing is None:
            return winner is not None
        if winner.race is None or (self.with_peers and winner.race.rivals_key != self._task.rivals_key):
            return False
        return all(
            any(e.variant == variant for e in winner.race.entrants) for variant in self._defaults(winner, workload)
        )

    def first_look(self, workload: Workload) -> RaceJob:
        return RaceJob(workload, (), with_peers=True, known_peers=self.peers(workload))

    def races(self, workloads: list[Workload], with_challengers: bool) -> list[Job]:
        jobs: list[Job] = []
        for workload in workloads:
            winner, leaders = self.winner(workload), self.archive.leaders(workload)
            if not leaders or leaders[0].timing is None:
                continue
            challengers = self._challengers(workload, winner) if with_challengers or winner is None else []
            if challengers or (winner and not self.is_settled(workload)):
                field = [*([winner.variant, *self._defaults(winner, workload)] if winner else []), *challengers]
                entrants = {variant.key: (self.archive.kernels[variant.kernel], variant.config) for variant in field}
                peers, us = self.peers(workload), leaders[0].timing.us
                jobs.append(RaceJob(workload, tuple(entrants.values()), self.with_peers, peers, us))
        return jobs

    def climbs(self, workloads: list[Workload]) -> list[Job]:
        """One climb for each config that would win somewhere, over all the workloads that it would win."""
        claims: dict[VariantKey, tuple[Variant, list[Workload]]] = {}
        for workload in sorted(workloads, key=self._gain, reverse=True):  # the budget may not reach the last
            if claimant := self._claimant(workload):
                claims.setdefault(claimant.key, (claimant, []))[1].append(workload)
        kernels = self.archive.kernels
        return [
            ClimbJob(kernels[variant.kernel], variant.config, self._task.region(won))
            for variant, won in claims.values()
        ]

    def _gain(self, workload: Workload) -> float:
        winner, leader = self.winner(workload), next(iter(self.archive.leaders(workload)), None)
        return winner.timing.us / leader.us if winner and winner.timing and leader and leader.us else math.inf

    def _ranking(self, race: Race) -> list[Entrant]:
        """Fastest first, except that the one to beat yields only to a win beyond the noise."""
        finished = [(e, e.timing) for e in race.entrants if e.timing and self.archive.is_sound(e.variant)]
        if not finished:
            return []
        (holder, bar), others = finished[0], sorted(finished[1:], key=lambda pair: pair[1].us)
        return [*(e for e, timing in others if timing.beats(bar)), holder, *(e for e, t in others if not t.beats(bar))]

    def _has_passed(self, variant: Variant, workload: Workload) -> bool:
        climb = self.archive.climb_for(variant, workload)
        return climb is not None and climb.verdict.status == "passed"

    def _claimant(self, workload: Workload) -> Variant | None:
        """The best variant that lacks only its climb."""
        race = next((race for race in reversed(self.archive.races[workload.key]) if self._ranking(race)), None)
        if race:
            order = [entrant.variant for entrant in self._ranking(race)]
        else:
            untimed = [trial for trial in self.archive.leaders(workload) if trial.timing is None]
            order = [] if self.winner(workload) else [trial.variant for trial in untimed[:FINALISTS]]
        for variant in order:
            if (climb := self.archive.climb_for(variant, workload)) is None:
                return variant
            if climb.verdict.status == "passed":
                break
        return None

    def _challengers(self, workload: Workload, winner: Standing | None) -> list[Variant]:
        """The leading trials that have not raced, unless the winner's own trial was clearly faster."""
        raced = {entrant.variant.key for race in self.archive.races[workload.key] for entrant in race.entrants}
        own = self.archive.trials[workload.key].get(winner.variant.key) if winner else None
        return [
            trial.variant
            for trial in self.archive.leaders(workload)[:FINALISTS]
            if trial.variant.key not in raced
            and trial is not own
            and not (own and own.timing and trial.timing and own.timing.beats(trial.timing))
        ]

    def _defaults(self, winner: Standing, workload: Workload) -> list[Variant]:
        default = self.archive.default(winner.variant.kernel) if self._beside_default else None
        trial = self.archive.trials[workload.key].get(default.key) if default else None
        return [default] if default and trial and trial.timing else []
