"""The flags and the steps that several commands share."""

import json
import os
import shlex
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated

import typer

import autoforge
from autoforge.store.location import locate

if TYPE_CHECKING:
    from autoforge import Options, Outcome, Progress

TASK_HELP = "A task file, its folder, or the name of a bundled task."
Task = Annotated[str, typer.Argument(metavar="TASK", help=TASK_HELP)]
Budget = Annotated[str, typer.Option(metavar="TIME", help="Wall time, such as 90, 90s, 5m or 1h30m.")]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON object, and nothing else, on standard output.")]
STORE_HELP = "A file, or a postgresql:// URL. Default: $AUTOFORGE_STORE, or .autoforge/store.db."
Store = Annotated[str | None, typer.Option(metavar="PATH_OR_URL", help=STORE_HELP)]
Target = Annotated[str | None, typer.Option(metavar="ARCH", help="What to compile for with no GPU. Default: sm90.")]
Timeout = Annotated[str, typer.Option(metavar="TIME", help="After this long, a kernel has hung.")]
WarmL2 = Annotated[bool, typer.Option("--warm-l2", help="Time without clearing the L2 cache before each call.")]
Sandbox = Annotated[bool, typer.Option("--require-sandbox", help="Stop if untrusted kernels can't be contained.")]
Profile = Annotated[bool, typer.Option("--profile", help="Say what bounds each winner, with ncu's counters.")]
Devices = Annotated[str | None, typer.Option(metavar="0,1|all", help="This host's cards to use. Default: the first.")]
Cluster = Annotated[str | None, typer.Option(metavar="ADDRESS", help="A Dask scheduler, whose workers have the cards.")]


def options_of(
    store: str | None,
    target: str | None,
    timeout: str,
    warm_l2: bool,
    require_sandbox: bool,
    profile: bool,
    devices: str | None = None,
    cluster: str | None = None,
) -> "Options":
    return autoforge.Options(
        store=store,
        target=target,
        timeout=timeout,
        warm_l2=warm_l2,
        require_sandbox=require_sandbox,
        profile=profile,
        devices=devices,
        cluster=cluster,
    )


def command_line(verb: str, task: str, store: str | None, *more: str) -> str:
    is_on_path = os.path.dirname(sys.argv[0]) in os.get_exec_path()  # noqa: PTH120 (PATH holds strings)
    program = ["autoforge"] if is_on_path else [sys.argv[0]]
    program = [sys.executable, "-m", "autoforge"] if sys.argv[0].endswith("__main__.py") else program
    return shlex.join([*program, verb, task, *more, *(["--store", str(locate(store))] if store else [])])


def run_and_print(
    call: "Callable[[Callable[[Progress], None]], Outcome]",
    as_json: bool,
    profile: bool,
    then: str,
    is_check: bool = False,
) -> int:
    from autoforge.cli import INTERRUPTED, stop_before_starting
    from autoforge.cli.live import live_view
    from autoforge.cli.printing import print_outcome

    try:
        with live_view() as view:
            outcome = call(view)
    except autoforge.Interrupted as stop:
        if stop.outcome is None:
            stop_before_starting()
        outcome = stop.outcome
    except KeyboardInterrupt:
        stop_before_starting()
    if as_json:
        print(json.dumps(outcome.to_json()))
    else:
        print_outcome(outcome, then, is_check, profile)
    return INTERRUPTED if outcome.interrupted else {"passed": 0, "rejected": 1, "unchecked": 3}[outcome.status]
