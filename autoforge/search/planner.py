"""Chooses the next point of one space, and the goals to try it for: the most expected gain for the least time.

A goal is a workload, or several that must share a config. One compile serves them all, so they are searched as one.
"""

import math
import random
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from autoforge.search.space import Point, Space
from autoforge.search.surrogate import Floats, Surrogate, expected_gain
from autoforge.search.tpe import Tpe

GOALS_AT_ONCE = 8
STARTS = 6  # timings, before a model is worth asking
LEADERS, DRAWS = 3, 96  # whose neighbours are considered, and random points beside them
MEMORY = 160  # results in a model: the fastest, and the latest
OPTUNAS_TURN = 6  # every so often its suggestion is taken unseen, in case our model is the wrong one for the space
TRIAL_SECONDS = 0.04  # beyond the replays themselves
WORTH_TIMING = 0.02  # a goal's share of the largest expected gain
CHEAP = 0.5  # as a share of a compile, for which a config is timed at every goal, since models miss narrow optima
REAL_GAIN = 1.01
PATIENCE = 32
RULED_OUT_COSTS = 1 / 16  # of a config's turn: `valid` answers with no compile, but a space may be nearly all such


@dataclass
class Goal:
    number: int
    weight: float
    tpe: Tpe
    model: Surrogate
    times: list[tuple[Point, float]] = field(default_factory=list)
    tried: set[Point] = field(default_factory=set)
    pending: set[Point] = field(default_factory=set)
    best_us: float = math.inf
    is_served: bool = True

    def is_open(self, point: Point) -> bool:
        return self.is_served and point not in self.tried and point not in self.pending

    def leaders(self) -> list[Point]:
        return [point for point, _ in sorted(self.times, key=lambda entry: entry[1])[:LEADERS]]


