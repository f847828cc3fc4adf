"""`export` and `verify`."""

import json
from typing import TYPE_CHECKING, Annotated

import typer

import autoforge
from autoforge.cli.common import (
    TASK_HELP,
    Json,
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

if TYPE_CHECKING:
    from autoforge import Export

app = typer.Typer()
FORMAT_HELP = "wheel, source, hf-kernels, configs, kernelbench or flashinfer."
Tasks = Annotated[list[str], typer.Argument(metavar="TASK...", help=TASK_HELP)]


@app.command()
def export(
    tasks: Tasks,
    name: Annotated[str, typer.Option("--name", metavar="NAME", help="The package's name, as it is imported.")],
    out: Annotated[str, typer.Option(metavar="DIR", help="The folder to write into.")],
    form: Annotated[str, typer.Option("--format", metavar="FORMAT", help=FORMAT_HELP)] = "wheel",
    version: Annotated[str, typer.Option(metavar="X.Y.Z", help="The package's version.")] = "0.1.0",
    untimed: Annotated[bool, typer.Option("--untimed", help="Also take kernels that passed only on a CPU.")] = False,
    no_baselines: Annotated[bool, typer.Option("--no-baselines", help="Use our kernel where a baseline won.")] = False,
    rename: Annotated[list[str] | None, typer.Option(metavar="TASK=NAME", help="Name a task's function.")] = None,
    single: Annotated[bool, typer.Option("--single", help="One config for all of a task's workloads.")] = False,
    kernel: Annotated[str | None, typer.Option(metavar="NAME", help="Whose configs, where several won.")] = None,
    store: Store = None,
    as_json: Json = False,
) -> int:
    """Write the winners as a package that needs only torch and Triton."""
    if bad := [pair for pair in rename or [] if "=" not in pair]:
        raise UsageError(f"--rename takes TASK=NAME, such as fused-mlp=fused_mlp, and '{bad[0]}' is not that.")
    done = autoforge.export_kernels(
        tasks,
        name=name,
        out=out,
        format=form,
        version=version,
        untimed=untimed,
        baselines=not no_baselines,
        rename={old.strip(): new.strip() for old, _, new in (pair.partition("=") for pair in rename or [])},
        single=single,
        kernel=kernel,
        store=store,
    )
    if as_json:
        print(json.dumps(done.to_json()))
    else:
        _print_export(done)
    return 0 if done.ok else 1


@app.command()
def verify(
    tasks: Tasks,
    store: Store = None,
    target: Target = None,
    timeout: Timeout = "20s",
    warm_l2: WarmL2 = False,
    require_sandbox: Sandbox = False,
    as_json: Json = False,
) -> int:
    """Judge and time the stored winners afresh. It fails if one is now wrong or clearly slower."""
    options = options_of(store, target, timeout, warm_l2, require_sandbox, profile=False)
    return run_and_print(
        lambda view: autoforge.verify(tasks, options=options, on_progress=view),
        as_json,
        profile=False,
        then=command_line("show", tasks[0], store),
    )


def _print_export(done: "Export") -> None:
    from rich.console import Console

    from autoforge.cli.tables import micros, pairs, table, text

    console = Console(width=None if Console().is_terminal else 200, highlight=False)
    if not done.ok:
        console.print(text(f"Not exported: {done.reason}", "red"), soft_wrap=True)
        return
    rows = (
        [
            f"{row.function} {pairs(row.workload)}" + " backward" * (row.phase == "backward"),
            row.card,
            f"the baseline {row.baseline}" if row.baseline else f"{row.kernel_name} {row.kernel}",
            micros(row.us),
        ]
        for row in done.results
    )
    console.print(table(["workload", "card", "calls", "us"], rows, right=["us"]), end="\n\n")
    skipped = [check for check in done.checks if check["status"] == "skipped"]
    lines = [*done.notes, *(f"Skipped {each['task']}: {each['subject']}: {each['detail']}" for each in skipped)]
    lines += [f"Its self-test passed {len(done.checks) - len(skipped)} checks in a fresh process."] * bool(done.checks)
    for line in [*lines, f"Wrote {done.path}"]:
        console.print(text(line), soft_wrap=True)
