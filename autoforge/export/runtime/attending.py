"""Puts attention kernels into `transformers` models. What they can't serve takes the model's own path."""

import importlib
from collections.abc import Sequence
from typing import Any

import torch

from autoforge.export.runtime.operators import Operator
from autoforge.export.runtime.padding import sequence_starts
from autoforge.export.runtime.plugging import operators, serves

# What models pass to an attention function, and that changes nothing once there is no mask.
_HARMLESS = frozenset(
    {"position_ids", "cache_position", "use_cache", "sliding_window", "num_items_in_batch", "output_hidden_states"}
)
_READ = frozenset({"scaling", "is_causal"})
_PACKING = "_sequence_starts"


def register_attention(dense: Operator | None, packed: Operator | None, model: Any) -> str:
    """`dense` takes batches with no mask, and `packed` those with padding. There is at least one of them."""
    transformers = importlib.import_module("transformers")
    given = {operator.op.name(): operator for operator in (dense, packed) if operator}
    operators.update(given)
    dense_key = dense.op.name() if dense else None
    # With "sdpa" in the name, transformers refuses a model that has no such path. "flash" would ask for FlashAttention.
    name = f"{next(iter(given.values())).op.namespace}_sdpa".replace("flash", "Flash")
    own_path, own_mask = transformers.AttentionInterface()["sdpa"], transformers.AttentionMaskInterface()["sdpa"]

    def attention(
        module: Any, query: Any, key: Any, value: Any, attention_mask: Any, dropout: float = 0.0, **options: Any
    ) -> Any:
        options["dropout"] = dropout
        causal = options.get("is_causal")
        causal = bool(getattr(module, "is_causal", True) if causal is None else causal)
        tensors, out = (query, key, value), None
        if _is_plain_attention(*tensors, options):
            if attention_mask is None and dense_key:
                out = _by_kernel(dense_key, tensors, causal)
                out = None if out is None else out.transpose(1, 2).contiguous()
            elif attention_mask is not None and packed and not torch.compiler.is_compiling():
                out = _without_padding(packed, tensors, attention_mask)
        return own_path(module, *tensors, attention_mask, **options) if out is None else (out, None)

    def make_mask(*args: Any, **kwargs: Any) -> Any:
        mask = own_mask(*args, **kwargs)
        if packed and isinstance(mask, torch.Tensor) and not torch.compiler.is_compiling():
            vars(mask)[_PACKING] = []  # it lasts for one pass and nothing changes it, so the layers can share a reading
        return mask

    transformers.AttentionInterface.register(name, attention)
    # Without this no mask is built, and padding is attended to. It gives None wherever the mask is merely causal.
    transformers.AttentionMaskInterface.register(name, make_mask)
    if model is not None:
        model.set_attn_implementation(name)
    return name


def _by_kernel(key: str, tensors: Sequence[torch.Tensor], *rest: Any) -> Any:
    """On the tensors as they lie if the task has their layout, and otherwise on copies. None if no kernel serves."""
    operator = operators[key]
    if not torch.compiler.is_compiling() and (found := operator.may_serve((*tensors, *rest))):
        return operator(*tensors, *rest) if found.runs == "kernel" else None
    return operator(*(x.contiguous() for x in tensors), *rest) if serves(key, (*tensors, *rest), True) else None


def _without_padding(packed: Operator, tensors: Sequence[torch.Tensor], mask: torch.Tensor) -> Any:
    batch, heads, length, width = tensors[0].shape
    reading = vars(mask).get(_PACKING)
    if reading is None or (mask.shape, mask.dtype) != ((batch, 1, length, length), torch.bool):
        return None
    if mask.is_cuda and torch.cuda.is_current_stream_capturing():  # reading the mask waits for the GPU
        return None
    if not reading:
        reading.append(sequence_starts(mask))
    if reading[0] is None:
        return None
    out = _by_kernel(packed.op.name(), [x.transpose(1, 2).flatten(0, 1) for x in tensors], reading[0], True)
    return None if out is None else out.reshape(batch, length, heads, width)


def _is_plain_attention(query: Any, key: Any, value: Any, options: dict[str, Any]) -> bool:
    if query.shape[2] != key.shape[2] or key.shape != value.shape or query.shape[0] != key.shape[0]:
        return False
    scaling = options.get("scaling")
    if scaling is not None and abs(scaling * scaling * query.shape[3] - 1) > 1e-6:
        return False
    others = [value for name, value in options.items() if name not in _HARMLESS and name not in _READ]
    return all(value is None or (isinstance(value, (bool, int, float)) and not value) for value in others)
