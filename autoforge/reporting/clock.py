"""The wall time that had been spent on a task, without the pauses between its runs."""

import bisect
from collections.abc import Iterable


class Clock:
    def __init__(self, spans: Iterable[tuple[float, float]]) -> None:
        """Each span is a run's beginning and end. Runs that overlap count once."""
        self._beginnings: list[float] = []
        self._idle: list[float] = []  # before each beginning
        reached = idle = 0.0
        for began, ended in sorted(spans):
            idle += max(began - reached, 0.0)
            reached = max(reached, ended)
            self._beginnings.append(began)
            self._idle.append(idle)
        self.total = reached - idle

    def at(self, moment: float) -> float:
        run = bisect.bisect(self._beginnings, moment)
        return min(moment - self._idle[run - 1], self.total) if run else 0.0
