"""The wall time that had been spent on a task, without the pauses between its runs."""

import bisect
from collections.abc import Iterable


class Clock:
    def __init__(self, spans: Iterable[tuple[float, float]]) -> None:
        """Each span is a run's beginning and end. Runs that overlap count once."""
        self._spans: list[tuple[float, float, float]] = []  # each with the time that was spent before it
        self.total = reached = 0.0
        for began, ended in sorted(spans):
            if ended > (began := max(began, reached)):
                self._spans.append((began, ended, self.total))
                self.total, reached = self.total + ended - began, ended

    def at(self, moment: float) -> float:
        if not (passed := bisect.bisect(self._spans, (moment,))):
            return 0.0
        began, ended, before = self._spans[passed - 1]
        return before + min(moment, ended) - began
