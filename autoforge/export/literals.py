"""Writes values as Python source. Whatever text they hold stays inside string literals."""

import dataclasses
import math
import re
import textwrap
from collections.abc import Iterator
from typing import Any

from autoforge.export.runtime.domain import UNBOUNDED

WIDTH, INDENT = 120, "    "
_BRACKETS: dict[type, str] = {dict: "{}", list: "[]", tuple: "()"}


def literal(value: Any, depth: int = 0, used: int = 0) -> str:
    """On one line if it fits after `used` columns, and otherwise with a line for each part."""
    flat = one_line(value)
    if len(INDENT) * depth + used + len(flat) < WIDTH or not (nested := _parts(value)):
        return flat
    opening, parts, closing = nested
    lines = [f"{INDENT * (depth + 1)}{label}{literal(part, depth + 1, len(label))}," for label, part in parts]
    return "\n".join([opening, *lines, INDENT * depth + closing])


def one_line(value: Any) -> str:
    if nested := _parts(value):
        opening, parts, closing = nested
        comma = "," * (isinstance(value, tuple) and len(value) == 1)
        return opening + ", ".join(label + one_line(part) for label, part in parts) + comma + closing
    if isinstance(value, str):
        return repr(value) if '"' in value else f'"{repr(value)[1:-1]}"'
    if isinstance(value, range):
        stop = "UNBOUNDED" if value.stop == UNBOUNDED else value.stop
        return f"range({value.start}, {stop}{f', {value.step}' * (value.step != 1)})"
    if isinstance(value, float) and not math.isfinite(value):
        return f'float("{value}")'
    if value is None or type(value) in (bool, int, float):
        return repr(value)
    raise TypeError(f"a {type(value).__name__} has no literal")


def docstring(text: str) -> str:
    words = " ".join(text.split())
    if not words.isprintable() or re.search(r'["\\]', words):
        return repr(words)
    return '"""' + f"\n{INDENT}".join(textwrap.wrap(words, WIDTH - 12)) + '"""'


def classes_in(value: Any) -> Iterator[type]:
    """The dataclasses that its literal names."""
    if dataclasses.is_dataclass(value):
        yield type(value)
    for _, part in nested[1] if (nested := _parts(value)) else ():
        yield from classes_in(part)


def _parts(value: Any) -> tuple[str, list[tuple[str, Any]], str] | None:
    if dataclasses.is_dataclass(value):
        fields = [(field, getattr(value, field.name)) for field in dataclasses.fields(value)]
        return f"{type(value).__name__}(", [(f"{f.name}=", part) for f, part in fields if part != _default(f)], ")"
    if not (brackets := _BRACKETS.get(type(value))):
        return None
    if isinstance(value, dict):
        return brackets[0], [(f"{one_line(key)}: ", part) for key, part in value.items()], brackets[1]
    return brackets[0], [("", part) for part in value], brackets[1]


def _default(field: dataclasses.Field[Any]) -> Any:
    return field.default if field.default_factory is dataclasses.MISSING else field.default_factory()
