"""`tune`."""

from typing import Annotated

import typer

import autoforge
from autoforge.cli.common import (
    Budget,
    Json,
    Profile,
    Sandbox,
    Store,
    Target,
    Task,
    Timeout,
    WarmL2,
    command_line,
    options_of,
    run_and_print,
)

app = typer.Typer()


@app.command()
def tune(
    task: Task,
    kernel: Annotated[str | None, typer.Argument(metavar="[KERNEL]", help="Default: the best known.")] = None,
    budget: Budget = "1m",
    baselines: Annotated[bool, typer.Option("--baselines", help="Time the task's rivals too.")] = False,
    single: Annotated[bool, typer.Option("--single", help="One config for all the workloads.")] = False,
    store: Store = None,
    target: Target = None,
    timeout: Timeout = "20s",
    warm_l2: WarmL2 = False,
    require_sandbox: Sandbox = False,
    profile: Profile = False,
    as_json: Json = False,
) -> int:
    """Search one kernel's configs, beside its default config."""
    options = options_of(store, target, timeout, warm_l2, require_sandbox, profile)
    return run_and_print(
        lambda view: autoforge.tune(
            task, kernel, budget=budget, baselines=baselines, single=single, options=options, on_progress=view
        ),
        as_json,
        profile,
        then=command_line("show", task, store),
    )
