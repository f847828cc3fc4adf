"""`optimize`."""

from collections.abc import Sequence
from dataclasses import replace

from autoforge.api.searching import combine, open_search, starting_kernels
from autoforge.api.session import OnProgress, Options
from autoforge.budget import Budget, parse_duration
from autoforge.errors import UsageError
from autoforge.results import Interrupted, Outcome
from autoforge.sources import PathLike
from autoforge.store.reader import locate, read_history
from autoforge.task.load import load_task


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
        plans.append((task, history, starting_kernels(task, history, seeds)))
    if not plans:
        raise UsageError("name at least one task.")
    outcomes: list[Outcome] = []
    for done, (task, history, kernels) in enumerate(plans):
        share = Budget(max(whole.left, 0) / (len(plans) - done))
        try:
            with open_search("optimize", task, history, kernels, options, share, on_progress) as search:
                outcomes.append(search.run())
        except Interrupted as stop:
            so_far = [*outcomes, *filter(None, [stop.outcome])]
            raise Interrupted(replace(combine(so_far, whole), interrupted=True) if so_far else None) from None
    return combine(outcomes, whole)
