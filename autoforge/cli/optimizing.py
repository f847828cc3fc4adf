"""`optimize`."""

from typing import Annotated

import typer

import autoforge
from autoforge.cli.common import (
    TASK_HELP,
    Budget,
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

app = typer.Typer()


@app.command()
def optimize(
    tasks: Annotated[list[str], typer.Argument(metavar="TASK...", help=TASK_HELP)],
    budget: Budget = "5m",
    no_seeds: Annotated[bool, typer.Option("--no-seeds", help="Start only from kernels in the store.")] = False,
    store: Store = None,
    target: Target = None,
    timeout: Timeout = "20s",
    warm_l2: WarmL2 = False,
    require_sandbox: Sandbox = False,
    profile: Profile = False,
    as_json: Json = False,
) -> int:
    """Find each workload's fastest kernel and config. Run again, it carries on."""
    options = options_of(store, target, timeout, warm_l2, require_sandbox, profile)
    return run_and_print(
        lambda view: autoforge.optimize(tasks, budget=budget, seeds=not no_seeds, options=options, on_progress=view),
        as_json,
        profile,
        then=command_line("show", tasks[0], store),
    )
