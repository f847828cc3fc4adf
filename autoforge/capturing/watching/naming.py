"""Finds the name by which a task can import one of the program's classes or functions."""

import ast
import functools
import sys
from pathlib import Path
from typing import Any

from autoforge.capturing.watching.tensors import Unfit
from autoforge.export.runtime.applying import import_name
from autoforge.sources import read_text


def home_of(thing: Any) -> tuple[str, str, str | None]:
    """Its module, its name there, and the folder to import from unless it is installed."""
    module, _, name = import_name(thing).partition(":")
    home = sys.modules.get(getattr(thing, "__module__", ""))
    if home is None or getattr(home, name, None) is not thing:
        raise Unfit(f"{name} is not at the top level of a module")
    file = getattr(home, "__file__", None)
    if home.__name__ == "__main__" and not (file and _has_main_guard(file)):
        raise Unfit(f'{name} is in a script that has no `if __name__ == "__main__":`, so importing it would run it')
    if not all(part.isidentifier() for part in module.split(".")):
        raise Unfit(f"{name} is in {module}, which is no name that Python can import")
    if not file or module.partition(".")[0] == "torch":
        return module, name, None
    path = Path(file).absolute()
    root = path.parents[module.count(".") + (path.stem == "__init__")]
    return module, name, None if root.name in ("site-packages", "dist-packages") else str(root)


@functools.cache
def _has_main_guard(file: str) -> bool:
    statements = ast.parse(read_text(Path(file))).body if Path(file).is_file() else []
    return any(isinstance(each, ast.If) and "'__main__'" in ast.unparse(each.test) for each in statements)
