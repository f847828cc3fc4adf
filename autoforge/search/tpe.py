"""Optuna's suggestions. It repeats itself and knows no constraints, so what has been tried is tracked outside it."""

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, IntDistribution

from autoforge.search.space import Point, Space

MEMORY = 200  # TPE's cost grows with its history, so past this it hears only of new bests


class Tpe:
    def __init__(self, space: Space, seed: int) -> None:
        self._space, self._seed = space, seed
        self._distributions: dict[str, BaseDistribution] = {}
        self._study: optuna.Study | None = None
        self._unheard: list[tuple[Point, float]] = []
        self._heard, self._fastest = 0, 0.0

    def learn(self, point: Point, speed: float) -> None:
        self._unheard.append((point, speed))

    def suggest(self) -> Point:
        self._study = self._study or self._begin()
        for point, speed in sorted(self._unheard, key=lambda entry: -entry[1]):
            if self._heard < MEMORY or speed > self._fastest:
                params = dict(zip(self._distributions, point, strict=True))
                self._study.add_trial(
                    optuna.create_trial(params=params, distributions=self._distributions, value=speed)
                )
                self._heard, self._fastest = self._heard + 1, max(self._fastest, speed)
        self._unheard = []
        asked = self._study.ask(self._distributions)
        self._study.tell(asked, state=optuna.trial.TrialState.FAIL)  # its result arrives through `learn`, if it is new
        return tuple(asked.params[name] for name in self._distributions)

    def _begin(self) -> optuna.Study:
        """Late, since most of a large store's kernels are never searched again."""
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        self._distributions = {
            name: IntDistribution(0, count - 1) if is_ordered else CategoricalDistribution(range(count))
            for name, count, is_ordered in zip(
                self._space.choices, self._space.counts, self._space.ordered, strict=True
            )
        }
        sampler = optuna.samplers.TPESampler(n_startup_trials=0, seed=self._seed)
        return optuna.create_study(sampler=sampler, direction="maximize")
