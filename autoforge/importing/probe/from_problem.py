"""A task from a KernelBench problem: a `Model`, with `get_init_inputs` and `get_inputs`."""

import inspect
import itertools
import re
import sys
import types
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch

from autoforge.errors import UsageError
from autoforge.harness.functions import first_lines
from autoforge.importing import code
from autoforge.importing.draft import REFERENCE_FILE, Draft, task_name
from autoforge.importing.probe.checking import check
from autoforge.importing.probe.dims import Axis, find_domain
from autoforge.importing.probe.from_function import example_of, require_scalar
from autoforge.importing.probe.origins import Origin, Origins
from autoforge.importing.probe.signature import describe
from autoforge.importing.probe.trials import Trials, on_device
from autoforge.importing.process import Checked
from autoforge.importing.request import Example, Request
from autoforge.sources import read_text

_PARTS = ("Model", "get_init_inputs", "get_inputs")
_DROPOUTS = ("Dropout", "AlphaDropout", "FeatureAlphaDropout", "MultiheadAttention", "RReLU")
MAX_WINDOW = 11  # a parameter's extent up to this, past its first two dims, is a filter's


def import_problem(request: Request) -> Checked:
    path = Path(request.source).expanduser()
    problem = _Problem(path)
    wrapped = _run(problem.reference({}).decode(), path)
    recipes = {name: getattr(wrapped, f"draw_{name}") for name in problem.recipes}
    trials = Trials(wrapped.model_forward, problem.inputs, recipes)
    trials.require_example(f"the model in {path}", may_allocate=False)
    signature = describe(problem.inputs, trials, find_domain(trials, problem.is_window), problem.constants)
    level = path.resolve().parent.name
    draft = Draft(
        task_name(re.sub(r"^\d+_", "", path.stem)).lower(),
        f"the KernelBench problem {path.name}",
        REFERENCE_FILE,
        "model_forward",
        **vars(signature),
        description=problem.description,
        solves={"kernelbench": f"{level}/{path.name}" if re.fullmatch(r"level\d+", level) else path.name},
        generator="structured_inputs" if recipes else None,
        notes=problem.notes,
    )
    shapes = {name: code.in_python(signature.inputs[name]["shape"]) for name in recipes}
    draft.files[REFERENCE_FILE] = problem.reference(shapes)
    return check(draft)


