"""The files that prompts are made from: our templates and playbook, under any that a user puts in their place."""

import ast
import functools
import importlib.util
import re
from pathlib import Path
from typing import Any

import jinja2

from autoforge.errors import UsageError, suggest
from autoforge.sources import PathLike, package_version, read_text

OURS = [Path(__file__).parent / "templates", Path(__file__).parent / "playbook"]


class Templates:
    def __init__(self, folder: PathLike | None = None) -> None:
        paths = {path.name: path for ours in OURS for path in ours.glob("*.md")}
        self._overrides = _overrides(Path(folder).expanduser(), paths) if folder else {}
        self._environment = jinja2.Environment(
            loader=jinja2.DictLoader({name: read_text(path) for name, path in (paths | self._overrides).items()}),
            undefined=jinja2.StrictUndefined,
            trim_blocks=True,
            lstrip_blocks=True,
        )
        self._environment.filters["fenced"] = fenced
        self._environment.globals["installed_names"] = installed_names
        for name, path in self._overrides.items():
            try:
                self._environment.get_template(name)
            except jinja2.TemplateSyntaxError as error:
                raise UsageError(f"{path}:{error.lineno}: {error.message}") from None

    def render(self, name: str, /, **values: Any) -> str:
        """Values are only ever inserted, so a kernel's or a model's text is never run as a template."""
        try:
            return self._environment.get_template(name).render(values).strip()
        except Exception as error:
            if not self._overrides:
                raise
            raise UsageError(f"the template {self._overrides.get(name, name)} can't be filled in: {error}") from None


def fenced(text: str, language: str = "python") -> str:
    """In a fence that nothing within it can close."""
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}{language}\n{text.rstrip()}\n{fence}"


@functools.cache
def installed_names(module: str, version: str) -> str:
    """What a module of Triton offers, read from its source. Empty unless this machine has that version."""
    spec = importlib.util.find_spec("triton")
    if spec is None or spec.origin is None or package_version("triton") != version:
        return ""
    base = Path(spec.origin).parent.parent.joinpath(*module.split("."))
    path = next((path for path in (base / "__init__.py", base.with_suffix(".py")) if path.is_file()), None)
    body = ast.parse(read_text(path)).body if path else []
    names = [node.name for node in body if isinstance(node, ast.FunctionDef | ast.ClassDef)]
    names += [
        a.asname or a.name for node in body if isinstance(node, ast.ImportFrom) and node.level for a in node.names
    ]
    return ", ".join(sorted({name for name in names if not name.startswith("_")}))


def _overrides(folder: Path, ours: dict[str, Path]) -> dict[str, Path]:
    found = {path.name: path for path in sorted(folder.glob("*.md"))}
    if not found:
        raise UsageError(f"--prompts: {folder} is no folder with a template in it. Copy ours from {OURS[0]}.")
    for name in found.keys() - ours.keys():
        raise UsageError(f"--prompts: {found[name]} replaces no template. {suggest(name, sorted(ours))}")
    return found
