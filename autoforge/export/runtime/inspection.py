"""Finds out, by running a reference on small inputs, what a package must say of it. Only `export` uses this."""

import contextlib
import inspect
from collections.abc import Callable, Sequence
from typing import Any

import torch

from autoforge.export.runtime.devices import dtype_name
from autoforge.export.runtime.domain import Domain, ScalarInput, Values
from autoforge.export.runtime.results import new_tensors
from autoforge.export.runtime.samples import draw
from autoforge.export.runtime.table import TENSOR, Like, Named, Role

Sample = tuple[list[Any], Any]  # a call's inputs, and its result


def sample(
    domain: Domain, values: Values, reference: Callable[..., Any], generator: Callable[..., Any] | None
) -> Sample:
    try:
        return (inputs := draw(domain, values, torch.device("cpu"), generator)), reference(*inputs)
    except Exception:
        if not torch.cuda.is_available():
            raise
    return (inputs := draw(domain, values, torch.device("cuda"), generator)), reference(*inputs)


def outline_of(result: Any, mutated: dict[int, torch.Tensor]) -> Any:
    if isinstance(result, dict):
        return {key: outline_of(part, mutated) for key, part in result.items()}
    if isinstance(result, tuple | list):
        parts = [outline_of(part, mutated) for part in result]
        if names := getattr(result, "__match_args__", None):  # torch's own named results have no `_fields`
            return Named(type(result).__name__, dict(zip(names, parts, strict=True)))
        return parts if isinstance(result, list) else tuple(parts)
    return None if result is None else next((at for at, x in mutated.items() if x is result), TENSOR)


def needs_values(reference: Callable[..., Any], inputs: Sequence[Any]) -> bool:
    """Whether it reads its tensors on the host, so that a tracer can't run it for its results' shapes."""
    try:
        reference(*(x.to("meta") if isinstance(x, torch.Tensor) else x for x in inputs))
    except Exception:
        return True
    return False


def likenesses(samples: Sequence[Sample], outline: Any) -> tuple[Like, ...] | None:
    """Each result's form in terms of the inputs', if one rule explains all the samples."""
    calls = [inputs for inputs, _ in samples]
    tensors = [at for at, x in enumerate(calls[0]) if isinstance(x, torch.Tensor)]

    def explain(found: list[Any], rules: Sequence[Any], apply: Callable[[list[Any], Any], Any]) -> Any:
        return next((rule for rule in rules if found == [apply(inputs, rule) for inputs in calls]), None)

    axes = [(at, -axis) for at in tensors for axis in range(1, min(inputs[at].dim() for inputs in calls) + 1)]
    likes = []
    for results in zip(*(new_tensors(outline, result) for _, result in samples), strict=True):
        shapes, dtypes = [x.shape for x in results], [x.dtype for x in results]
        extents = explain(shapes, tensors, lambda inputs, at: inputs[at].shape)
        if extents is None and len(set(map(len, shapes))) == 1:
            extents = tuple(
                explain(list(column), axes, lambda inputs, rule: inputs[rule[0]].shape[rule[1]])
                or (column[0] if len(set(column)) == 1 else None)
                for column in zip(*shapes, strict=True)
            )
        if extents is None or (isinstance(extents, tuple) and None in extents):
            return None
        source = explain(dtypes, tensors, lambda inputs, at: inputs[at].dtype)
        likes.append(Like(extents, dtype_name(dtypes[0]) if source is None else source))
    return tuple(likes)


def role_of(domain: Domain, reference: Callable[..., Any]) -> Role | None:
    """What a model could use it as, judged by what it computes and not by its name."""
    rng = torch.Generator().manual_seed(0)
    q, k, v = (torch.randn(2, heads, 5, 8, generator=rng) for heads in (4, 2, 2))
    x, weight = q / 8, v[0, 0, 0]
    attend = torch.nn.functional.scaled_dot_product_attention
    kinds = [spec.schema if isinstance(spec, ScalarInput) else TENSOR for spec in domain.inputs.values()]
    if kinds == [TENSOR, TENSOR, "float"]:
        trials = [((x.flatten(0, 2), weight, eps), torch.rms_norm(x, [8], weight, eps).flatten(0, 2)) for eps in (0.5, 0.0)]
        return "rms_norm" if _computes(reference, trials) else None
    if kinds == [TENSOR, TENSOR, TENSOR, "bool"]:
        k, v = (each.repeat_interleave(2, 1) for each in (k, v))
        calls = [((q, k, v, causal), attend(q, k, v, is_causal=causal)) for causal in (True, False)]
        grouped = (q, k[:, ::2], v[:, ::2], True), calls[0][1]
        shares_heads = len({spec.shape[1:2] for spec in domain.tensors.values()}) > 1
        return "attention" if _computes(reference, [*calls, *[grouped] * shares_heads]) else None
    return None


def parameters_of(reference: Callable[..., Any]) -> list[inspect.Parameter]:
    with contextlib.suppress(TypeError, ValueError):  # a built-in function has no signature
        return list(inspect.signature(reference).parameters.values())
    return []


def _computes(reference: Callable[..., Any], trials: Sequence[tuple[Sequence[Any], torch.Tensor]]) -> bool:
    try:
        found = [(reference(*inputs), wanted) for inputs, wanted in trials]
        return all(y.shape == wanted.shape and torch.allclose(y.float(), wanted, 0.01, 0.01) for y, wanted in found)
    except Exception:
        return False
