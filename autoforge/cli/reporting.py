"""`report`."""

import json
from typing import Annotated

import typer

import autoforge
from autoforge.cli.common import TASK_HELP, Json, Store
from autoforge.errors import counted

app = typer.Typer()


@app.command()
def report(
    tasks: Annotated[
        list[str] | None, typer.Argument(metavar="[TASK]...", help=f"{TASK_HELP} Default: all that are stored.")
    ] = None,
    out: Annotated[str, typer.Option(metavar="FILE", help="The page. It may replace an earlier one.")] = "report.html",
    store: Store = None,
    as_json: Json = False,
) -> int:
    """Draw the store as one HTML page that works offline."""
    page = autoforge.report(*tasks or [], out=out, store=store)
    if as_json:
        print(json.dumps(page.to_json()))
    else:
        contents = counted(len(page.tasks), "task") if page.tasks else "no results yet"
        print(f"Wrote {page.path} ({page.bytes / 1e6:.1f} MB), with {contents}.")
    return 0
