"""Standings in which one config must serve every workload, so that no result depends on which size chose it."""

import math

from autoforge.jobs import ClimbJob, Job
from autoforge.records import Race, Variant
from autoforge.search.archive import mean_time
from autoforge.search.standings import FINALISTS, Standing, Standings
from autoforge.task.model import Workload

REAL_GAIN = 1.01  # in the mean, for which the default config gives way


class SingleStandings(Standings):
    def winner(self, workload: Workload) -> Standing | None:
        workloads = self._workloads()
        chosen = next((v for v in self._order() if all(self._has_passed(v, w) for w in workloads)), None)
        if chosen is None or workload not in workloads:
            return None
        race = self._race_of([chosen], workload)
        timings = [entrant.timing for entrant in race.entrants if entrant.variant == chosen] if race else []
        return Standing(chosen, next(iter(timings), self.archive.trials[workload.key][chosen.key].timing), race)

    def races(self, workloads: list[Workload], with_challengers: bool) -> list[Job]:
        jobs: list[Job] = []
        for workload in workloads:
            winner = self.winner(workload)
            field = [winner.variant, *self._defaults(winner, workload)] if winner else []
            field += self._eligible()[:FINALISTS] if with_challengers or winner is None else []
            is_due = self._race_of(field, workload) is None or (winner and not self.is_settled(workload))
            if field and is_due and (us := self.archive.trials[workload.key][field[0].key].us):
                jobs.append(self._race(workload, field, us))
        return jobs

    def climbs(self, workloads: list[Workload]) -> list[Job]:
        served = self._workloads()
        for variant in self._order() if workloads else ():
            climbs = [self.archive.climb_for(variant, workload) for workload in served]
            if not all(climbs):
                return [ClimbJob(self.archive.kernels[variant.kernel], variant.config, self._task.region(served))]
            if all(self._has_passed(variant, workload) for workload in served):
                break
        return []

    def _workloads(self) -> list[Workload]:
        """Those that the card has room for."""
        return [workload for workload in self._task.workloads if self.archive.trials[workload.key]]

    def _eligible(self) -> list[Variant]:
        """Those that passed at every workload, by the mean of their trials."""
        workloads = self._workloads()
        each = [{t.variant.key: t for t in self.archive.leaders(workload)} for workload in workloads]
        common = [t.variant for key, t in (each[0].items() if each else ()) if all(key in other for other in each)]
        return sorted(common, key=lambda v: mean_time([trials[v.key].us for trials in each], workloads) or math.inf)

    def _order(self) -> list[Variant]:
        """Those that have raced everywhere come first, by the mean of those times."""
        workloads, eligible = self._workloads(), self._eligible()
        raced = {e.variant.key for w in workloads for race in self.archive.races[w.key] for e in race.entrants}

        def mean(variant: Variant) -> float:
            races = [self._race_of([variant], workload) for workload in workloads] if variant.key in raced else []
            timings = [e.timing for race in races if race for e in race.entrants if e.variant == variant]
            times = [timing.us for timing in timings if timing]
            us = mean_time(times, workloads) if len(times) == len(workloads) else None
            return (us or math.inf) / (REAL_GAIN if variant == self.archive.default(variant.kernel) else 1)

        return sorted(eligible, key=mean)

    def _race_of(self, variants: list[Variant], workload: Workload) -> Race | None:
        """The latest in which they all ran."""
        wanted, races = {variant.key for variant in variants}, reversed(self.archive.races[workload.key])
        return next((race for race in races if wanted <= {entrant.variant.key for entrant in race.entrants}), None)
