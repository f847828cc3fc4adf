"""Random inputs for a size of a task's domain. Torch's global generator is left alone."""

from collections.abc import Callable, Sequence
from typing import Any

import torch

from autoforge.export.runtime.domain import Domain, Form, TensorInput, Values, dense_strides, parsed
from autoforge.export.runtime.results import flatten
from autoforge.export.runtime.routing import Router
from autoforge.export.runtime.table import Phase, Task


def draw_inputs(router: Router, values: Values, device: torch.device, phase: Phase = "forward") -> list[Any]:
    task = router.task
    inputs = draw(task.domain, values, device, router.resolve(task.generator) if task.generator else None)
    for at in task.positions(task.grad) if phase == "backward" else ():
        inputs[at].requires_grad_()
    return inputs


def draw(domain: Domain, values: Values, device: torch.device, generator: Callable[..., Any] | None) -> list[Any]:
    rng = torch.Generator(device).manual_seed(0)
    with device:
        made = generator(dict(values), getattr(torch, values["dtype"]), device, rng) if generator else {}
    inputs = dict(values)
    for name, spec in domain.tensors.items():
        form = spec.form(values)
        content = made.pop(name).reshape(form.shape) if name in made else _random(spec, form, values, rng)
        inputs[name] = _laid_out(content.to(device, getattr(torch, form.dtype)), form.strides)
    return [inputs[name] for name in domain.inputs]


def scratch_copies(task: Task, inputs: Sequence[Any]) -> list[Any]:
    """The same inputs, with copies of those that a call changes."""
    mutated = task.positions(task.mutates)
    return [_laid_out(x.clone(), x.stride()) if at in mutated else x for at, x in enumerate(inputs)]


def exercise(function: Callable[..., Any], task: Task, inputs: Sequence[Any]) -> list[torch.Tensor]:
    """A call's results, then the gradients that its inputs ask for, then the inputs that it changed."""
    results = [leaf for leaf in flatten(function(*inputs)) if leaf is not None]
    if outputs := [result for result in results if result.requires_grad]:
        wanted = [x for x in inputs if isinstance(x, torch.Tensor) and x.requires_grad]
        rng = torch.Generator(outputs[0].device).manual_seed(1)
        upstream = [torch.randn(y.shape, generator=rng, dtype=y.dtype, device=y.device) for y in outputs]
        results += torch.autograd.grad(outputs, wanted, upstream, materialize_grads=True)
    return [tensor.detach() for tensor in (*results, *(inputs[at] for at in task.positions(task.mutates)))]


def _random(spec: TensorInput, form: Form, values: Values, rng: torch.Generator) -> torch.Tensor:
    low, high = (parsed(bound).value(values) if bound else None for bound in (spec.min, spec.max))
    dtype = getattr(torch, form.dtype)
    if not dtype.is_floating_point:
        first = int(min(high or 0, 0) if low is None else low)
        last = int(max(first, 1 if dtype == torch.bool else 100) if high is None else high)
        return torch.randint(first, max(first, last) + 1, form.shape, generator=rng, device=rng.device)
    drawn = torch.empty(form.shape, dtype=dtype if dtype.itemsize > 1 else torch.float16, device=rng.device)
    if low is not None and high is not None:
        return drawn.uniform_(low, high, generator=rng)
    drawn.normal_(generator=rng)
    return drawn.abs_().add_(low) if low is not None else drawn.abs_().neg_().add_(high) if high is not None else drawn


def _laid_out(content: torch.Tensor, strides: tuple[int, ...] | None) -> torch.Tensor:
    strides = strides or dense_strides(content.shape)
    if content.stride() == strides and not content.storage_offset():
        return content
    tensor = content.new_empty_strided(content.shape, strides)
    distinct = tuple(slice(None) if stride else slice(1) for stride in strides)  # a broadcast holds each value once
    tensor[distinct] = content[distinct]
    return tensor
