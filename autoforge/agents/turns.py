"""The tuner as an arm of the bandit. While it has a turn, it holds a lane, and so one model call fewer is made."""

import math
from collections.abc import Sequence

from autoforge.agents.appraisal import reward_for
from autoforge.agents.bandit import Pull
from autoforge.records import Record, Trial
from autoforge.task.model import Workload

TUNE = "tune"
CONFIGS_PER_TURN = 16
COST = 0.25  # of a turn, where an average call costs 1


class TuningTurns:
    def __init__(self, workloads: Sequence[Workload], earlier: Sequence[Record]) -> None:
        total = sum(workload.weight for workload in workloads)
        self._weights = {workload.key: workload.weight / total for workload in workloads}
        self._fastest: dict[str, float] = {}
        self._left, self._advance = 0, 0.0
        self.pulls: list[Pull] = []
        self._advance_by(earlier)

    @property
    def is_under_way(self) -> bool:
        return self._left > 0

    def begin(self) -> None:
        self._left, self._advance = CONFIGS_PER_TURN, 0.0

    def hear(self, records: Sequence[Record], is_own: bool) -> None:
        """Of one config. The gains of a new kernel's short tuning are the model's, and not the tuner's own."""
        advance = self._advance_by(records)
        if is_own and self.is_under_way and records:
            self._advance += advance
            if self._left == 1:
                self.end()
            else:
                self._left -= 1

    def end(self) -> None:
        if self.is_under_way:
            self.pulls.append(Pull(TUNE, reward_for(self._advance), COST))
            self._left = 0

    def _advance_by(self, records: Sequence[Record]) -> float:
        advance = 0.0
        for trial in records:
            if isinstance(trial, Trial) and trial.timing and trial.workload in self._weights:
                fastest = self._fastest.setdefault(trial.workload, trial.timing.us)
                if trial.timing.high < fastest:
                    advance += self._weights[trial.workload] * math.log(fastest / trial.timing.us)
                    self._fastest[trial.workload] = trial.timing.us
        return advance
