"""`capture`."""

import json
import sys
from typing import TYPE_CHECKING, Annotated, Any

import typer

import autoforge
from autoforge.cli.common import Json, command_line
from autoforge.errors import UsageError, counted

if TYPE_CHECKING:
    from autoforge import Capture
    from autoforge.api.capturing import Operation

app = typer.Typer()
SHOWN_ROWS, SHOWN_TENSORS = 12, 3


@app.command()
def capture(
    command: Annotated[list[str], typer.Argument(metavar="-- COMMAND...", help="Any program that runs PyTorch.")],
    top: Annotated[int, typer.Option(metavar="N", help="How many tasks to write. With 0 it only ranks.")] = 5,
    out: Annotated[str, typer.Option(metavar="DIR", help="A new or empty folder for the tasks.")] = "captured",
    as_json: Json = False,
) -> int:
    """Rank a program's operations, and write tasks for the top ones."""
    if sys.argv[-len(command) - 1 :] != ["--", *command]:
        raise UsageError("put the whole program after `--`, as in `capture --top 3 -- python model.py`.")
    found = autoforge.capture(command, top=top, out=out)
    if as_json:
        print(json.dumps(found.to_json()))
    else:
        print_capture(found)
    return 0


def print_capture(found: "Capture") -> None:
    from rich.console import Console

    from autoforge.cli.tables import table, text

    console = Console()
    shown = [each for at, each in enumerate(found.operations) if at < SHOWN_ROWS or each.task]
    headings = ["Operation", "Heaviest inputs", "Calls", "ms", "Share", "At most", "Task"]
    console.print(table(headings, map(_row, shown), right=headings[2:6]))
    lines = ["", *_verdict(found, len(found.operations) - len(shown)), *found.notes]
    lines += dict.fromkeys(f"No task for {each.name}: {each.reason}." for each in shown if each.reason)
    if tasks := [each.task for each in found.operations if each.task]:
        lines += ["", f"Wrote {counted(len(tasks), 'task')}."]
        if seeded := [each.task for each in found.operations if each.task and each.matches]:
            lines.append(f"To tune those with seeds: {command_line('optimize', seeded[0], None, *seeded[1:])}")
        everything = command_line("optimize", tasks[0], None, *tasks[1:], "--llm", "BACKEND/MODEL")
        lines.append(f"To have a model write kernels for all: {everything}")
    for line in lines:
        console.print(text(line), soft_wrap=True)


def _verdict(found: "Capture", hidden: int) -> list[str]:
    total = f"{found.us / 1000:,.2f} ms in {counted(len(found.operations), 'operation')}"
    total += f", of which --json lists {hidden} more" * bool(hidden)
    meaning = '"At most" is the speed-up of the whole program if that operation took no time.'
    if found.host_us is None:
        return [
            f"Nothing ran on a GPU, so this is ranked by CPU time: {total}. A GPU may rank them otherwise.",
            meaning,
            "Whether the program is bound by launches can only be told on a GPU.",
        ]
    bound = "is bound by launches, so try a CUDA graph first" if found.launch_bound else "is not bound by launches"
    return [
        f"Ranked by device time on {found.device}: {total}.",
        meaning,
        f"The host took {found.host_us / 1000:,.2f} ms to launch them. The program {bound}.",
    ]


def _row(operation: "Operation") -> list[str]:
    from pathlib import Path

    tensors, others = operation.forms[0]["tensors"], len(operation.forms) - 1
    inputs = [*map(_tensor, tensors[:SHOWN_TENSORS]), *["..."] * (len(tensors) > SHOWN_TENSORS)]
    return [
        operation.name + " (bound by launches)" * bool(operation.launch_bound),
        "\n".join([*inputs, *[f"and {counted(others, 'other form')}"] * bool(others)]),
        f"{operation.calls:,}",
        f"{operation.us / 1000:,.2f}",
        f"{operation.share:.1%}",
        f"{operation.max_speedup:.2f}x" if operation.max_speedup else "any",
        Path(operation.task).name + " (seeds)" * bool(operation.matches) if operation.task else "-",
    ]


def _tensor(form: dict[str, Any]) -> str:
    from autoforge.task.model import TensorSpec

    is_plain = TensorSpec(**form) == TensorSpec.contiguous(form["shape"], form["dtype"])
    strides = "" if is_plain else f" strides {','.join(map(str, form['strides']))}"
    return f"{'x'.join(map(str, form['shape']))}:{form['dtype']}{strides}"
