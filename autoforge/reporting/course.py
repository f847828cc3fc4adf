"""The data of the charts on how the search went at each workload: its progress, its cells and its parameters."""

import bisect
import itertools
import math
from collections import Counter, defaultdict
from typing import Any

from autoforge.errors import counted
from autoforge.records import Trial
from autoforge.reporting.effects import effects_of
from autoforge.reporting.subject import Subject
from autoforge.reporting.words import chart_label, micros, pairs, times, workload_name
from autoforge.results import Result
from autoforge.search.behaviour import behaviour_of
from autoforge.task.model import Workload

MAX_DOTS, MAX_STEPS, MAX_EFFECTS = 300, 60, 12
_ORDER = (
    "plain",
    "async",
    "tma",
    "none",
    "mma",
    "wgmma",
    "tcgen05",
    "tiled",
    "persistent",
    "several",
    "low",
    "medium",
    "high",
)

Timed = list[tuple[float, float, Trial]]  # seconds into the search, microseconds, and the trial


class Course:
    def __init__(self, subject: Subject) -> None:
        self._subject, self._archive = subject, subject.standings.archive
        self._timed: dict[str, Timed] = defaultdict(list)
        for seconds, trial in subject.trials:
            # A config that was found wrong later was never the best, however fast it ran.
            if trial.us and trial.verdict.status == "passed" and self._archive.is_sound(trial.variant):
                self._timed[trial.workload].append((seconds, trial.us, trial))
        replies = [reply for _, reply in subject.replies]
        self._is_priced = all(reply.usd is not None or not reply.usage.input for reply in replies)
        costs = (reply.usd or 0 if self._is_priced else reply.usage.input + reply.usage.output for reply in replies)
        self._spent = list(itertools.accumulate(costs, initial=0.0))
        self._spent_at = [seconds for seconds, _ in subject.replies]

    def at(self, workload: Workload, result: Result) -> dict[str, Any]:
        """A chart with nothing to show is None."""
        timed = self._timed[workload.key]
        steps = self._steps(timed)
        baseline = result.baseline and {"label": chart_label(result.baseline), "us": result.baseline_us}
        return {
            "name": workload_name(result),
            "progress": self._progress(timed, steps) | {"baseline": baseline} if timed else None,
            "cost": self._cost(steps) | {"baseline": baseline} if timed and self._spent[-1] else None,
            "cells": self._cells(workload),
            "effects": self._effects(timed, result),
        }

    def _steps(self, timed: Timed) -> list[dict[str, Any]]:
        """Each trial that was the fastest so far."""
        steps: Timed = []
        for each in timed:
            if not steps or each[1] < steps[-1][1]:
                steps.append(each)
        kept = [*steps[: -1 : -(-len(steps) // MAX_STEPS) or 1], *steps[-1:]]
        return [{"x": seconds, "us": us, "hover": self._describe(trial)} for seconds, us, trial in kept]

    def _progress(self, timed: Timed, steps: list[dict[str, Any]]) -> dict[str, Any]:
        unit, length = ("minutes", 60) if self._subject.seconds > 600 else ("seconds", 1)
        return {
            "axis": f"wall time, {unit}",
            "steps": [step | {"x": step["x"] / length} for step in steps],
            "end": self._subject.seconds / length,
            "dots": [[round(at / length, 3), round(us, 3)] for at, us, _ in timed[:: -(-len(timed) // MAX_DOTS)]],
        }

    def _cost(self, steps: list[dict[str, Any]]) -> dict[str, Any]:
        return {
            "axis": "model cost, US dollars" if self._is_priced else "tokens, since a price is unknown",
            "steps": [step | {"x": self._spent[bisect.bisect(self._spent_at, step["x"])]} for step in steps],
            "end": self._spent[-1],
            "dots": [],
        }

    def _cells(self, workload: Workload) -> dict[str, Any] | None:
        holders = self._archive.cells(workload)
        if not holders:
            return None
        untimed = (trial for trial in self._archive.trials[workload.key].values() if trial.timing is None)
        passed = (trial for trial in untimed if trial.verdict.status == "passed")
        counts = Counter(behaviour_of(trial.launches) for trial in passed)
        fastest = min((trial.us for trial in holders.values() if trial.us), default=None)
        rows = sorted({(cell.loads, cell.matrix) for cell in holders}, key=_rank)
        columns = sorted({(cell.schedule, cell.occupancy) for cell in holders}, key=_rank)
        cells = [
            {
                "row": rows.index((cell.loads, cell.matrix)),
                "column": columns.index((cell.schedule, cell.occupancy)),
                "merit": fastest / trial.us if fastest and trial.us else None,
                "text": micros(trial.us).split()[0] if trial.us else f"{counts[cell]:,}",
                "hover": self._describe(trial),
                "kernel": trial.variant.kernel,
            }
            for cell, trial in holders.items()
        ]
        return {
            "rows": [chart_label(*row) for row in rows],
            "columns": [chart_label(*c) for c in columns],
            "cells": cells,
        }

    def _effects(self, timed: Timed, result: Result) -> dict[str, Any] | None:
        """Of the winner's kernel, or else of the one that was tried most."""
        tried = Counter(trial.variant.kernel for _, _, trial in timed)
        for kernel in filter(None, [result.kernel, max(tried, key=tried.__getitem__, default=None)]):
            configs = [(trial.variant.config, us) for _, us, trial in timed if trial.variant.kernel == kernel]
            if effects := effects_of(configs):
                bars = [
                    {
                        "label": chart_label(effect.parameter.rpartition(".")[2], limit=20),
                        "ratio": effect.ratio,
                        "text": chart_label(f"{times(effect.ratio)}, best {effect.best}", limit=24),
                        "hover": chart_label(effect.parameter, f"best: {effect.best}", f"worst: {effect.worst}"),
                    }
                    for effect in effects[:MAX_EFFECTS]
                ]
                caption = f"{self._archive.kernels[kernel].name}, {counted(len(configs), 'trial')}"
                return {"caption": chart_label(caption), "bars": bars}
        return None

    def _describe(self, trial: Trial) -> str:
        name = self._archive.kernels[trial.variant.kernel].name
        return chart_label(f"{name}: {micros(trial.us)}" if trial.us else name, pairs(trial.variant.config))


def _rank(values: tuple[str, ...]) -> list[float]:
    return [_ORDER.index(value) if value in _ORDER else math.inf for value in values]