class Planner:
    def __init__(self, space: Space, weights: Sequence[float], rng: random.Random, cores: int) -> None:
        self._space, self._random, self._cores = space, rng, cores
        self.goals = [
            Goal(n, weight, Tpe(space, rng.getrandbits(32)), Surrogate(space, rng)) for n, weight in enumerate(weights)
        ]
        self._works: dict[Point, float] = {}  # 1 if it ran anywhere, and 0 if it failed or spilled everywhere
        self._compile_seconds: dict[Point, float] = {}
        self._working, self._compiling = Surrogate(space, rng), Surrogate(space, rng)
        self._scatter = space.shuffled(rng)
        self._choices, self._spent, self._gained_at = 0, 0.0, 0.0
        self._charged: set[Point] = set()

    def learn(self, number: int, point: Point, us: float | None, works: bool, compile_seconds: float) -> None:
        goal = self.goals[number]
        self._works[point] = max(self._works.get(point, 0.0), works)
        self._compile_seconds[point] = max(self._compile_seconds.get(point, 0.0), compile_seconds)
        if us is not None:
            if us * REAL_GAIN < goal.best_us:
                self._gained_at = self._spent
            goal.times.append((point, us))
            goal.best_us = min(goal.best_us, us)
        if us is not None or not works:
            goal.tpe.learn(point, 1 / us if us else 0.0)

    def refund(self, point: Point) -> None:
        """A choice that `valid` ruled out is no sign that the gains have dried up."""
        if point in self._charged:
            self._charged.remove(point)
            self._spent -= 1 - RULED_OUT_COSTS

    def has_converged(self) -> bool:
        """Whether nothing was gained for as long as it took to get here, and each best has met its neighbours."""
        timed = [goal for goal in self.goals if goal.times]
        if not timed or self._spent - self._gained_at < max(PATIENCE, self._gained_at):
            return False
        return not any(goal.is_open(point) for goal in timed for point in self._space.neighbours(goal.leaders()[0]))

    def choose(self) -> tuple[Point, list[int]] | None:
        """None once every point has been tried for every goal."""
        served = [goal for goal in self.goals if goal.is_served]
        if not (goals := self._random.sample(served, min(len(served), GOALS_AT_ONCE))):
            return None
        modelled = [goal for goal in goals if len(goal.times) >= STARTS]
        choice = self._by_promise(goals, modelled) if modelled else self._start(goals)
        choice = choice or self._any_left()
        if choice and any(goal.times for goal in self.goals):
            self._choices, self._spent = self._choices + 1, self._spent + 1
            self._charged.add(choice[0])
        return choice and (choice[0], [goal.number for goal in choice[1]])

    def _start(self, goals: list[Goal]) -> tuple[Point, list[Goal]] | None:
        """Around the user's own config, which is the only evidence so far."""
        for _ in range(16):
            point = self._space.draw(self._random, near=self._space.point({}))
            if wanting := [goal for goal in goals if goal.is_open(point)]:
                return point, wanting
        return None

    def _any_left(self) -> tuple[Point, list[Goal]] | None:
        for attempt in range(2):  # a point may have been passed while it was pending, or only for some goals
            for point in self._scatter:
                if wanting := [goal for goal in self.goals if goal.is_open(point)]:
                    return point, wanting[:GOALS_AT_ONCE]
            self._scatter = self._scatter if attempt else self._space.shuffled(self._random)
        return None

    def _by_promise(self, goals: list[Goal], modelled: list[Goal]) -> tuple[Point, list[Goal]] | None:
        points = [point for point in self._pool(modelled) if any(goal.is_open(point) for goal in goals)]
        if not points:
            return None
        asked = np.array(points, float)
        gains = np.array([self._gains(goal, points, asked) for goal in modelled])
        each = np.array([TRIAL_SECONDS + 10e-6 * goal.best_us for goal in modelled])
        compiling = self._compile_costs(points, asked) / self._cores
        is_open = np.array([[goal.is_open(point) for point in points] for goal in modelled])
        is_wanted = (gains > WORTH_TIMING * gains.max(0)) | (is_open & (each.sum() < CHEAP * compiling))
        worth = gains.sum(0) * self._chances(asked) / (compiling + each @ is_wanted + 1e-9)
        best = int(worth.argmax())
        wanting = [goal for goal, wanted in zip(modelled, is_wanted[:, best], strict=True) if wanted]
        wanting += [goal for goal in goals if len(goal.times) < STARTS and goal.is_open(points[best])]
        return (points[best], wanting) if wanting else None

    def _pool(self, goals: list[Goal]) -> list[Point]:
        space, rng = self._space, self._random
        first = rng.choice(goals)
        if self._choices % OPTUNAS_TURN == 0 and first.is_open(suggested := first.tpe.suggest()):
            return [suggested]
        leaders = list(dict.fromkeys(point for goal in goals for point in goal.leaders()))
        near = [point for leader in leaders for point in space.neighbours(leader)]
        further = [rng.choice(list(space.neighbours(point))) for point in rng.sample(near, min(len(near), DRAWS))]
        drawn = [space.draw(rng, rng.choice([None, *leaders])) for _ in range(DRAWS)]
        return list(dict.fromkeys([*leaders, *near, *further, *drawn, *list(self._works)[-DRAWS:]]))

    def _gains(self, goal: Goal, points: list[Point], asked: Floats) -> Floats:
        """Speeds, and not times, so that the many slow configs don't drown the differences among the fast."""
        fastest = sorted(goal.times, key=lambda entry: entry[1])[: MEMORY // 2]
        known = [(point, goal.best_us / us) for point, us in dict.fromkeys([*fastest, *goal.times[-MEMORY // 2 :]])]
        mean, deviation = goal.model.predict(known, asked, sorted(goal.pending))
        return goal.weight * expected_gain(mean, deviation, 1.0) * [goal.is_open(point) for point in points]

    def _chances(self, asked: Floats) -> Floats | float:
        """Failures and spills have neighbours like themselves."""
        known = list(self._works.items())[-MEMORY:]
        return 1.0 if all(works for _, works in known) else self._working.predict(known, asked)[0].clip(0.02, 1) ** 2

    def _compile_costs(self, points: list[Point], asked: Floats) -> Floats:
        known = [(point, math.log(seconds)) for point, seconds in self._compile_seconds.items() if seconds][-MEMORY:]
        costs = np.exp(self._compiling.predict(known, asked)[0]) if known else np.ones(len(points))
        return costs * [point not in self._works for point in points]
