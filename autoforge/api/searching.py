"""The search that `optimize` and `tune` share."""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import replace

from autoforge.api.history import counting, hints, read_seeds, why_none_count
from autoforge.api.session import OnProgress, Options, Session, open_session
from autoforge.api.staffing import kernels_to_build_on
from autoforge.api.summaries import boundaries_of, failures_of
from autoforge.budget import Budget, parse_duration
from autoforge.errors import UsageError
from autoforge.jobs import Ready
from autoforge.kernel import Kernel
from autoforge.loop import Loop
from autoforge.records import Verdict
from autoforge.results import Outcome
from autoforge.search.archive import Archive
from autoforge.search.proposer import Newcomers, Proposer
from autoforge.search.safety import left_alone
from autoforge.search.single import SingleStandings
from autoforge.search.standings import Standings
from autoforge.store.reader import History
from autoforge.task.model import Task


class Search:
    """A session with a tuner, ready for the loop."""

    def __init__(self, session: Session, history: History) -> None:
        from autoforge.search.tuner import Tuner  # Optuna is slow to import

        self.session, self.archive = session, session.standings.archive
        task, environment = session.task, session.ready.environment
        single = isinstance(session.standings, SingleStandings)
        self.hints = hints(history, task, environment)
        self.tuner = Tuner(self.archive, session.workloads, self.hints, single=single, cores=session.ready.cores)
        self._missed = environment.timed and why_none_count(history, task, environment, self.archive.kernels.values())
        session.summarize = lambda: _summarize(session)

    def run(self, proposer: Proposer | None = None, awaiting: Callable[[], bool] = lambda: False) -> Outcome:
        """`proposer` takes the tuner's place. While `awaiting` is true, it may yet have more to suggest."""
        session, timed = self.session, self.session.ready.environment.timed
        loop = Loop(
            session.harness,
            session.standings,
            [Newcomers(self.archive), proposer or self.tuner] if session.workloads else [],
            session.workloads,
            session.budget,
            timed,
            width=session.ready.cores + (4 if timed else 1),
            keep=session.keep,
            tick=session.tick,
            awaiting=awaiting,
        )
        exhausted = loop.run()
        is_overrun = session.budget.elapsed > 1.1 * session.budget.seconds
        if session.options.profile:
            session.read_counters()
        outcome = replace(_summarize(session), exhausted=exhausted, boundaries=boundaries_of(session.standings))
        outcome.notes.extend([*([self._missed] if self._missed else []), *left_alone(self.archive)])
        if is_overrun:
            outcome.notes.append(
                "The budget was too short to check one kernel, so the run went on until that was done."
            )
        if not outcome.ok:  # the causes may be from earlier runs
            outcome = replace(outcome, failures=failures_of(self.archive.records()))
        return outcome


@contextlib.contextmanager
def open_search(
    command: str,
    task: Task,
    history: History,
    kernels: list[Kernel],
    options: Options,
    budget: Budget,
    on_progress: OnProgress | None,
    with_peers: bool = True,
    single: bool = False,
) -> Iterator[Search]:
    def standings_for(ready: Ready) -> Standings:
        records = counting(history, task, ready.environment, parse_duration(options.timeout))
        standings = (SingleStandings if single else Standings)(
            Archive(task, kernels, records), with_peers, beside_default=command == "tune"
        )
        winners = {winner.variant.kernel for workload in task.workloads if (winner := standings.winner(workload))}
        if command == "tune" and winners:
            standings.archive.kernels = {
                key: kernel for key, kernel in standings.archive.kernels.items() if key in winners
            }
        return standings

    with open_session(command, task, options, budget, on_progress, standings_for) as session:
        yield Search(session, history)


def starting_kernels(task: Task, history: History, seeds: bool) -> list[Kernel]:
    if not (kernels := kernels_to_build_on(task, history, seeds)):
        remedy = "Leave out --no-seeds" if read_seeds(task) else f"List a kernel file under `seeds` in {task.path}"
        raise UsageError(
            f"{task.name} has no kernel to start from. {remedy}, give one to `autoforge tune TASK KERNEL`, "
            "or have a model write one with `autoforge optimize TASK --llm BACKEND/MODEL`."
        )
    return kernels


def _summarize(session: Session) -> Outcome:
    results, archive = session.results(), session.standings.archive
    if any(result.kernel for result in results):
        return session.outcome(Verdict(), results)
    named = [(kernel.name, archive.verdict(key)) for key, kernel in archive.kernels.items()]
    if not named:
        return session.outcome(Verdict("rejected", None, "no kernel has been written yet"), results)
    name, verdict = min(named, key=lambda pair: (pair[1].status != "unchecked", pair[1].status != "rejected"))
    if verdict.status == "passed" or not session.workloads:
        return session.outcome(Verdict("rejected", None, f"no workload has a winner: {results[0].reason}"), results)
    return session.outcome(
        replace(verdict, reason=f"{name}: {verdict.reason}" if len(named) > 1 else verdict.reason), results
    )


def combine(outcomes: list[Outcome], budget: Budget) -> Outcome:
    """The first that failed speaks for them all."""
    return replace(
        next((outcome for outcome in outcomes if not outcome.ok), outcomes[0]),
        results=[result for outcome in outcomes for result in outcome.results],
        candidates={status: sum(each.candidates[status] for each in outcomes) for status in outcomes[0].candidates},
        boundaries=[boundary for outcome in outcomes for boundary in outcome.boundaries],
        failures=[failure for outcome in outcomes for failure in outcome.failures],
        notes=list(dict.fromkeys(note for outcome in outcomes for note in outcome.notes)),
        seconds=round(budget.elapsed, 1),
        exhausted=all(outcome.exhausted for outcome in outcomes),
    )
