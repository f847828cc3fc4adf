"""A task from a function of the user's, and examples of its inputs."""

import inspect
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from autoforge.errors import UsageError, suggest
from autoforge.harness import memory
from autoforge.harness.functions import blame, resolve
from autoforge.importing import code
from autoforge.importing.draft import REFERENCE_FILE, Draft, is_scalar, task_name
from autoforge.importing.probe.checking import check
from autoforge.importing.probe.dims import find_domain
from autoforge.importing.probe.signature import describe
from autoforge.importing.probe.trials import Trials, on_device
from autoforge.importing.process import Checked
from autoforge.importing.request import TENSOR_FORM, Example, Request
from autoforge.sources import read_text
from autoforge.task.dtypes import ITEM_BYTES
from autoforge.task.model import Function

Parameter = inspect.Parameter
_BY_POSITION = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)


def import_function(request: Request) -> Checked:
    named, notes = _named(request.source), list[str]()
    function = resolve(named)
    if isinstance(function, type | torch.nn.Module):
        raise UsageError(
            f"{named} is not a function. For a module, write a file in KernelBench's form, with `Model`, "
            "`get_init_inputs()` and `get_inputs()`, and give that file to init."
        )
    parameters = _parameters(function, named)
    examples = _examples(request.example, parameters) if request.example else {}
    given = {name: _as_input(name, value, notes) for name, value in examples.items()} | request.values
    inputs = _bind(named, parameters, given)
    in_order = zip(inputs, parameters.values(), strict=False)
    by_position = [name for name, parameter in in_order if name == parameter.name and parameter.kind in _BY_POSITION]
    by_name = list(inputs)[len(by_position) :]

    def call(*values: Any) -> Any:
        return function(*values[: len(by_position)], **dict(zip(by_name, values[len(by_position) :], strict=True)))

    trials = Trials(call, inputs)
    trials.require_example(str(named), may_allocate=True)
    name = task_name(named.name.rpartition(".")[2])
    signature = describe(inputs, trials, find_domain(trials), {})
    draft = Draft(name, str(named), named.file or named.module, named.name, **vars(signature), notes=notes)
    draft.description = (inspect.getdoc(function) or "").strip().partition("\n\n")[0][:400]
    if not named.file and _is_in_this_folder(named.module):
        draft.pythonpath = [Path.cwd()]
    if by_name:
        _add_adapter(draft, named, [*by_position, *(f"{name}={name}" for name in by_name)])
    return check(draft)


def _named(written: str) -> Function:
    module, _, name = written.rpartition(":")
    module = module.rstrip(":")
    if not module or not name:
        raise UsageError(f"'{written}' must be file.py:function or package.module:function.")
    file = Path(module).expanduser() if module.endswith(".py") or "/" in module else None
    if file:
        read_text(file)  # which says why it can't be read
        file = file.resolve()
    return Function(module, file, name, (file.parent if file else Path.cwd(),), Path(written), 0)


def _is_in_this_folder(module: str) -> bool:
    top = module.partition(".")[0]
    found = sys.modules[top]
    return any(Path(place).parent == Path.cwd() for place in getattr(found, "__path__", [found.__file__ or ""]))


def _parameters(function: Callable[..., Any], named: Function) -> dict[str, Parameter]:
    try:
        parameters = inspect.signature(function).parameters
    except ValueError:
        raise UsageError(
            f"{named} does not tell its arguments. Call it from a Python function, and name that."
        ) from None
    return {name: p for name, p in parameters.items() if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)}


def _examples(written: str, parameters: dict[str, Parameter]) -> dict[str, Any]:
    named = _named(written)
    make = resolve(named)
    try:
        torch.manual_seed(0)
        with on_device("cpu"):
            made = make()
    except (Exception, SystemExit) as error:
        raise blame(named, error, "when it was called with no arguments") from None
    if isinstance(made, dict):
        return made
    values = list(made) if isinstance(made, list | tuple) else [made]
    if len(values) > len(parameters):
        raise UsageError(f"{named} gives {len(values)} inputs, and the function names {len(parameters)} arguments.")
    return dict(zip(parameters, values, strict=False))


def _as_input(name: str, value: Any, notes: list[str]) -> Any:
    if not isinstance(value, torch.Tensor):
        return require_scalar(name, value)
    example = example_of(name, value)
    if not value.is_contiguous() and not example.order:
        notes.append(f"The example of {name} has gaps or repeats in memory. It is contiguous here: add its `strides`.")
    if not value.is_floating_point() and value.dtype != torch.bool and value.numel() and not value.is_meta:
        example.low, example.high, example.range_is_stated = int(value.min()), int(value.max()), False
        if value.dim() == 1 and len(value) > 3 and bool((value.diff() >= 0).all()) and example.low != example.high:
            notes.append(f"The example of {name} ascends, and here it is drawn in any order. Give it a `generator`.")
    return example


def require_scalar(name: str, value: Any) -> Any:
    if not is_scalar(value):
        raise UsageError(
            f"{name} is a {type(value).__name__} that a task can't hold. An input is one tensor, a number, a boolean, "
            "a string, a list of those scalars, or None. Write a function that takes such inputs, and name that."
        )
    return value


def example_of(name: str, tensor: torch.Tensor) -> Example:
    if not memory.is_supported(tensor):
        kind = tensor.dtype if tensor.layout == torch.strided else tensor.layout
        raise UsageError(f"{name} is {kind}. A task takes dense tensors of: {', '.join(ITEM_BYTES)}.")
    order = tuple(sorted(range(tensor.dim()), key=lambda index: -tensor.stride()[index]))
    is_permuted = not tensor.is_contiguous() and tensor.permute(order).is_contiguous()
    return Example(tuple(tensor.shape), memory.dtype_of(tensor), order=order if is_permuted else None)


def _bind(named: Function, parameters: dict[str, Parameter], given: dict[str, Any]) -> dict[str, Any]:
    """The task's inputs: what was given, and the defaults that a task can hold."""
    for name in given:
        if name not in parameters:
            advice = suggest(name, parameters) if parameters else "Name a function that lists its arguments."
            raise UsageError(f"{named} has no argument '{name}'. {advice}")
    if missing := [name for name, p in parameters.items() if name not in given and p.default is p.empty]:
        raise UsageError(
            f"{named} needs an example of {', '.join(missing)}. Give a tensor as NAME={TENSOR_FORM}, and a scalar as "
            "NAME=VALUE. Or name a function that returns the inputs, with --example file.py:function."
        )
    if not any(isinstance(value, Example) for value in given.values()):
        raise UsageError(f"no input of {named} is a tensor. Give one as NAME={TENSOR_FORM}.")
    defaults = {name: p.default for name, p in parameters.items() if p.kind in _BY_POSITION and is_scalar(p.default)}
    return {name: (defaults | given)[name] for name in parameters if name in defaults or name in given}


def _add_adapter(draft: Draft, named: Function, passed: list[str]) -> None:
    module = named.file.stem if named.file else named.module
    if not all(part.isidentifier() for part in module.split(".")) or module == Path(REFERENCE_FILE).stem:
        raise UsageError(
            f"{named} takes some inputs by name only, and a task passes them by position. Rename {module}.py so "
            "that an adapter can import it, or let the function take its inputs by position."
        )
    draft.pythonpath += [named.file.parent] if named.file else []
    draft.module, draft.function = REFERENCE_FILE, draft.name
    draft.files[REFERENCE_FILE] = code.render(
        "call", module=module, function=named.name, name=draft.name, arguments=list(draft.inputs), passed=passed
    )
