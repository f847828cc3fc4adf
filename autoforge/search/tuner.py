"""The Optuna proposer. Optuna suggests; what has been tried, or ruled out, is tracked outside it."""

import itertools
import math
import random
from collections.abc import Iterator, Mapping, Sequence

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, IntDistribution

from autoforge.kernel import Kernel
from autoforge.records import Config, Record, Trial, Variant
from autoforge.search.archive import Archive, VariantKey
from autoforge.search.proposer import Candidate
from autoforge.search.space import Space
from autoforge.task.model import Workload

RANDOM_STARTS = 12
WORKLOADS_PER_CANDIDATE = 8  # one compile usually serves them all
GIVE_UP_AFTER = 12  # configs that failed, of a kernel with none that passed
MODEL_MEMORY = 400  # TPE's cost grows with its history
_FAILED = 1e9


class Tuner:
    def __init__(
        self,
        archive: Archive,
        workloads: Sequence[Workload],
        hints: Mapping[str, Sequence[Config]] | None = None,
        seed: int | None = None,
    ) -> None:
        """`hints` are configs that did well elsewhere, by workload: on another card, or before an edit."""
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        self._archive, self._workloads, self._hints = archive, workloads, hints or {}
        self._random = random.Random(seed)
        self._searches: dict[str, list[_Search]] = {}
        self._asked: dict[int, Candidate] = {}
        self._pending: set[tuple[VariantKey, str]] = set()

    def ask(self) -> Candidate | None:
        searches = [search for kernel in self._archive.kernels.values() for search in self._searches_of(kernel)]
        for search in searches:
            if self._is_new(search, search.space.default):
                return self._candidate(search, search.space.default, essential=True)
        searches = [search for search in searches if not search.exhausted and not self._is_hopeless(search.kernel)]
        while searches:
            (search,) = self._random.choices(searches, self._weights(searches))
            config = next((config for config in search.suggestions() if self._is_new(search, config)), None)
            if config is not None:
                return self._candidate(search, config, essential=False)
            search.exhausted = True
            searches.remove(search)
        return None

    def tell(self, candidate: int, records: Sequence[Record]) -> None:
        asked = self._asked.pop(candidate)
        assert asked.config is not None
        trials = {record.workload: record for record in records if isinstance(record, Trial)}
        for search in self._searches[asked.kernel.id]:
            if search.workload in asked.workloads:
                self._pending.discard((Variant(asked.kernel.id, asked.config).key, search.workload.key))
                if trial := trials.get(search.workload.key):
                    search.learn(trial)
                else:
                    search.retry(asked.config)

    def _searches_of(self, kernel: Kernel) -> list["_Search"]:
        archive = self._archive
        admission = archive.admission(kernel.id)
        if not admission or archive.fatal_fault(kernel.id):
            return []
        if admission.verdict.status != "passed" and admission.verdict.stage != "compile":
            return []
        if kernel.id not in self._searches:
            space = Space(archive.interfaces[kernel.id])
            self._searches[kernel.id] = [self._resume(kernel, space, workload) for workload in self._workloads]
        return self._searches[kernel.id]

    def _resume(self, kernel: Kernel, space: Space, workload: Workload) -> "_Search":
        search = _Search(kernel, space, workload, self._hints.get(workload.key, ()), self._random)
        for trial in self._archive.trials[workload.key].values():
            if trial.variant.kernel == kernel.id:
                search.learn(trial)
        return search

    def _is_new(self, search: "_Search", config: Config) -> bool:
        variant, workload = Variant(search.kernel.id, config), search.workload.key
        is_known = variant.key in self._archive.trials[workload] or (variant.key, workload) in self._pending
        return not is_known and self._archive.is_sound(variant)

    def _is_hopeless(self, kernel: Kernel) -> bool:
        searches = self._searches[kernel.id]
        return not any(search.passed for search in searches) and max(s.failed for s in searches) >= GIVE_UP_AFTER

    def _weights(self, searches: Sequence["_Search"]) -> list[float]:
        """Heavy workloads get more turns, and so do the kernels that are close to winning them."""
        fastest: dict[str, float] = {}
        for search in itertools.chain.from_iterable(self._searches.values()):
            fastest[search.workload.key] = min(fastest.get(search.workload.key, math.inf), search.best_us)

        def promise(search: _Search) -> float:
            if len(search.ranked) < RANDOM_STARTS:
                return 1.0 if search.passed or search.learned < 4 * RANDOM_STARTS else 0.05
            return max((fastest[search.workload.key] / search.best_us) ** 8, 0.05)

        return [search.workload.weight * promise(search) for search in searches]

    def _candidate(self, search: "_Search", config: Config, essential: bool) -> Candidate:
        others = [
            each for each in self._searches[search.kernel.id] if each is not search and self._is_new(each, config)
        ]
        chosen = self._random.sample(others, min(len(others), WORKLOADS_PER_CANDIDATE - 1))
        workloads = tuple(each.workload for each in [search, *chosen])
        candidate = Candidate(search.kernel, config, workloads, essential)
        self._asked[candidate.id] = candidate
        self._pending |= {(Variant(search.kernel.id, config).key, workload.key) for workload in workloads}
        return candidate


