"""Takes apart the reference that `init` wrote for a KernelBench problem. Nothing in it is run."""

import ast
from dataclasses import dataclass

from autoforge.errors import UsageError
from autoforge.sources import read_text
from autoforge.task.model import Task

_DEFINITIONS = (ast.FunctionDef, ast.ClassDef)


@dataclass(frozen=True)
class Problem:
    source: str
    constructor: list[ast.stmt]  # `Model` without its `forward`, and what that needs
    arguments: list[str]  # the task's inputs that `forward` is given
    state: list[str]  # for each of the others, its path in the model
    has_dropout: bool


def read_problem(task: Task) -> Problem:
    body = _statements(task)
    end = next((at for at, node in enumerate(body) if isinstance(node, ast.With) and "_model" in _bound(node)), 0)
    problem, added = body[:end], body[end:]
    function = next((n for n in added if isinstance(n, ast.FunctionDef) and n.name == task.reference.name), None)
    inputs = [parameter.arg for parameter in function.args.args] if function else []
    state = _state(function) if function else {}
    arguments = [name for name in inputs if name not in state]
    if not any("Model" in _bound(node) for node in problem) or [*arguments, *state] != list(task.inputs):
        raise UsageError(
            f"{task.name}'s reference and inputs are no longer as `autoforge init` wrote them, so the inputs can't "
            "be matched to the model's parameters. Run init on the problem again."
        )
    source = "\n".join(map(ast.unparse, problem))
    has_dropout = any(isinstance(node, ast.Expr) and ast.unparse(node).endswith(".eval()") for node in added)
    return Problem(source, _needed_by("Model", _without_forward(problem)), arguments, [*state.values()], has_dropout)


def _statements(task: Task) -> list[ast.stmt]:
    try:
        return ast.parse(read_text(task.reference.file)).body if task.reference.file else []
    except (SyntaxError, ValueError):
        return []


def _state(function: ast.FunctionDef) -> dict[str, str]:
    match function.body:
        case [ast.Assign([ast.Name("_state")], ast.Dict(paths, inputs)), *_]:
            pairs = zip(inputs, paths, strict=True)
            return {ast.unparse(name): str(path.value) for name, path in pairs if isinstance(path, ast.Constant)}
    return {}


def _without_forward(statements: list[ast.stmt]) -> list[ast.stmt]:
    """So that no path leads from a solution to the reference's arithmetic."""
    for node in ast.walk(ast.Module(statements, [])):
        if isinstance(node, ast.ClassDef):
            kept = [part for part in node.body if not (isinstance(part, ast.FunctionDef) and part.name == "forward")]
            node.body = kept or [ast.Expr(ast.Constant(...))]
    return statements


def _needed_by(name: str, statements: list[ast.stmt]) -> list[ast.stmt]:
    """A statement that binds no name is there for its effect, and stays."""
    kept = {at for at, node in enumerate(statements) if not _bound(node)}
    while True:
        needed = {name, *(n.id for at in kept for n in ast.walk(statements[at]) if isinstance(n, ast.Name))}
        if not (more := {at for at, node in enumerate(statements) if _bound(node) & needed} - kept):
            return [statements[at] for at in sorted(kept)]
        kept |= more


def _bound(node: ast.AST) -> set[str]:
    if isinstance(node, _DEFINITIONS):
        return {node.name}
    if isinstance(node, ast.alias):
        return {(node.asname or node.name).partition(".")[0]}
    if isinstance(node, ast.Name):
        return {node.id} if isinstance(node.ctx, ast.Store) else set()
    if isinstance(node, ast.Attribute | ast.Subscript) and isinstance(node.ctx, ast.Store):
        return {part.id for part in ast.walk(node.value) if isinstance(part, ast.Name)}
    return {name for child in ast.iter_child_nodes(node) for name in _bound(child)}
