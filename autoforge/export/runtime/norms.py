"""Puts a norm kernel into a model's RMSNorm modules. What it can't serve takes the module's own path."""

import copy
import functools
import math
from collections.abc import Callable
from typing import Any

import torch

from autoforge.export.runtime.operators import Operator
from autoforge.export.runtime.plugging import operators, serves


def replace_norms(operator: Operator, model: torch.nn.Module) -> int:
    norms = [module for module in model.modules() if is_rms_norm(module)]
    for module in norms:
        module.forward = functools.partial(norm_forward(operator), module)
    return len(norms)


def norm_forward(operator: Operator) -> Callable[..., Any]:
    """Its first argument is the module."""
    operators[key := operator.op.name()] = operator
    return functools.partial(_patched_norm, key)


def norm_layer(operator: Operator) -> Callable[[Any, torch.Tensor], Any]:
    """A `forward` for the `kernels` library, which binds it to a module that it has not examined."""
    operators[key := operator.op.name()] = operator
    return lambda module, hidden_states: _patched_norm(key, module, hidden_states)


def _patched_norm(key: str, module: Any, /, *args: Any, **kwargs: Any) -> Any:
    if len(args) == 1 and not kwargs and isinstance(x := args[0], torch.Tensor) and x.dim() and x.is_contiguous():
        # As rows, which suits a task that takes a matrix as well as one that takes any leading dims.
        inputs = x.flatten(0, -2) if x.dim() > 1 else x[None], module.weight, epsilon_of(module)
        if serves(key, inputs, False):
            return operators[key](*inputs).view_as(x)
    return type(module).forward(module, *args, **kwargs)


def epsilon_of(module: Any) -> Any:
    return getattr(module, "variance_epsilon", getattr(module, "eps", None))


def is_rms_norm(module: torch.nn.Module) -> bool:
    """By what it computes, since classes of that name differ: Gemma's, for one, scales by 1 + weight."""
    weight, eps = getattr(module, "weight", None), epsilon_of(module)
    if not isinstance(weight, torch.Tensor) or weight.dim() != 1 or not isinstance(eps, float):
        return False
    if len([*module.parameters(), *module.buffers()]) != 1 or "forward" in vars(module):  # it is already patched
        return False
    rng = torch.Generator().manual_seed(0)
    x, gains = (torch.randn(*shape, len(weight), generator=rng, device="cpu") for shape in ((2, 3), ()))
    x[1] *= math.sqrt(eps)  # rows in which it matters where eps is added
    double = copy.copy(module)
    double._parameters = {"weight": torch.nn.Parameter(gains, requires_grad=False)}
    try:
        found = double.forward(x)
        return torch.allclose(found, torch.rms_norm(x, gains.shape, gains, eps), rtol=1e-3, atol=1e-4)
    except (TypeError, RuntimeError, ValueError, AssertionError):
        return False
