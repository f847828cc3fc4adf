"""Writes the Python that goes beside a task."""

import ast
import keyword
import re
from collections.abc import Container
from pathlib import Path

import jinja2

_TEMPLATES = jinja2.Environment(
    loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    keep_trailing_newline=True,
)
_TEMPLATES.filters["literal"] = repr


def render(template: str, **values: object) -> bytes:
    return _TEMPLATES.get_template(f"{template}.py.jinja").render(values).encode()


def fresh_name(wanted: str, taken: Container[str]) -> str:
    """An identifier like the one wanted."""
    name = re.sub(r"\W", "_", wanted)
    name = name if name.isidentifier() else f"_{name}"
    while name in taken or keyword.iskeyword(name):
        name += "_"
    return name


def in_python(extent: str | int | list[str | int]) -> str:
    """A task's expression, or a list of them, as a generator would work it out from its `dims`."""
    if isinstance(extent, list):
        return f"[{', '.join(map(in_python, extent))}]"
    code = ast.unparse(_FromDims().visit(ast.parse(str(extent), mode="eval")))
    return f"int({code})" if "/" in code.replace("//", "") else code


class _FromDims(ast.NodeTransformer):
    def visit_Name(self, node: ast.Name) -> ast.expr:
        return node if node.id in ("min", "max") else ast.Subscript(ast.Name("dims"), ast.Constant(node.id))