class _Problem:
    """A problem's model and inputs, built on the meta device."""

    def __init__(self, path: Path) -> None:
        self._source = read_text(path)
        module = _run(self._source, path)
        if missing := [part for part in _PARTS if not hasattr(module, part)]:
            raise UsageError(
                f"{path} is not a KernelBench problem, since it has no {' or '.join(missing)}. "
                f"To start from a function, name it: {path}:FUNCTION."
            )
        try:
            with on_device("meta"), Origins() as self._origins:
                model, arguments = module.Model(*module.get_init_inputs()), list(module.get_inputs())
        except (Exception, SystemExit) as error:
            cause = f"{type(error).__name__}: {first_lines(error)}"
            raise UsageError(f"{path}: making the model and its inputs without their values raised {cause}") from None
        self.description = " ".join((module.Model.__doc__ or "").strip().partition("\n\n")[0].split())
        self.constants = _constants(module)
        self.inputs: dict[str, Any] = {}
        self.recipes: dict[str, list[str]] = {}
        self.notes: list[str] = []
        self._state: dict[str, str] = {}
        self._dropouts = [name for name, part in model.named_modules() if _is_random(part)]
        for name, value in zip(_argument_names(model), arguments, strict=False):
            self._add_argument(self._fresh(name), value)
        self._arguments = list(self.inputs)
        for name, tensor in _state_of(model):
            self._add_state(name, tensor)
        if self._dropouts:
            self.notes.append(
                f"No kernel can match random numbers, so these are in eval mode: {', '.join(self._dropouts)}."
            )

    def reference(self, shapes: dict[str, str]) -> bytes:
        parts = {"arguments": self._arguments, "state": self._state, "dropouts": self._dropouts}
        return code.render("problem", source=self._source, recipes=self.recipes, shapes=shapes, **parts)

    def is_window(self, axis: Axis) -> bool:
        name, index = axis
        return name in self._state and index >= 2 and self.inputs[name].shape[index] <= MAX_WINDOW

    def _fresh(self, name: str) -> str:
        return code.fresh_name(name, {*self.inputs, "torch", "_model", "_state"})

    def _add_argument(self, name: str, value: Any) -> None:
        if not isinstance(value, torch.Tensor):
            self.inputs[name] = require_scalar(name, value)
            return
        origin = self._origins.of(value)
        # Values from 0 to 1 would pass the identity as a ReLU, so plain `rand` gives way to normal values.
        self.inputs[name] = _example(name, value, origin, keep_range=(origin.low, origin.high) != (0, 1))
        if origin.kind == "computed" and (recipe := origin.recipe(tuple(value.shape))):
            self.recipes[name] = recipe
        elif origin.kind in ("computed", "constant"):
            self._note_lost_structure(name)

    def _add_state(self, path: str, tensor: torch.Tensor) -> None:
        name, origin = self._fresh(path), self._origins.of(tensor)
        self._state[name], self.inputs[name] = path, _example(name, tensor, origin, keep_range=True)
        if path.endswith("running_var"):
            self.inputs[name].low = 0
        if origin.kind == "computed" and not isinstance(tensor, torch.nn.Parameter):
            self._note_lost_structure(name)

    def _note_lost_structure(self, name: str) -> None:
        self.notes.append(f"The problem gives {name} particular values, and here it is random. Give it a `generator`.")


def _example(name: str, tensor: torch.Tensor, origin: Origin, keep_range: bool) -> Example:
    example = example_of(name, tensor)
    if origin.kind == "integers" and tensor.dtype != torch.bool:
        example.low, example.high = origin.low, origin.high
    elif origin.kind == "uniform" and keep_range:
        example.low, example.high = (float(f"{bound:.3g}") for bound in (origin.low, origin.high))
    return example


def _run(source: str, path: Path) -> types.ModuleType:
    module = sys.modules["autoforge_problem"] = types.ModuleType("autoforge_problem")
    try:
        with on_device("meta"):
            exec(compile(source, str(path), "exec", dont_inherit=True), vars(module))
    except (Exception, SystemExit) as error:
        raise UsageError(f"{path} raised {type(error).__name__} while it was imported: {first_lines(error)}") from None
    return module


def _argument_names(model: torch.nn.Module) -> Iterator[str]:
    for name, parameter in inspect.signature(model.forward).parameters.items():
        if parameter.kind is parameter.VAR_POSITIONAL:
            yield from (f"{name}_{number}" for number in itertools.count())
        yield name
    yield from itertools.repeat("extra")  # the model's own error will say that there are too many


def _state_of(model: torch.nn.Module) -> Iterator[tuple[str, torch.Tensor]]:
    yield from model.named_parameters()
    yield from model.named_buffers()
    for prefix, part in model.named_modules():
        held = ((name, value) for name, value in vars(part).items() if isinstance(value, torch.Tensor))
        yield from ((f"{prefix}.{name}".lstrip("."), value) for name, value in held)


def _is_random(part: torch.nn.Module) -> bool:
    kind = type(part)
    is_torchs = kind.__module__.startswith("torch.nn")
    return is_torchs and kind.__name__.startswith(_DROPOUTS) and getattr(part, "p", getattr(part, "dropout", 1)) > 0


def _constants(module: types.ModuleType) -> dict[str, int]:
    """The module's whole numbers, in the order that its inputs use them."""
    used = [name for part in _PARTS[:0:-1] for name in inspect.unwrap(getattr(module, part)).__code__.co_names]
    return {name: value for name in [*used, *vars(module)] if type(value := getattr(module, name, None)) is int}
