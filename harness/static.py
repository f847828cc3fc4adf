"""What can be told from a kernel's text: that it parses, has `run`, and imports only what it may."""

import ast
import symtable
from pathlib import PurePosixPath

from autoforge.harness.protocol import Fault
from autoforge.kernel import Kernel

_HARMLESS = {"__future__", "abc", "collections", "contextlib", "dataclasses", "enum", "functools", "itertools"}
ALLOWED_IMPORTS = _HARMLESS | {"math", "operator", "typing", "warnings", "numpy", "torch", "triton"}


def check_text(kernel: Kernel) -> None:
    files = {kernel.name: kernel.source} if kernel.trusted else {**kernel.imports.files, kernel.name: kernel.source}
    own = {PurePosixPath(name).parts[0].removesuffix(".py") for name in kernel.imports.files}
    for name, source in files.items():
        tree = _parse(name, source)
        for node in ast.walk(tree) if not kernel.trusted else ():
            for module in _top_modules(node):
                if module not in ALLOWED_IMPORTS | own:
                    raise Fault(
                        f"{name}:{getattr(node, 'lineno', 1)}: an untrusted kernel may not import {module}. "
                        "If the kernel is your own, check it with --trusted"
                    )
    names = symtable.symtable(kernel.source, kernel.name, "exec").get_symbols()
    if (
        not any(symbol.get_name() == "run" and symbol.is_local() for symbol in names)
        and "import *" not in kernel.source
    ):
        raise Fault(f"{kernel.name}:1: it has no `run` function, which takes the task's inputs and launches the kernel")


def constants_of(kernel: Kernel) -> set[object]:
    """The literals in its code, apart from its SPACE and its parameters' defaults."""
    statements = [
        statement
        for node in ast.parse(kernel.source).body
        if not ast.unparse(node).startswith("SPACE")
        for statement in (node.body if isinstance(node, ast.FunctionDef) else [node])
    ]
    return {node.value for statement in statements for node in ast.walk(statement) if isinstance(node, ast.Constant)}


def _parse(name: str, source: str) -> ast.Module:
    try:
        tree = ast.parse(source, name)
        compile(tree, name, "exec", dont_inherit=True)
    except SyntaxError as error:
        raise Fault(f"{name}:{error.lineno or 1}: {type(error).__name__}: {error.msg}") from None
    except (ValueError, RecursionError, MemoryError) as error:
        raise Fault(f"{name}:1: it can't be parsed: {error}") from None
    return tree


def _top_modules(node: ast.AST) -> list[str]:
    if isinstance(node, ast.Import):
        return [alias.name.partition(".")[0] for alias in node.names]
    if isinstance(node, ast.ImportFrom) and node.module and not node.level:
        return [node.module.partition(".")[0]]
    return []
