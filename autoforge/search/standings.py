"""Who has won each workload, and what must still be run to settle it.

Trials are quick and minutes apart, so they only nominate. A race among the leaders decides, and its winner
is named once it has climbed the ladder over the region that it will serve.
"""

import math
from dataclasses import dataclass

from autoforge.jobs import ClimbJob, Job, RaceJob
from autoforge.records import Entrant, Peer, Race, Timing, Trial, Variant
from autoforge.search.archive import Archive, VariantKey
from autoforge.search.defaults import own_variant
from autoforge.search.sweeps import SHARED_WITHIN, cover, neighbours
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
        self._swept = {end.key for gap in neighbours(self._task.workloads) for end in (gap.low, gap.high)}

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

    def default(self, kernel: str, workload: Workload) -> Variant | None:
        """What the kernel does when nobody tunes it."""
        own = own_variant(self.archive, kernel, workload) if kernel in self.archive.interfaces else None
        return own if own and own.key in self.archive.trials[workload.key] else self.archive.default(kernel)

    def is_settled(self, workload: Workload) -> bool:
        """Whether it has a winner that was timed beside all that the run is to report."""
        winner = self.winner(workload)
        if winner is None or winner.timing is None:
            return winner is not None
        if winner.race is None or (self.with_peers and winner.race.rivals_key != self._task.rivals_key):
            return False
        if _timed(self.peers(workload)) - _timed(winner.race.peers):
            return False
        return all(
            any(e.variant == variant for e in winner.race.entrants) for variant in self._defaults(winner, workload)
        )

    def first_look(self, workload: Workload) -> RaceJob:
        return RaceJob(workload, (), with_peers=True, known_peers=self.peers(workload))

    def races(self, workloads: list[Workload], with_challengers: bool) -> list[Job]:
        jobs: list[Job] = []
        shared = self._shared() if with_challengers else {}
        for workload in workloads:
            winner, leaders = self.winner(workload), self.archive.leaders(workload)
            if not leaders or leaders[0].timing is None:
                continue
            challengers = self._challengers(workload, winner) if with_challengers or winner is None else []
            if challengers or (winner and not self.is_settled(workload)):
                holders = [winner.variant, *self._defaults(winner, workload)] if winner else []
                if winner and winner.race is None:  # it has won nothing, so what the user has is the one to beat
                    holders.reverse()
                first = [shared[workload.key]] if challengers and workload.key in shared else []
                jobs.append(self._race(workload, [*first, *holders, *challengers], leaders[0].timing.us))
        return jobs

    def climbs(self, workloads: list[Workload]) -> list[Job]:
        """One climb for each config that would win somewhere, over all the workloads that it would win."""
        claims: dict[VariantKey, tuple[Variant, list[Workload]]] = {}
        claimed = [(workload, claimant) for workload in workloads if (claimant := self._claimant(workload))]
        claimed.sort(key=lambda pair: -self._gain(pair[0]))  # the budget may not reach the last
        for workload, claimant in claimed:
            claims.setdefault(claimant.key, (claimant, []))[1].append(workload)
        kernels = self.archive.kernels
        return [
            ClimbJob(kernels[variant.kernel], variant.config, self._task.region(won))
            for variant, won in claims.values()
        ]

    def _race(self, workload: Workload, field: list[Variant], expected_us: float) -> RaceJob:
        entrants = {variant.key: (self.archive.kernels[variant.kernel], variant.config) for variant in field}
        return RaceJob(workload, tuple(entrants.values()), self.with_peers, self.peers(workload), expected_us)

    def _shared(self) -> dict[str, Variant]:
        """For the workloads of a sweep, a few configs that are nearly the fastest at many of them."""
        near: dict[str, list[Variant]] = {}
        for workload in (workload for workload in self._task.workloads if workload.key in self._swept):
            timed = [(trial.us, trial.variant) for trial in self.archive.leaders(workload) if trial.us]
            variants = [variant for us, variant in timed if us <= timed[0][0] * SHARED_WITHIN]
            default = self.default(variants[0].kernel, workload) if variants else None
            near[workload.key] = [default] if default and default in variants else variants
        known = {variant.key: variant for variants in near.values() for variant in variants}
        chosen = cover({key: [variant.key for variant in variants] for key, variants in near.items()})
        return {key: known[choice] for key, choice in chosen.items()}

    def _gain(self, workload: Workload) -> float:
        winner, leader = self.winner(workload), next(iter(self.archive.leaders(workload)), None)
        return winner.timing.us / leader.us if winner and winner.timing and leader and leader.us else math.inf

    def _ranking(self, race: Race) -> list[Entrant]:
        """Fastest first, except that the one to beat yields only to a win beyond the noise.

        In a sweep, the win must also be worth one more config.
        """
        finished = [(e, e.timing) for e in race.entrants if e.timing and self.archive.is_sound(e.variant)]
        if not finished:
            return []
        (holder, bar), others = finished[0], sorted(finished[1:], key=lambda pair: pair[1].us)
        margin = SHARED_WITHIN if race.workload in self._swept else 1.0
        ahead = [entrant for entrant, timing in others if timing.beats(bar) and timing.us * margin < bar.us]
        return [*ahead, holder, *(entrant for entrant, _ in others if entrant not in ahead)]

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
        distinct: dict[object, Trial] = {}  # the same binary can't beat itself
        for trial in self.archive.leaders(workload):
            distinct.setdefault(trial.code or trial.variant.key, trial)
        return [
            trial.variant
            for trial in list(distinct.values())[:FINALISTS]
            if trial.variant.key not in raced
            and trial is not own
            and not (own and own.code and own.code == trial.code)
            and not (own and own.timing and trial.timing and own.timing.beats(trial.timing))
        ]

    def _defaults(self, winner: Standing, workload: Workload) -> list[Variant]:
        default = self.default(winner.variant.kernel, workload) if self._beside_default else None
        trial = self.archive.trials[workload.key].get(default.key) if default else None
        return [default] if default and trial and trial.timing else []


def _timed(peers: tuple[Peer, ...]) -> set[str]:
    return {peer.name for peer in peers if peer.timing}
