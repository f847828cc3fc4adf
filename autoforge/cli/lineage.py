"""What `show TASK --kernel ID` prints."""

import json
import sys

from rich.console import Console

from autoforge.api.lineage import Lineage, Step, lineage
from autoforge.cli.tables import ratio, table, text
from autoforge.errors import UsageError


def show_kernel(task: str | None, kernel: str, store: str | None, as_json: bool) -> int:
    if task is None:
        raise UsageError("--kernel needs a task: autoforge show TASK --kernel ID.")
    found = lineage(task, kernel, store=store)
    if as_json:
        print(json.dumps(found.to_json()))
    else:
        _print(found)
    return 0


def _print(found: Lineage) -> None:
    """The long parts come first, so that the short ones stay on the screen."""
    console = Console(width=None if sys.stdout.isatty() else 200, highlight=False)
    kernel, idea = found.kernel, found.steps[-1].idea
    parts = {"Prompt": found.prompt, "Source": kernel.source, "Diff against its parent": found.diff}
    if idea:
        parts["Idea"] = "{change}\nAgainst: {bottleneck}\nExpected {expected_speedup}x, and now: {fate}".format(**idea)
    for title, body in parts.items():
        if body:
            console.print(text(f"== {title}", "bold"), text(f"\n{body.rstrip()}\n"), sep="", soft_wrap=True)
    headings = ["kernel", "parents", "made by", "speed-up", "cost", "change"]
    console.print(table(headings, map(_row, found.steps), right=["speed-up"]))
    verdict = (
        f"{kernel.status}{f' at {kernel.stage}' if kernel.stage else ''}{f': {kernel.reason}' if kernel.reason else ''}"
    )
    console.print(text(f"\n{kernel.id} of {found.task}: {verdict}"), soft_wrap=True)


def _row(step: Step) -> list[object]:
    if step.model is None:
        return [step.kernel, " ".join(step.parents), f"{step.origin}, {step.name}", "-", "-", ""]
    tokens = f"{'about ' * step.tokens_estimated}{step.input_tokens:,} tokens in, {step.output_tokens:,} out"
    cost = "unknown" if step.usd is None else f"${step.usd:,.3f}"
    spent = f"{cost}; {tokens}" if step.input_tokens else cost
    return [
        step.kernel,
        " ".join(step.parents),
        f"{step.model}, {step.role}",
        ratio(step.speedup),
        spent,
        step.change or "",
    ]
