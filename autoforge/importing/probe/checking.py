"""Runs a draft's reference as the judge will, and completes the draft with what that shows."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from autoforge.errors import TaskError, UsageError
from autoforge.harness import inputs, memory
from autoforge.harness.cases import Cases, Recipe, Unusable
from autoforge.harness.reference import Reference
from autoforge.harness.sizes import INTERPRETER, Sampler
from autoforge.importing.draft import Draft
from autoforge.importing.probe.trials import on_device
from autoforge.importing.process import Checked
from autoforge.task.dtypes import is_float
from autoforge.task.load import load_task
from autoforge.task.model import Size, Task

MAX_ELEMENTS = 1 << 25  # of the inputs of one call
MAX_ORACLE_ELEMENTS = 1 << 21  # the tolerance is calibrated by many more calls, in float64
_CPU = torch.device("cpu")


def check(draft: Draft) -> Checked:
    """A draft that can't be loaded, or whose reference is random, raises. Other failures can be edited away."""
    with on_device("cpu"):
        checked = _check(draft)
        ranged = {name: dim for name, dim in draft.dims.items() if isinstance(dim, dict)}
        floors = [f"{name} >= {dim['min']}" for name, dim in ranged.items() if dim["min"] > dim.get("multiple_of", 1)]
        if checked.failure and floors:
            # To suit the interpreter the judge may go under a dim's `min`, but it never breaks a relation.
            firmer = _check(replace(draft, where=draft.where + floors))
            return checked if firmer.failure else firmer
        return checked


def _check(draft: Draft) -> Checked:
    with _loaded(draft) as task:
        sizes = _sizes(task)
        if not sizes:
            draft.notes.append("Even its smallest size is too large for a quick check, so the reference was not run.")
            return Checked(draft, 0)
        try:
            _observe(draft, task, sizes[0])
        except TaskError as error:
            return _failed(draft, task, error.cause)
    with _loaded(draft) as task:
        try:
            for size in sizes:
                Reference(task, size)(list(_draw(task, size).values()))
            if _elements(task, sizes[0]) <= MAX_ORACLE_ELEMENTS:
                Cases(task, _CPU, max_bytes=0).get(Recipe(sizes[0]), seed=0)
        except TaskError as error:
            return _failed(draft, task, error.cause)
        except Unusable as fault:
            return _failed(draft, task, fault.reason)
    return Checked(draft, len(sizes))


def _failed(draft: Draft, task: Task, cause: str) -> Checked:
    """The path to the user's file was written from a scratch folder."""
    return Checked(draft, 0, cause.replace(task.reference.module, Path(task.reference.module).name))


@contextmanager
def _loaded(draft: Draft) -> Iterator[Task]:
    with tempfile.TemporaryDirectory(prefix="autoforge-") as folder:
        yield load_task(draft.write(Path(folder))[0])


def _sizes(task: Task) -> list[Size]:
    """Sizes of the kinds that a kernel will be checked at. The first is the one that the judge starts with."""
    sampler = Sampler(task, task.region(), INTERPRETER, seed=0)
    small = sampler.small()
    more = [*sampler.tiny(), *sampler.shapes([])] if _elements(task, small[0]) <= MAX_ORACLE_ELEMENTS else []
    scalars = [workload.size.scalars for workload in task.workloads]
    # The judge also tries scalars of its own choosing, and passes over those that the reference refuses.
    sizes = [
        Size(size.dims, size.scalars if size.scalars in scalars else scalars[0], size.dtype) for size in small + more
    ]
    return list({size.key: size for size in sizes if _elements(task, size) <= MAX_ELEMENTS}.values())


def _elements(task: Task, size: Size) -> int:
    return sum(spec.elements for spec in task.specs(size).values())


def _draw(task: Task, size: Size) -> dict[str, Any]:
    rng = torch.Generator().manual_seed(0)
    torch.manual_seed(1)
    made = inputs.generate(task, task.generator, size, rng) if task.generator else {}
    values = dict(size.scalars)
    for name, spec in task.specs(size).items():
        values[name] = torch.empty_strided(spec.shape, spec.strides, dtype=memory.torch_dtype(spec.dtype))
        if name in made:
            values[name].copy_(made[name])
        else:
            inputs.fill(values[name], task.tensors[name], size, "", rng)
    return {name: values[name] for name in task.inputs}


def _observe(draft: Draft, task: Task, size: Size) -> None:
    """Find the inputs that the reference changes and those that must be positive, and refuse a random one."""
    given = _draw(task, size)

    def call(seed: int = 0, positive: tuple[str, ...] = ()) -> tuple[list[torch.Tensor], dict[str, Any]]:
        values = {name: x.clone() if isinstance(x, torch.Tensor) else x for name, x in given.items()}
        values |= {name: values[name].abs() for name in positive}
        torch.manual_seed(seed)
        return [result for result in Reference(task, size)(list(values.values())) if result is not None], values

    results, after = call()
    draft.mutates = [name for name in task.tensors if not _same(given[name], after[name])]
    if not all(map(_same, results, call(seed=1)[0])):
        raise UsageError(
            f"{draft.name} gives different results for the same inputs, so no kernel can be held to it. "
            "Pass its random numbers in as an input, or switch its dropout off."
        )
    if _has_nan(results):
        specs = task.specs(size)
        free = [name for name, tensor in task.tensors.items() if not (tensor.min or tensor.max)]
        positive = tuple(name for name in free if is_float(specs[name].dtype) and "float8" not in specs[name].dtype)
        if _has_nan(call(positive=positive)[0]):
            draft.notes.append("The reference gives NaN on random inputs. Give them a `min` and `max`, or a generator.")
            return
        for name in positive:
            if not _has_nan(call(positive=(fewer := tuple(other for other in positive if other != name)))[0]):
                positive = fewer
        for name in positive:
            draft.inputs[name]["min"] = 0
        draft.notes.append(f"The reference gives NaN for negative values of {', '.join(positive)}, hence `min: 0`.")


def _same(a: torch.Tensor, b: torch.Tensor) -> bool:
    return torch.equal(memory.bits(a), memory.bits(b))


def _has_nan(results: list[torch.Tensor]) -> bool:
    return any(bool(result.float().isnan().any()) for result in results)
