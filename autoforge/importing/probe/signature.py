"""Writes example inputs, and the domain that was found for them, as the parts of a task."""

import itertools
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from autoforge.importing.draft import dim_entry, tensor_entry
from autoforge.importing.probe.dims import Domain, FoundDim, shapes_at
from autoforge.importing.probe.trials import Trials
from autoforge.importing.request import Example
from autoforge.task.dtypes import ITEM_BYTES, is_float
from autoforge.task.schema import WorkloadForm

_BY_RANK = {1: "N", 2: "MN", 3: "BMN", 4: "BHMN", 5: "BCDHW"}
MAX_INDEXED_ELEMENTS = 1 << 26


@dataclass(frozen=True)
class Signature:
    inputs: dict[str, Any]
    dims: dict[str, Any]
    workloads: list[dict[str, Any]]
    where: list[str]


def describe(inputs: Mapping[str, Any], trials: Trials, domain: Domain, constants: Mapping[str, int]) -> Signature:
    """A dim is named after one of the `constants` that has its extent, or else by its place."""
    names = _names(domain, trials, constants, {*inputs, *WorkloadForm.model_fields})
    shapes: dict[str, list[int | str]] = {name: list(shape) for name, shape in trials.example.items()}
    for dim, name in names.items():
        for (tensor, index), times in dim.axes.items():
            shapes[tensor][index] = name if times == 1 else f"{times} * {name}"
    entries = dict(inputs)
    for name, example in trials.tensors.items():
        entries[name] = tensor_entry(shapes[name], example.dtype, *_range(name, trials, domain, shapes))
        if example.order:
            entries[name]["strides"] = _strides(shapes[name], example)
    return Signature(
        entries,
        {name: dim_entry(dim.least, dim.extent, dim.step) for dim, name in names.items()},
        [{name: dim.extent for dim, name in names.items()}],
        [
            f"{names[each.over]} % {names[each.under]} == 0"
            if each.divides
            else f"{names[each.under]} <= {names[each.over]}"
            for each in domain.relations
        ],
    )


def _names(domain: Domain, trials: Trials, constants: Mapping[str, int], taken: set[str]) -> dict[FoundDim, str]:
    names: dict[FoundDim, str] = {}
    dims = {axis: dim for dim in domain.dims for axis in dim.axes}
    for number, (tensor, shape) in enumerate(trials.example.items()):
        for index, extent in enumerate(shape):
            dim = dims.get((tensor, index))
            if dim and dim not in names:
                names[dim] = next(name for name in _names_for(dim, trials, domain, constants) if name not in taken)
                taken.add(names[dim])
            elif not dim and not number:  # its name must not go to the next axis of that extent
                taken.update([name for name, value in constants.items() if value == extent and name not in taken][:1])
    return {dim: names[dim] for dim in domain.dims}


def _names_for(dim: FoundDim, trials: Trials, domain: Domain, constants: Mapping[str, int]) -> Iterator[str]:
    yield from (name for name, value in constants.items() if value == dim.extent)
    if _is_contracted(dim, trials, domain):
        yield "K"
    for tensor, index in dim.axes:
        yield from _BY_RANK.get(len(trials.example[tensor]), "")[index : index + 1]
    yield from "NKLPQRSTUV"
    yield from (f"D{number}" for number in itertools.count(1))


def _is_contracted(dim: FoundDim, trials: Trials, domain: Domain) -> bool:
    """Whether it is all that two matrices share, as in a product."""
    tensors = {tensor for tensor, _ in dim.axes}
    shared = [other for other in domain.dims if tensors <= {tensor for tensor, _ in other.axes}]
    return len(tensors) == 2 and shared == [dim] and all(len(trials.example[tensor]) == 2 for tensor in tensors)


def _range(name: str, trials: Trials, domain: Domain, shapes: Mapping[str, list[int | str]]) -> tuple[Any, Any]:
    """An integer input that fails from some extent on is an index, and its range follows that extent."""
    example = trials.tensors[name]
    if is_float(example.dtype) or example.dtype == "bool":
        return example.low, example.high
    extents = {dim: dim.small for dim in domain.dims}
    for dim in extents:  # no two alike, so that the limit points at one of them
        others = [extent for other, extent in extents.items() if other is not dim]
        grown = next(n for n in itertools.count(dim.small, dim.step) if n not in others)
        extents[dim] = grown if trials.runs(shapes_at(trials, extents | {dim: grown})) else dim.small
    small = shapes_at(trials, extents)
    if sum(map(math.prod, small.values())) > MAX_INDEXED_ELEMENTS:
        return example.low, example.high
    for tensor, shape in small.items():
        for extent, full, written in zip(shape, trials.example[tensor], shapes[tensor], strict=True):
            fits = extent < 1 << 8 * ITEM_BYTES[example.dtype] - 1
            if fits and trials.takes(small, name, extent - 1) and not trials.takes(small, name, extent):
                last = written - 1 if isinstance(written, int) else f"{written} - 1"
                is_narrower = example.range_is_stated and example.high is not None and example.high < full - 1
                low = example.low if example.range_is_stated else min(example.low or 0, 0)
                return low or 0, f"min({example.high}, {last})" if is_narrower else last
    return example.low, example.high


def _strides(shape: list[int | str], example: Example) -> list[int | str]:
    order = example.order or ()
    inside = (order[order.index(index) + 1 :] for index in range(len(shape)))
    return [" * ".join(str(shape[inner]) for inner in inners) or 1 for inners in inside]
