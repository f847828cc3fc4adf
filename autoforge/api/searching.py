"""`optimize` and `tune`."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from autoforge.api.history import counting, current_kernels, hints, read_seeds
from autoforge.api.session import OnProgress, Options, PathLike, Session, open_session
from autoforge.api.summaries import failures_of
from autoforge.budget import Budget, parse_duration
from autoforge.errors import UsageError
from autoforge.jobs import Ready
from autoforge.kernel import Kernel
from autoforge.loop import Loop
from autoforge.records import Verdict
from autoforge.results import Interrupted, Outcome
from autoforge.search.archive import Archive
from autoforge.search.proposer import Newcomers, Proposer
from autoforge.search.standings import Standings
from autoforge.store.reader import History, locate, read_history
from autoforge.task.load import load_task
from autoforge.task.model import Task


def optimize(
    tasks: PathLike | Sequence[PathLike],
    *,
    budget: str | float = "5m",
    seeds: bool = True,
    options: Options | None = None,
    on_progress: OnProgress | None = None,
) -> Outcome:
    """Search for each workload's fastest correct kernel and config, and time it beside the baselines.

    Several tasks share the budget. Run again with the same store, it carries on.
    """
    options, whole = options or Options(), Budget(parse_duration(budget))
    store, plans = locate(options.store), []
    for task in map(load_task, list(tasks) if isinstance(tasks, Sequence) and not isinstance(tasks, str) else [tasks]):
        history = read_history(store, task.name)
        plans.append((task, history, _starting_kernels(task, history, seeds)))
    if not plans:
        raise UsageError("name at least one task.")
    outcomes: list[Outcome] = []
    for done, (task, history, kernels) in enumerate(plans):
        share = Budget(max(whole.left, 0) / (len(plans) - done))
        try:
            outcomes.append(_search("optimize", task, history, kernels, store, options, share, on_progress, True))
        except Interrupted as stop:
            so_far = [*outcomes, *filter(None, [stop.outcome])]
            raise Interrupted(replace(_combine(so_far, whole), interrupted=True) if so_far else None) from None
    return _combine(outcomes, whole)


def tune(
    task: PathLike,
    kernel: PathLike | None = None,
    *,
    budget: str | float = "1m",
    baselines: bool = False,
    options: Options | None = None,
    on_progress: OnProgress | None = None,
) -> Outcome:
    """Search the configs of one kernel file, or of the best known kernels, beside the default config."""
    options, allowed = options or Options(), Budget(parse_duration(budget))
    store, loaded = locate(options.store), load_task(task)
    history = read_history(store, loaded.name)
    if kernel is None:
        kernels = _starting_kernels(loaded, history, seeds=True)
    else:
        kernels = [Kernel.read(Path(kernel).expanduser(), loaded.pythonpath, origin="user", trusted=True)]
    outcome = _search("tune", loaded, history, kernels, store, options, allowed, on_progress, baselines)
    return _combine([outcome], allowed)


def _starting_kernels(task: Task, history: History, seeds: bool) -> list[Kernel]:
    known = read_seeds(task)
    kernels = [kernel for kernel in current_kernels(history, known) if seeds or kernel not in known]
    if not kernels:
        remedy = "Leave out --no-seeds" if known else f"List a kernel file under `seeds` in {task.path}"
        raise UsageError(
            f"{task.name} has no kernel to start from. {remedy}, or give one to `autoforge tune TASK KERNEL`."
        )
    return kernels


def _search(
    command: str,
    task: Task,
    history: History,
    kernels: list[Kernel],
    store: Path,
    options: Options,
    budget: Budget,
    on_progress: OnProgress | None,
    with_peers: bool,
) -> Outcome:
    def standings_for(ready: Ready) -> Standings:
        records = counting(history, task, ready.environment, parse_duration(options.timeout))
        standings = Standings(Archive(task, kernels, records), with_peers, beside_default=command == "tune")
        winners = {winner.variant.kernel for workload in task.workloads if (winner := standings.winner(workload))}
        if command == "tune" and winners:
            standings.archive.kernels = {
                key: kernel for key, kernel in standings.archive.kernels.items() if key in winners
            }
        return standings

    with open_session(command, task, store, options, budget, on_progress, standings_for) as session:
        from autoforge.search.tuner import Tuner  # Optuna is slow to import

        session.summarize = lambda: _summarize(session)
        archive, ready, workloads = session.standings.archive, session.ready, session.workloads
        proposers: list[Proposer] = [Newcomers(archive), Tuner(archive, workloads, hints(history))] if workloads else []
        width = ready.cores + (4 if ready.environment.timed else 1)
        loop = Loop(
            session.harness,
            session.standings,
            proposers,
            workloads,
            budget,
            ready.environment.timed,
            width,
            session.keep,
            session.tick,
        )
        exhausted = loop.run()
        is_overrun = budget.elapsed > 1.1 * budget.seconds
        if options.profile:
            session.read_counters()
        outcome = replace(_summarize(session), exhausted=exhausted)
        if is_overrun:
            outcome.notes.append(
                "The budget was too short to check one kernel, so the run went on until that was done."
            )
        if not outcome.ok:  # the causes may be from earlier runs
            outcome = replace(outcome, failures=failures_of(archive.records()))
        return outcome


def _summarize(session: Session) -> Outcome:
    results, archive = session.results(), session.standings.archive
    if any(result.kernel for result in results):
        return session.outcome(Verdict(), results)
    named = [(kernel.name, archive.verdict(key)) for key, kernel in archive.kernels.items()]
    name, verdict = min(named, key=lambda pair: (pair[1].status != "unchecked", pair[1].status != "rejected"))
    if verdict.status == "passed" or not session.workloads:
        return session.outcome(Verdict("rejected", None, f"no workload has a winner: {results[0].reason}"), results)
    return session.outcome(
        replace(verdict, reason=f"{name}: {verdict.reason}" if len(named) > 1 else verdict.reason), results
    )


def _combine(outcomes: list[Outcome], budget: Budget) -> Outcome:
    """The first that failed speaks for them all."""
    return replace(
        next((outcome for outcome in outcomes if not outcome.ok), outcomes[0]),
        results=[result for outcome in outcomes for result in outcome.results],
        candidates={status: sum(each.candidates[status] for each in outcomes) for status in outcomes[0].candidates},
        failures=[failure for outcome in outcomes for failure in outcome.failures],
        notes=list(dict.fromkeys(note for outcome in outcomes for note in outcome.notes)),
        seconds=round(budget.elapsed, 1),
        exhausted=all(outcome.exhausted for outcome in outcomes),
    )
