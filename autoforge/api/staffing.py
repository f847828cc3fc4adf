"""What the commands that involve models share."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from autoforge.agents.options import ModelOptions
from autoforge.api.history import current_kernels, read_seeds
from autoforge.errors import UsageError
from autoforge.kernel import Kernel
from autoforge.records import TIMED_OUT, Climb, Environment, Verdict
from autoforge.store.reader import History
from autoforge.task.model import Task

if TYPE_CHECKING:
    from autoforge.agents.team import Team


def assemble_team(llm: str | Sequence[str], options: ModelOptions | None, tasks: Sequence[Task]) -> "Team":
    """Call this before the harness starts, so that a mistake in a model or a key costs no GPU time."""
    from autoforge.agents.team import Team  # only a run with models needs it

    if not llm:
        raise UsageError("name a model with --llm, such as anthropic/MODEL or mailbox/DIR.")
    team = Team.assemble([llm] if isinstance(llm, str) else llm, options or ModelOptions())
    for task in tasks:
        if team.replay:
            team.replay.requests(task.name)  # refuses a recording of another task
    return team


def kernels_to_build_on(task: Task, history: History, seeds: bool) -> list[Kernel]:
    """There may be none, since a model can write the first."""
    known = read_seeds(task)
    if seeds:
        return current_kernels(history, known)
    barred = {seed.id for seed in known}
    return [kernel for kernel in current_kernels(history, []) if kernel.origin == "model" or kernel.id not in barred]


def without_screened_out(kernels: list[Kernel], task: Task, history: History) -> list[Kernel]:
    """A model's kernel that was wrong on a CPU gets no GPU time. A hang there or another target's limit is no proof."""
    wrong = {
        key
        for key, verdict in screenings(history, task).items()
        if verdict.status == "rejected" and verdict.stage != "compile" and TIMED_OUT not in (verdict.reason or "")
    }
    return [kernel for kernel in kernels if kernel.id not in wrong]


def screenings(history: History, task: Task) -> dict[str, Verdict]:
    """The verdict of a CPU on each kernel that a model wrote, at its default config."""
    return {
        climb.variant.kernel: climb.verdict
        for stored in history.results
        if isinstance(climb := stored.record, Climb)
        and stored.definition == task.key
        and not stored.environment.timed
        and history.kernels[climb.variant.kernel].origin == "model"
        and (climb.interface is None or climb.variant.config == climb.interface.default)
    }


def timed_environment(history: History, task: Task) -> Environment | None:
    """The GPU on which the task, as it now stands, last ran."""
    own = (stored.environment for stored in reversed(history.results) if stored.definition == task.key)
    return next((environment for environment in own if environment.timed), None)
