"""`tune`."""

import sys
from typing import Annotated

import typer

import autoforge
from autoforge.cli.common import (
    Budget,
    Cluster,
    Devices,
    Json,
    Profile,
    Sandbox,
    Store,
    Target,
    Timeout,
    WarmL2,
    command_line,
    options_of,
    run_and_print,
)
from autoforge.errors import UsageError

WORDS_HELP = "KERNEL is a file or package.module:function, and by default the best known. COMMAND is any program."
app = typer.Typer()


@app.command()
def tune(
    words: Annotated[list[str], typer.Argument(metavar="TASK [KERNEL] | -- COMMAND...", help=WORDS_HELP)],
    budget: Budget = "1m",
    baselines: Annotated[bool, typer.Option("--baselines", help="Time the task's rivals too.")] = False,
    single: Annotated[bool, typer.Option("--single", help="One config for all the workloads.")] = False,
    top: Annotated[int, typer.Option(metavar="N", help="How many of a program's launches to tune.")] = 8,
    store: Store = None,
    target: Target = None,
    timeout: Timeout = "20s",
    devices: Devices = None,
    cluster: Cluster = None,
    warm_l2: WarmL2 = False,
    require_sandbox: Sandbox = False,
    profile: Profile = False,
    as_json: Json = False,
) -> int:
    """Search the configs of one kernel, or of the Triton launches that a program makes."""
    options = options_of(store, target, timeout, warm_l2, require_sandbox, profile, devices, cluster)
    if sys.argv[-len(words) - 1 :] == ["--", *words]:
        if baselines or single:
            raise UsageError("--baselines and --single need a task, and a program has none.")
        return run_and_print(
            lambda view: autoforge.tune_program(words, budget=budget, top=top, options=options, on_progress=view),
            as_json,
            profile,
            then="",
        )
    if len(words) > 2 or "--" in sys.argv or words[0] in ("python", "python3"):
        raise UsageError("give a TASK and perhaps a KERNEL, or else only a program, as in `tune -- python bench.py`.")
    task, kernel = words[0], next(iter(words[1:]), None)
    return run_and_print(
        lambda view: autoforge.tune(
            task, kernel, budget=budget, baselines=baselines, single=single, options=options, on_progress=view
        ),
        as_json,
        profile,
        then=command_line("show", task, store),
    )
