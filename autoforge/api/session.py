"""One command's work on one task: the harness, the store and the archive, opened and closed together."""

import contextlib
import os
import signal
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING

from autoforge.api.summaries import failures_of, notes_of, results_of, tally
from autoforge.budget import Budget, parse_duration
from autoforge.errors import UsageError
from autoforge.harness.caches import cache_folder, cache_limit
from autoforge.harness.client import Harness
from autoforge.harness.targets import target_named
from autoforge.jobs import CountersJob, Evaluator, HarnessOptions, Job, Ready
from autoforge.records import Config, Race, Record, Verdict, is_worth_another_try, judged
from autoforge.results import Interrupted, ModelUse, Outcome, Progress, Result, Status
from autoforge.search.standings import Standings
from autoforge.sources import PathLike
from autoforge.store.location import Database, Location, locate
from autoforge.store.opening import require_write_access
from autoforge.task.model import Task, Workload

if TYPE_CHECKING:
    from autoforge.store.writer import Writer

OnProgress = Callable[[Progress], None]
PROGRESS_SECONDS = 0.5


@dataclass(frozen=True, kw_only=True)
class Options:
    """Settings that every command that runs kernels shares."""

    store: PathLike | None = field(default=None, repr=False)  # or AUTOFORGE_STORE, or .autoforge/store.db
    target: str | None = None  # what to compile for with no GPU
    timeout: str | float = 20.0  # after which a kernel has hung
    warm_l2: bool = False
    require_sandbox: bool = False
    profile: bool = False  # read the winners' hardware counters, after the budget
    devices: str | Sequence[int] | None = None  # for a search: "all", "0,1" or [0, 1]
    cluster: str | None = None  # for a search: the address of a Dask scheduler


def harness_options(options: Options) -> HarnessOptions:
    cache, _ = cache_folder(), cache_limit()
    require_writable(cache / "kernels", "the cache", "Set AUTOFORGE_CACHE to another folder.")
    timeout = parse_duration(options.timeout, "time-out")
    if options.target:
        target_named(options.target)
    if log := Path(os.environ["AUTOFORGE_LOG"]) if os.environ.get("AUTOFORGE_LOG") else None:
        require_writable(log, "the log", "Set AUTOFORGE_LOG to another file.")
        log.parent.mkdir(parents=True, exist_ok=True)
    return HarnessOptions(cache, options.target, timeout, options.warm_l2, options.require_sandbox, log)


def require_writable(path: Location, what: str, remedy: str) -> None:
    """Find out before any GPU time is spent, and without creating anything."""
    if isinstance(path, Database):
        require_write_access(path)
        return
    nearest = next(place for place in (path.absolute(), *path.absolute().parents) if place.exists())
    if not os.access(nearest, os.W_OK) or (nearest != path.absolute() and not nearest.is_dir()):
        raise UsageError(f"{what} {path} can't be written, because of {nearest}. {remedy}")


class Stop(Exception):
    """Raised at the next safe moment after Ctrl-C."""


@contextlib.contextmanager
def deferred_interrupt() -> Iterator[threading.Event]:
    """The first Ctrl-C only sets an event, so that it never lands in the middle of a commit."""
    asked = threading.Event()
    if threading.current_thread() is not threading.main_thread():
        yield asked
        return

    def handle(*_: object) -> None:
        if asked.is_set():
            raise KeyboardInterrupt
        asked.set()

    previous = {number: signal.signal(number, handle) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield asked
    finally:
        for number, handler in previous.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)


