"""Takes results apart, and puts them together in the reference's own nesting."""

from collections.abc import Iterator, Sequence
from typing import Any

from autoforge.export.runtime.table import TENSOR, Named


def flatten(nested: Any) -> list[Any]:
    """The leaves of a result or an outline. A dict's are in the order of its keys, as when kernels were judged."""
    if isinstance(nested, Named):
        return flatten(list(nested.fields.values()))
    if isinstance(nested, dict):
        return flatten([value for _, value in sorted(nested.items())])
    if isinstance(nested, (tuple, list)):
        return [leaf for part in nested for leaf in flatten(part)]
    return [nested]


def new_tensors(outline: Any, result: Any) -> list[Any]:
    return [leaf for kind, leaf in zip(flatten(outline), flatten(result), strict=True) if kind == TENSOR]


def assemble(outline: Any, tensors: Sequence[Any], inputs: Sequence[Any]) -> Any:
    return tensors[0] if outline == TENSOR else _fill(outline, iter(tensors), inputs)


def _fill(outline: Any, tensors: Iterator[Any], inputs: Sequence[Any]) -> Any:
    if isinstance(outline, Named):
        return outline.kind(*_fill(list(outline.fields.values()), tensors, inputs))  # type: ignore[attr-defined]
    if isinstance(outline, dict):
        parts = {key: _fill(outline[key], tensors, inputs) for key in sorted(outline)}
        return {key: parts[key] for key in outline}
    if isinstance(outline, (tuple, list)):
        return type(outline)([_fill(part, tensors, inputs) for part in outline])
    if isinstance(outline, int):
        return inputs[outline]
    return None if outline is None else next(tensors)
