"""A card that is only pretended: it does one job at a time, and each takes the same time. No kernel runs."""

import math
import os
import queue
import threading
import time
from dataclasses import replace

from autoforge.fleet.station import Report
from autoforge.harness.targets import TARGETS
from autoforge.jobs import Answer, ClimbJob, HarnessOptions, Job, RaceJob, Ready, TrialJob
from autoforge.records import (
    Climb,
    Config,
    Entrant,
    Environment,
    Interface,
    Race,
    Record,
    Timing,
    Trial,
    Variant,
    Verdict,
)
from autoforge.sources import digest
from autoforge.task.model import Task

INTERFACE = Interface({name: list(range(16)) for name in "ABCDEF"}, dict.fromkeys("ABCDEF", 0))


class StandIn:
    """STAND_IN_SECONDS and STAND_IN_TARGET, in its process's environment, give its latency and its model."""

    def __init__(self, task: Task, options: HarnessOptions, report: Report) -> None:
        self._task, self._report = task, report
        self._seconds = float(os.environ.get("STAND_IN_SECONDS", "0.1"))
        self._jobs: queue.SimpleQueue[tuple[int, Job] | None] = queue.SimpleQueue()
        self._cancelled: set[int] = set()
        gpu = TARGETS[os.environ.get("STAND_IN_TARGET", "sm90")]
        report(Ready(Environment(replace(gpu, name=f"stand-in {gpu.target}"), True, "none", "none"), cores=4))
        threading.Thread(target=self._work, daemon=True).start()

    def submit(self, number: int, job: Job) -> None:
        self._jobs.put((number, job))

    def cancel(self, number: int) -> None:
        self._cancelled.add(number)

    def close(self) -> None:
        self._jobs.put(None)

    def _work(self) -> None:
        for number, job in iter(self._jobs.get, None):
            if number not in self._cancelled:
                time.sleep(self._seconds)
                for record in self._records(job):
                    self._report(Answer(number, record))
            self._report(Answer(number, None))

    def _records(self, job: Job) -> list[Record]:
        if isinstance(job, RaceJob):
            entrants = tuple(Entrant(Variant(kernel.id, config), _timing(config)) for kernel, config in job.entrants)
            return [Race(job.workload.key, entrants, (), self._task.rivals_key)]
        assert isinstance(job, ClimbJob | TrialJob)
        variant, trusted = Variant(job.kernel.id, INTERFACE.default | job.config), job.kernel.trusted
        if isinstance(job, ClimbJob):
            return [Climb(variant, Verdict(), job.region, trusted, INTERFACE)]
        return [Trial(variant, Verdict(), each.key, trusted, timing=_timing(job.config)) for each in job.workloads]


def _timing(config: Config) -> Timing:
    """Rough enough that a search goes on finding gains."""
    us = math.exp(sum(abs(value - 11) for value in config.values()) / 20 + int(digest(config), 16) % 1000 / 2000)
    return Timing(us, us * 0.995, us * 1.005, 9)
