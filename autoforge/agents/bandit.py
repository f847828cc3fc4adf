"""Chooses among arms by gain for cost, with an upper confidence bound."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

EXPLORATION = 0.5
MEMORY = 0.85  # the weight of a pull beside that arm's next, since gains dry up


class Pull(NamedTuple):
    arm: str
    reward: float | None  # None while it is under way
    cost: float = 1.0


def choose(arms: Sequence[str], pulls: Iterable[Pull]) -> str:
    """`pulls` come oldest first. Untried arms go first, and pulls under way count as tries. Ties go to the first."""
    counts, gains, costs = defaultdict[str, int](int), defaultdict[str, float](float), defaultdict[str, float](float)
    for arm, reward, cost in pulls:
        counts[arm] += 1
        if reward is not None:
            gains[arm], costs[arm] = MEMORY * gains[arm] + reward, MEMORY * costs[arm] + max(cost, 1e-9)
    rates = {arm: gains[arm] / costs[arm] if costs[arm] else 0.0 for arm in arms}
    best, total = max(rates.values()) or 1.0, sum(counts[arm] for arm in arms)

    def bound(arm: str) -> float:
        return (
            rates[arm] / best + EXPLORATION * math.sqrt(2 * math.log(total) / counts[arm]) if counts[arm] else math.inf
        )

    return max(arms, key=bound)
