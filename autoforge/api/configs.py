"""Gathers what `export --format configs` writes."""

from collections.abc import Sequence
from pathlib import Path

from autoforge.api.history import current_kernels, read_seeds
from autoforge.api.winners import standings_by_card
from autoforge.errors import UsageError, suggest
from autoforge.export.configs import Configs, is_program
from autoforge.kernel import Kernel
from autoforge.records import Environment
from autoforge.search.standings import Standings
from autoforge.store.reader import History, Location, read_history
from autoforge.task.model import Task


def configs_of(tasks: Sequence[Task], store: Location, kernel: str | None = None, single: bool = False) -> Configs:
    """A task that no card has a winner of is left out."""
    configs = Configs()
    for task in tasks:
        history = read_history(store, task.name, with_skipped=False)
        kernels = current_kernels(history, read_seeds(task))
        by_card = _standings(task, history, kernels, single)
        if by_card and is_program(task):
            configs.add(task, by_card, None)
        elif by_card:
            chosen = _named(kernels, kernel) if kernel else _sole_winner(task, list(by_card.values()))
            if by_card := _standings(task, history, [chosen], single):
                configs.add(task, by_card, chosen)
    return configs


def _standings(task: Task, history: History, kernels: list[Kernel], single: bool) -> dict[Environment, Standings]:
    cards = standings_by_card(history, task, kernels, single, each_triton=True)
    return {environment: standings for environment, standings in cards if environment.timed}


def _sole_winner(task: Task, standings: list[Standings]) -> Kernel:
    won = [(each, winner) for each in standings for winner in map(each.winner, task.workloads) if winner]
    kernels = {winner.variant.kernel: each.archive.kernels[winner.variant.kernel] for each, winner in won}
    if len(kernels) > 1:
        names = ", ".join(f"{kernel.name} ({key})" for key, kernel in kernels.items())
        raise UsageError(f"configs belong to one kernel, and {task.name} has several winners: {names}. Give --kernel.")
    return next(iter(kernels.values()))


def _named(kernels: list[Kernel], name: str) -> Kernel:
    found = [kernel for kernel in kernels if kernel.id.startswith(name) or kernel.name == Path(name).name]
    if len(found) != 1:
        advice = "Give more of its id." if found else suggest(name, [kernel.name for kernel in kernels])
        raise UsageError(f"--kernel '{name}' matches {len(found)} of the task's kernels. {advice}")
    return found[0]
