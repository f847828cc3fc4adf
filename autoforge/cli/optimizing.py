"""`optimize`, `propose` and `mcp`."""

import importlib.util
from typing import TYPE_CHECKING, Annotated

import typer

import autoforge
from autoforge.cli.common import (
    TASK_HELP,
    Budget,
    Cluster,
    Devices,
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
from autoforge.errors import UsageError

if TYPE_CHECKING:
    from autoforge import ModelOptions

app = typer.Typer()

_LLM_HELP = "anthropic/MODEL, openai/MODEL, command/COMMAND, mailbox/DIR or replay/DIR. May be repeated."
Llm = Annotated[list[str] | None, typer.Option(metavar="BACKEND/MODEL", help=_LLM_HELP)]
NoSeeds = Annotated[bool, typer.Option("--no-seeds", help="Start only from kernels in the store, or from nothing.")]
MaxCost = Annotated[float | None, typer.Option(metavar="USD", help="A hard cap on what the models cost.")]
MaxTokens = Annotated[int | None, typer.Option(metavar="N", help="A cap on the models' tokens, in and out.")]
MaxCalls = Annotated[int | None, typer.Option(metavar="N", help="A cap on the calls to models.")]
Prices = Annotated[list[str] | None, typer.Option(metavar="[LLM=]IN,OUT", help="Dollars for a million tokens.")]
Prompts = Annotated[str | None, typer.Option(metavar="DIR", help="Templates that replace ours of the same name.")]


@app.command()
def optimize(
    tasks: Annotated[list[str], typer.Argument(metavar="TASK...", help=TASK_HELP)],
    budget: Budget = "5m",
    no_seeds: NoSeeds = False,
    llm: Llm = None,
    max_cost: MaxCost = None,
    max_tokens: MaxTokens = None,
    max_calls: MaxCalls = None,
    price: Prices = None,
    prompts: Prompts = None,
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
    """Find each workload's fastest kernel and config. With --llm, models write kernels. Run again, it carries on."""
    options = options_of(store, target, timeout, warm_l2, require_sandbox, profile, devices, cluster)
    models = _model_options(llm or [], max_cost, max_tokens, max_calls, price or [], prompts)
    return run_and_print(
        lambda view: autoforge.optimize(
            tasks,
            budget=budget,
            seeds=not no_seeds,
            llm=llm or [],
            model_options=models,
            options=options,
            on_progress=view,
        ),
        as_json,
        profile,
        then=command_line("show", tasks[0], store),
    )


@app.command()
def propose(
    task: Task,
    llm: Llm = None,
    count: Annotated[int, typer.Option(metavar="N", help="How many kernels to ask for, repairs apart.")] = 4,
    budget: Budget = "10m",
    no_seeds: NoSeeds = False,
    max_cost: MaxCost = None,
    max_tokens: MaxTokens = None,
    max_calls: MaxCalls = None,
    price: Prices = None,
    prompts: Prompts = None,
    store: Store = None,
    target: Target = None,
    timeout: Timeout = "20s",
    require_sandbox: Sandbox = False,
    as_json: Json = False,
) -> int:
    """Have models write kernels, screen them with no GPU, and queue them for the next optimize."""
    options = autoforge.Options(store=store, target=target, timeout=timeout, require_sandbox=require_sandbox)
    models = _model_options(llm or [], max_cost, max_tokens, max_calls, price or [], prompts)
    return run_and_print(
        lambda view: autoforge.propose(
            task,
            llm=llm or [],
            count=count,
            budget=budget,
            seeds=not no_seeds,
            model_options=models,
            options=options,
            on_progress=view,
        ),
        as_json,
        profile=False,
        then=command_line("optimize", task, store, *["--no-seeds"] * no_seeds),
    )


@app.command()
def mcp(store: Store = None, target: Target = None, timeout: Timeout = "20s", require_sandbox: Sandbox = False) -> int:
    """Serve the tasks, the archive and the harness to a coding agent, over standard input and output."""
    if importlib.util.find_spec("mcp") is None:
        raise UsageError("the server needs the mcp package. Install it with: pip install 'mcp>=2'")
    from autoforge.api.serving import serve

    serve(autoforge.Options(store=store, target=target, timeout=timeout, require_sandbox=require_sandbox))
    return 0


def _model_options(
    llm: list[str],
    max_cost: float | None,
    max_tokens: int | None,
    max_calls: int | None,
    prices: list[str],
    prompts: str | None,
) -> "ModelOptions":
    known = dict(_price(written, llm) for written in prices)
    return autoforge.ModelOptions(
        max_cost=max_cost, max_tokens=max_tokens, max_calls=max_calls, prices=known, prompts=prompts
    )


def _price(written: str, llm: list[str]) -> tuple[str, tuple[float, float]]:
    name, _, rates = written.rpartition("=")
    if not name and len(set(llm)) != 1:
        raise UsageError(f"--price {written} could be for any --llm. Name one, as in --price openai/MODEL={rates}.")
    try:
        per_input, per_output = (float(rate.strip().removeprefix("$")) for rate in rates.split(","))
    except ValueError:
        raise UsageError(
            f"--price takes dollars for a million tokens in and out, such as 3,15, and not '{rates}'."
        ) from None
    return name or llm[0], (per_input, per_output)
