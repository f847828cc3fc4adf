"""What the page is drawn from. The API gathers it, so that winners are chosen just as `show` chooses them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from autoforge.journal import Reply
from autoforge.kernel import Kernel
from autoforge.records import Environment, Trial
from autoforge.results import Failure, Result
from autoforge.search.standings import Standings


@dataclass(frozen=True)
class Subject:
    """One task in one environment. Seconds are the wall time that had been spent on it."""

    environment: Environment
    standings: Standings
    results: list[Result]  # one for each of the task's workloads, in order
    trials: Sequence[tuple[float, Trial]]  # with their seconds, oldest first
    replies: Sequence[tuple[float, Reply]]
    seconds: float
    kernels: dict[str, Kernel]  # oldest first, with those that were edited since
    story: Callable[[Kernel], dict[str, Any]]  # how a kernel was made, and its `diff`
    candidates: dict[str, int]  # by status
    failures: list[Failure]
    notes: list[str]
