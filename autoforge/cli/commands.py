"""The commands and their flags."""

import json
import os
import shlex
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated, Any

import typer

import autoforge
from autoforge.errors import UsageError

if TYPE_CHECKING:
    from autoforge import Options, Outcome, Progress

app = typer.Typer(
    help="Turn a PyTorch function into the fastest correct Triton kernel for this GPU.",
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)

_TASK_HELP = "A task file, its folder, or the name of a bundled task."
Task = Annotated[str, typer.Argument(metavar="TASK", help=_TASK_HELP)]
Budget = Annotated[str, typer.Option(metavar="TIME", help="Wall time, such as 90, 90s, 5m or 1h30m.")]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON object, and nothing else, on standard output.")]
Store = Annotated[str | None, typer.Option(metavar="PATH", help="Default: $AUTOFORGE_STORE, or .autoforge/store.db.")]
Target = Annotated[str | None, typer.Option(metavar="ARCH", help="What to compile for with no GPU. Default: sm90.")]
Timeout = Annotated[str, typer.Option(metavar="TIME", help="After this long, a kernel has hung.")]
WarmL2 = Annotated[bool, typer.Option("--warm-l2", help="Time without clearing the L2 cache before each call.")]
Sandbox = Annotated[bool, typer.Option("--require-sandbox", help="Stop if untrusted kernels can't be contained.")]
Profile = Annotated[bool, typer.Option("--profile", help="Say what bounds each winner, with ncu's counters.")]


@app.callback(invoke_without_command=True)
def _main(
    context: typer.Context, version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False
) -> None:
    if version:
        from importlib import metadata

        print(f"autoforge {metadata.version('autoforge')}")
        raise typer.Exit
    if context.invoked_subcommand is None:
        print(context.get_help(), file=sys.stderr)
        raise typer.Exit(2)


@app.command()
def optimize(
    tasks: Annotated[list[str], typer.Argument(metavar="TASK...", help=_TASK_HELP)],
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
    options = _options(store, target, timeout, warm_l2, require_sandbox, profile)
    return _run(
        lambda view: autoforge.optimize(tasks, budget=budget, seeds=not no_seeds, options=options, on_progress=view),
        as_json,
        profile,
        then=_command("show", tasks[0], store),
    )


@app.command()
def tune(
    task: Task,
    kernel: Annotated[str | None, typer.Argument(metavar="[KERNEL]", help="Default: the best known.")] = None,
    budget: Budget = "1m",
    baselines: Annotated[bool, typer.Option("--baselines", help="Time the task's rivals too.")] = False,
    store: Store = None,
    target: Target = None,
    timeout: Timeout = "20s",
    warm_l2: WarmL2 = False,
    require_sandbox: Sandbox = False,
    profile: Profile = False,
    as_json: Json = False,
) -> int:
    """Search one kernel's configs, beside its default config."""
    options = _options(store, target, timeout, warm_l2, require_sandbox, profile)
    return _run(
        lambda view: autoforge.tune(
            task, kernel, budget=budget, baselines=baselines, options=options, on_progress=view
        ),
        as_json,
        profile,
        then=_command("show", task, store),
    )


@app.command()
def check(
    task: Task,
    kernel: Annotated[str, typer.Argument(metavar="KERNEL", help="A kernel file.")],
    config: Annotated[list[str] | None, typer.Option(metavar="NAME=VALUE", help="May be repeated.")] = None,
    trusted: Annotated[
        bool, typer.Option("--trusted", help="It is yours: no sandbox, any import or torch op.")
    ] = False,
    sanitize: Annotated[bool, typer.Option("--sanitize", help="Also run it under compute-sanitizer.")] = False,
    seed: Annotated[int | None, typer.Option(metavar="N", help="Replay the cases of an earlier check.")] = None,
    store: Store = None,
    target: Target = None,
    timeout: Timeout = "20s",
    warm_l2: WarmL2 = False,
    require_sandbox: Sandbox = False,
    profile: Profile = False,
    as_json: Json = False,
) -> int:
    """Take one kernel through every stage of the harness."""
    options, values = _options(store, target, timeout, warm_l2, require_sandbox, profile), _config(config or [])
    return _run(
        lambda view: autoforge.check(
            task,
            kernel,
            config=values,
            trusted=trusted,
            sanitize=sanitize,
            seed=seed,
            options=options,
            on_progress=view,
        ),
        as_json,
        profile,
        then=_command("tune", task, store, kernel),
        is_check=True,
    )


@app.command()
def show(
    task: Annotated[str | None, typer.Argument(metavar="[TASK]", help=_TASK_HELP)] = None,
    store: Store = None,
    as_json: Json = False,
) -> int:
    """List the tasks, or one task's kernels, winners and failures."""
    summary = autoforge.show(store=store) if task is None else autoforge.show(task, store=store)
    if as_json:
        print(json.dumps(summary.to_json()))
    else:
        from autoforge.cli.printing import print_summary

        print_summary(summary, _command("optimize", task or "rms_norm", store))
    return 0


@app.command()
def doctor(store: Store = None, target: Target = None, as_json: Json = False) -> int:
    """Say what this machine can do."""
    from autoforge.cli.printing import print_diagnosis

    diagnosis = autoforge.doctor(options=autoforge.Options(store=store, target=target))
    if as_json:
        print(json.dumps(diagnosis.to_json()))
    else:
        print_diagnosis(diagnosis)
    return 0 if diagnosis.ok else 1


def _options(
    store: str | None, target: str | None, timeout: str, warm_l2: bool, require_sandbox: bool, profile: bool
) -> "Options":
    return autoforge.Options(
        store=store, target=target, timeout=timeout, warm_l2=warm_l2, require_sandbox=require_sandbox, profile=profile
    )


def _config(pairs: list[str]) -> dict[str, Any]:
    from autoforge.task.document import scalar

    config = {}
    for pair in pairs:
        name, equals, text = (part.strip() for part in pair.partition("="))
        if not name or not equals:
            raise UsageError(f"--config takes NAME=VALUE, such as BLOCK=1024, and '{pair}' is not that.")
        is_tuple = text[:1] in ("(", "[")
        items = [scalar(item.strip()) for item in text[1:-1].split(",") if item.strip()]
        config[name] = items if is_tuple else text and scalar(text)
    return config


def _command(verb: str, task: str, store: str | None, *more: str) -> str:
    is_on_path = os.path.dirname(sys.argv[0]) in os.get_exec_path()  # noqa: PTH120 (PATH holds strings)
    program = ["autoforge"] if is_on_path else [sys.argv[0]]
    program = [sys.executable, "-m", "autoforge"] if sys.argv[0].endswith("__main__.py") else program
    return shlex.join([*program, verb, task, *more, *(["--store", store] if store else [])])


def _run(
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
