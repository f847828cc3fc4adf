"""Recognizes the calls of PyTorch's attention, by any back end, that the bundled task computes."""

from typing import Any

import torch

from autoforge.capturing.findings import Subject
from autoforge.capturing.watching.modules import Description

_NAME = "scaled_dot_product_attention"


def is_attention(op: Any) -> bool:
    return "scaled_dot_product" in op.__name__ and "backward" not in op.__name__


def describe_attention(call: dict[str, Any]) -> Description:
    q, k, v, scale = call["query"], call["key"], call["value"], call.get("scale")
    differences = {
        "a mask": call.get("attn_mask") is not None or call.get("attn_bias") is not None,
        "dropout": bool(call.get("dropout_p")),
        "another scale": scale is not None and abs(scale * scale * q.shape[-1] - 1) > 1e-6,
        "keys of another shape": q.dim() != 4 or k.shape != v.shape or q.shape[::2] != k.shape[::2],
        "heads that are not 64, 128 or 256 wide": q.shape[-1] not in (64, 128, 256),
        "no 16-bit dtype": q.dtype not in (torch.float16, torch.bfloat16),
    }
    if found := [words for words, differs in differences.items() if differs]:
        obstacle = f"unlike the bundled attention, it has {' and '.join(found)}"
        return Subject("op", "attention", _NAME, obstacle=obstacle), [q, k, v], ()
    subject = Subject("op", "attention", _NAME, ("q", "k", "v"), bundled="attention")
    return subject, [q, k, v], (("causal", bool(call.get("is_causal"))),)
