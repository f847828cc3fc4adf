"""What the commands that involve models share."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from autoforge.agents.options import ModelOptions
from autoforge.api.history import current_kernels, read_seeds
from autoforge.errors import UsageError
from autoforge.kernel import Kernel
from autoforge.records import Environment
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
    return [kernel for kernel in current_kernels(history, known) if seeds or kernel not in known]


def timed_environment(history: History, task: Task) -> Environment | None:
    """The GPU on which the task, as it now stands, last ran."""
    own = (stored.environment for stored in reversed(history.results) if stored.definition == task.key)
    return next((environment for environment in own if environment.timed), None)
