"""Progress while a run goes on, on standard error: a live table in a terminal, and plain lines elsewhere."""

import contextlib
import sys
import time
from collections.abc import Callable, Iterator

from rich.console import Console, Group
from rich.live import Live

from autoforge.cli.tables import comparison, micros, ratio, spending, table, text, workload_name
from autoforge.results import Progress, Result

LINE_SECONDS = 10.0
SHOWN_WORKLOADS = 16


@contextlib.contextmanager
def live_view() -> Iterator[Callable[[Progress], None]]:
    console = Console(stderr=True, highlight=False)
    if not (sys.stderr.isatty() and console.is_interactive):
        yield _Lines()
        return
    with Live(console=console, auto_refresh=False, transient=True, redirect_stdout=False) as live:
        yield lambda progress: live.update(_panel(progress), refresh=True)


class _Lines:
    """Silent for the first moments, so that a mistake's message stands alone."""

    def __init__(self) -> None:
        self._due = 0.0

    def __call__(self, progress: Progress) -> None:
        if progress.outcome is None or not any(progress.outcome.candidates.values()) or time.monotonic() < self._due:
            return
        self._due = time.monotonic() + LINE_SECONDS
        print(_headline(progress), file=sys.stderr, flush=True)
        for result in progress.outcome.results[:SHOWN_WORKLOADS]:
            if best := _best(result):
                name, theirs, _ = comparison(result, best)
                beside = f", {name} {micros(theirs)}" if theirs else ""
                print(f"  {workload_name(result)}: {micros(best)} us{beside}", file=sys.stderr, flush=True)


def _best(result: Result) -> float | None:
    return result.leader_us or result.us


def _headline(progress: Progress) -> str:
    parts = [f"{progress.task}: {progress.phase}"]
    if progress.seconds_left is not None:
        parts.append("{}:{:02} left".format(*divmod(round(progress.seconds_left), 60)))
    if progress.outcome:
        parts += [f"{count:,} {status}" for status, count in progress.outcome.candidates.items() if count]
    return "\n".join([", ".join(parts), *map(spending, progress.outcome.models if progress.outcome else [])])


def _panel(progress: Progress) -> Group:
    headline, outcome = text(_headline(progress), "bold"), progress.outcome
    if outcome is None:
        return Group(headline)
    rows = []
    for result in outcome.results[:SHOWN_WORKLOADS]:
        name, theirs, gain = comparison(result, _best(result))
        untimed = [workload_name(result), result.kernel_name or "-"]
        rows.append(
            [workload_name(result), micros(_best(result)), name, micros(theirs), ratio(gain)]
            if outcome.timed
            else untimed
        )
    headings = (
        ["workload", "best us", "beside", "its us", "speed-up"] if outcome.timed else ["workload", "passed, untimed"]
    )
    return Group(headline, table(headings, rows, right=["best us", "its us", "speed-up"]))