class Session:
    ready: Ready
    standings: Standings
    writer: "Writer"

    def __init__(
        self,
        task: Task,
        harness: Evaluator,
        options: Options,
        budget: Budget,
        stop: threading.Event,
        show: OnProgress | None,
    ) -> None:
        self.task, self.harness, self.options, self.budget = task, harness, options, budget
        self.records: list[Record] = []
        self._finished: set[int] = set()
        self.summarize: Callable[[], Outcome] | None = None
        self.models: Callable[[], list[ModelUse]] = list
        self._stop, self._show, self._shown_at = stop, show, 0.0

    @property
    def workloads(self) -> list[Workload]:
        return [workload for workload in self.task.workloads if workload.key not in self.ready.too_large]

    def wait_until_ready(self) -> Ready:
        while (ready := self.harness.ready(0.1)) is None:
            self.tick("starting")
        self.ready = ready
        return ready

    def keep(self, record: Record) -> None:
        archive = self.standings.archive
        if isinstance(record, Race) and not record.entrants and self._has_peers(record):
            return  # a first look that only got known peers ready
        if not is_worth_another_try(record):
            self.writer.add(record, [archive.kernels[variant.kernel] for variant, _ in judged(record)])
        archive.add(record)
        self.records.append(record)

    def perform(self, jobs: Sequence[Job], phase: str) -> None:
        self.wait_for({self.harness.submit(job) for job in jobs}, phase)

    def wait_for(self, waiting: set[int], phase: str) -> None:
        while not waiting <= self._finished:
            if (answer := self.harness.receive(0.1)) is None:
                self.tick(phase)
            elif answer.record:
                self.keep(answer.record)
            else:
                self._finished.add(answer.job)

    def read_counters(self) -> None:
        """For each timed winner that has none yet, in one run of the profiler for each kernel."""
        archive, entries = self.standings.archive, defaultdict[str, list[tuple[Config, Workload]]](list)
        for workload in self.workloads:
            if (winner := self.standings.winner(workload)) and winner.timing:
                known = archive.counters.get((winner.variant.key, workload.key))
                if not (known and known.launches):
                    entries[winner.variant.kernel].append((winner.variant.config, workload))
        self.perform([CountersJob(archive.kernels[key], tuple(own)) for key, own in entries.items()], "profiling")

    def tick(self, phase: str) -> None:
        if self._stop.is_set():
            raise Stop
        if self._show and time.monotonic() >= self._shown_at:
            began, left = time.monotonic(), self.budget.left
            outcome = self.summarize() if self.summarize else None
            self._show(Progress(self.task.name, phase, max(left, 0.0) if left < float("inf") else None, outcome))
            self._shown_at = began + max(PROGRESS_SECONDS, 20 * (time.monotonic() - began))

    def interrupted(self) -> Interrupted:
        return Interrupted(replace(self.summarize(), interrupted=True) if self.summarize else None)

    def outcome(self, verdict: Verdict, results: list[Result]) -> Outcome:
        environment, archive = self.ready.environment, self.standings.archive
        admitted = [climb for kernel in archive.kernels if (climb := archive.admission(kernel))]
        climbs = admitted or [climb for each in archive.climbs.values() for climb in each]
        best = max(climbs, key=lambda climb: len(climb.stages), default=None)
        skipped = [f"{w}: {self.ready.too_large[w.key]}." for w in self.task.workloads if w.key in self.ready.too_large]
        status: Status = "unchecked" if verdict.status == "skipped" else verdict.status
        return Outcome(
            ok=status == "passed",
            status=status,
            stage=verdict.stage,
            reason=verdict.reason,
            device=environment.device,
            target=environment.gpu.target,
            timed=environment.timed,
            results=results,
            candidates=tally(self.records),
            failures=failures_of(self.records),
            stages=list(best.stages) if best else [],
            left_for_gpu=list(best.left_for_gpu) if best else [],
            notes=[*self.ready.notes, *skipped, *notes_of(climbs)],
            seed=best.seed if best else None,
            tolerance_used=best.tolerance_used if best else None,
            seconds=round(self.budget.elapsed, 1),
            models=self.models(),
        )

    def results(self) -> list[Result]:
        return results_of(self.standings, self.ready.environment.device, self.ready.too_large)

    def _has_peers(self, race: Race) -> bool:
        return any(known.rivals_key == race.rivals_key for known in self.standings.archive.races[race.workload])


@contextlib.contextmanager
def open_session(
    command: str,
    task: Task,
    options: Options,
    budget: Budget,
    show: OnProgress | None,
    standings_for: Callable[[Ready], Standings],
) -> Iterator[Session]:
    """With one harness, on this machine."""
    if options.cluster is not None or options.devices is not None:
        raise UsageError(f"`devices` and `cluster` are for optimize and tune, and not for {command}.")
    settings = checked(options)
    with (
        deferred_interrupt() as stop,
        Harness(task, settings) as harness,
        begun(Session(task, harness, options, budget, stop, show), command, standings_for) as session,
    ):
        yield session


def checked(options: Options) -> HarnessOptions:
    store = locate(options.store)
    require_writable(store, "the store", "Choose another --store.")
    return harness_options(options)


@contextlib.contextmanager
def begun(session: Session, command: str, standings_for: Callable[[Ready], Standings]) -> Iterator[Session]:
    store, timeout = locate(session.options.store), parse_duration(session.options.timeout)
    try:
        from autoforge.store.writer import Writer  # slow to import, and the judge is starting meanwhile

        ready = session.wait_until_ready()
        with contextlib.closing(Writer(store, command, session.task, ready.environment, timeout)) as writer:
            session.standings, session.writer = standings_for(ready), writer
            yield session
    except Stop:
        raise session.interrupted() from None
