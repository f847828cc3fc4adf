"""`export` and `verify`."""

import typer

app = typer.Typer()
