"""Puts an attention kernel and a norm into `transformers` models. What they can't serve takes the model's own path."""

import copy
import functools
import importlib
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch

from autoforge.export.runtime.devices import Kinds, kinds_of
from autoforge.export.runtime.domain import Outside
from autoforge.export.runtime.operators import Operator

# What models pass to an attention function, and that changes nothing once there is no mask.
_HARMLESS = frozenset(
    {"position_ids", "cache_position", "use_cache", "sliding_window", "num_items_in_batch", "output_hidden_states"}
)
_READ = frozenset({"scaling", "is_causal"})
_operators: dict[str, Operator] = {}  # by name, so that a patched model can be copied


def register_attention(operator: Operator, model: Any) -> str:
    transformers = importlib.import_module("transformers")
    # With "sdpa" in the name, transformers refuses a model that has no such path. "flash" would ask for FlashAttention.
    name = f"{operator.op.namespace}_sdpa".replace("flash", "Flash")
    own_path = transformers.AttentionInterface()["sdpa"]
    _operators[handle := operator.op.name()] = operator

    def attention(
        module: Any, query: Any, key: Any, value: Any, attention_mask: Any, dropout: float = 0.0, **options: Any
    ) -> Any:
        options["dropout"] = dropout
        causal = options.get("is_causal")
        causal = bool(getattr(module, "is_causal", True) if causal is None else causal)
        tensors = query, key, value
        if (
            attention_mask is None
            and _is_plain_attention(*tensors, options)
            and _serves(handle, (*tensors, causal), True)
        ):
            return operator(*(x.contiguous() for x in tensors), causal).transpose(1, 2).contiguous(), None
        return own_path(module, *tensors, attention_mask, **options)

    transformers.AttentionInterface.register(name, attention)
    # Without this no mask is built, and padding is attended to. It gives None wherever the mask is merely causal.
    transformers.AttentionMaskInterface.register(name, transformers.AttentionMaskInterface()["sdpa"])
    if model is not None:
        model.set_attn_implementation(name)
    return name


def replace_norms(operator: Operator, model: torch.nn.Module) -> int:
    _operators[key := operator.op.name()] = operator
    norms = [module for module in model.modules() if _is_rms_norm(module)]
    for module in norms:
        module.forward = functools.partial(_patched_norm, key, module)
    return len(norms)


def norm_layer(operator: Operator) -> Callable[[Any, torch.Tensor], Any]:
    """A `forward` for the `kernels` library, which binds it to a module that it has not examined."""
    _operators[key := operator.op.name()] = operator
    return lambda module, hidden_states: _patched_norm(key, module, hidden_states)


def _patched_norm(key: str, module: Any, /, *args: Any, **kwargs: Any) -> Any:
    if len(args) == 1 and not kwargs and isinstance(x := args[0], torch.Tensor) and x.dim() and x.is_contiguous():
        # As rows, which suits a task that takes a matrix as well as one that takes any leading dims.
        inputs = x.flatten(0, -2) if x.dim() > 1 else x[None], module.weight, _epsilon(module)
        if _serves(key, inputs, False):
            return _operators[key](*inputs).view_as(x)
    return type(module).forward(module, *args, **kwargs)


def _serves(key: str, inputs: Sequence[Any], as_copies: bool) -> bool:
    """Copies are worth making only for a kernel. While tracing, sizes are left for the operator to judge."""
    if torch.compiler.is_compiling():
        return _suits(key, kinds_of(inputs))
    found = _operators[key].may_serve(inputs, as_copies)
    return found is not None and (found.runs == "kernel" or not as_copies)


def _suits(key: str, kinds: Kinds) -> bool:
    try:
        _operators[key].router.check_kinds(kinds)
    except Outside:
        return False
    return True


# As torch.compiler.assume_constant_result does, without importing the compiler.
_suits._dynamo_marked_constant = True  # type: ignore[attr-defined]


def _is_plain_attention(query: Any, key: Any, value: Any, options: dict[str, Any]) -> bool:
    if query.shape[2] != key.shape[2] or key.shape != value.shape or query.shape[0] != key.shape[0]:
        return False
    scaling = options.get("scaling")
    if scaling is not None and abs(scaling * scaling * query.shape[3] - 1) > 1e-6:
        return False
    others = [value for name, value in options.items() if name not in _HARMLESS and name not in _READ]
    return all(value is None or (isinstance(value, (bool, int, float)) and not value) for value in others)


def _epsilon(module: Any) -> Any:
    return getattr(module, "variance_epsilon", getattr(module, "eps", None))


def _is_rms_norm(module: torch.nn.Module) -> bool:
    """By what it computes, since classes of that name differ: Gemma's, for one, scales by 1 + weight."""
    weight, eps = getattr(module, "weight", None), _epsilon(module)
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