class _Search:
    """One kernel at one workload."""

    def __init__(
        self, kernel: Kernel, space: Space, workload: Workload, hints: Sequence[Config], rng: random.Random
    ) -> None:
        self.kernel, self.space, self.workload = kernel, space, workload
        self.exhausted = False
        self.learned = self.passed = self.failed = 0
        self.ranked: list[tuple[float, Config]] = []
        self._random = rng
        self._first = [space.config(space.positions(hint)) for hint in hints if hint.keys() & space.choices.keys()]
        self._scatter = space.shuffled(rng)
        self._unmodelled: list[tuple[float, Config]] = []
        self._study: optuna.Study | None = None
        self._modelled = 0

    @property
    def best_us(self) -> float:
        return self.ranked[0][0] if self.ranked else math.inf

    def learn(self, trial: Trial) -> None:
        status, config = trial.verdict.status, trial.variant.config
        self.learned += 1
        self.passed += status == "passed"
        self.failed += status == "rejected"
        if trial.timing:
            self.ranked.append((trial.timing.us, config))
            self.ranked.sort(key=lambda entry: entry[0])
        if trial.timing or status != "passed":
            self._unmodelled.append((trial.timing.us if trial.timing else _FAILED, config))

    def retry(self, config: Config) -> None:
        self._first.append(config)
        self.exhausted = False

    def suggestions(self) -> Iterator[Config]:
        """Hints, then random configs until there are timings to go on, then TPE and the leaders' neighbours."""
        while self._first:
            yield self._first.pop(0)
        if len(self.ranked) >= RANDOM_STARTS:
            if self._random.random() < 0.5:
                yield self._from_model()
            for _, leader in self.ranked[:8]:
                neighbours = list(self.space.neighbours(leader))
                yield from self._random.sample(neighbours, len(neighbours))
            yield self._from_model()
        for config in self._scatter:  # noqa: UP028 (`yield from` would close it along with this generator)
            yield config

    def _from_model(self) -> Config:
        space = self.space
        distributions: dict[str, BaseDistribution] = {
            name: IntDistribution(0, len(values) - 1)
            if space.is_ordered(name)
            else CategoricalDistribution(range(len(values)))
            for name, values in space.choices.items()
        }
        if self._study is None:
            sampler = optuna.samplers.TPESampler(n_startup_trials=0, seed=self._random.getrandbits(32))
            self._study = optuna.create_study(sampler=sampler)
        for us, config in sorted(self._unmodelled, key=lambda entry: entry[0]):
            if self._modelled < MODEL_MEMORY or us <= self.best_us * 1.02:
                trial = optuna.trial.create_trial(params=space.positions(config), distributions=distributions, value=us)
                self._study.add_trial(trial)
                self._modelled += 1
        self._unmodelled = []
        asked = self._study.ask(distributions)
        self._study.tell(asked, state=optuna.trial.TrialState.FAIL)  # its result arrives through `learn`, if it is new
        return space.config(asked.params)
