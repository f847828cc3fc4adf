"""`merge`."""

import json
from typing import Annotated

import typer

import autoforge
from autoforge.cli.common import Json, Store
from autoforge.errors import counted

app = typer.Typer()


@app.command()
def merge(
    sources: Annotated[list[str], typer.Argument(metavar="SOURCE...", help="A store's file, folder or URL.")],
    store: Store = None,
    as_json: Json = False,
) -> int:
    """Add the records of other stores to this one."""
    merged = autoforge.merge(sources, store=store)
    if as_json:
        print(json.dumps(merged.to_json()))
    elif merged.runs or merged.kernels or merged.results or merged.journal_entries:
        counts = {"run": merged.runs, "kernel": merged.kernels, "result": merged.results}
        counts |= {"journal line": merged.journal_entries}
        print(f"Added to {merged.store}: {', '.join(counted(n, noun) for noun, n in counts.items() if n)}.")
    else:
        print(f"{merged.store} had all of it already.")
    return 0
