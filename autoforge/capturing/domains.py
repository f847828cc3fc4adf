"""Finds a task's inputs, dims and sizes from the forms that an operation was called with."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from autoforge.capturing.findings import Subject, Use
from autoforge.importing.code import fresh_name
from autoforge.importing.draft import dim_entry, tensor_entry
from autoforge.task.model import TensorSpec

MAX_ROWS = 1 << 16  # unless more were seen
Column = tuple[int, ...]  # an extent or a stride, in each use


@dataclass
class Domain:
    inputs: dict[str, Any]
    dims: dict[str, Any]
    sizes: list[dict[str, Any]]  # one for each of the leading uses
    where: list[str] = field(default_factory=list)


def domain_of(subject: Subject, uses: Sequence[Use]) -> Domain:
    """Axes that were equal in every call are one dim. Where no formula gives the strides, the last uses go."""
    for count in range(len(uses), 1, -1):
        if domain := _fit(subject, uses[:count]):
            return domain
    domain = _fit(subject, uses[:1])
    assert domain  # one use's strides are constants
    return domain


def _fit(subject: Subject, uses: Sequence[Use]) -> Domain | None:
    names: dict[Column, str] = {}
    rows = fresh_name("M", subject.inputs)

    def extent(column: Column) -> str | int:
        if set(column) == {1}:  # it may be broadcast
            return 1
        return names.setdefault(column, fresh_name(f"D{len(names)}", subject.inputs))

    given = dict(zip(subject.inputs, zip(*(use.tensors for use in uses), strict=True), strict=True))
    shapes: dict[str, list[str | int]] = {}
    for at, (name, specs) in enumerate(given.items()):
        if subject.by_rows and not at:
            shapes[name] = [f"...{rows}", extent(tuple(spec.shape[-1] for spec in specs))]
        else:
            shapes[name] = [extent(column) for column in zip(*(spec.shape for spec in specs), strict=True)]
    varying = {name: column for column, name in names.items() if len(set(column)) > 1}
    inputs = {}
    for at, (name, specs) in enumerate(given.items()):
        bounds = [bound for use in uses for bound in use.ranges.get(at, ())]
        inputs[name] = tensor_entry(shapes[name], specs[0].dtype, min(bounds, default=None), max(bounds, default=None))
        if not (subject.by_rows and not at) and not all(map(is_contiguous, specs)):
            inputs[name]["strides"] = [_stride(specs, axis, varying) for axis in range(len(shapes[name]))]
            if None in inputs[name]["strides"]:
                return None
    sizes: list[dict[str, Any]] = [{name: column[at] for column, name in names.items()} for at in range(len(uses))]
    domain = Domain(inputs, {name: sorted(set(column)) for column, name in names.items()}, sizes)
    if len(varying) == 1:
        domain.dims |= {name: _between(column) for name, column in varying.items()}
    elif varying:  # how they depend on each other is unknown
        seen = (" and ".join(f"{name} == {size[name]}" for name in varying) for size in sizes)
        domain.where = [" or ".join(dict.fromkeys(seen))]
    if subject.holds_sizes:  # to suit the interpreter the judge may shrink a listed dim, but it keeps to a relation
        domain.where += [f"{name} == {column[0]}" for column, name in names.items() if name not in varying]
    if subject.by_rows:
        counts = [math.prod(use.tensors[0].shape[:-1]) for use in uses]
        domain.dims = {rows: dim_entry(min(1, *counts), max(MAX_ROWS, *counts))} | domain.dims
        domain.sizes = [{rows: count} | size for count, size in zip(counts, sizes, strict=True)]
    return domain


def is_contiguous(spec: TensorSpec) -> bool:
    return spec == TensorSpec.contiguous(spec.shape, spec.dtype)


def _between(column: Column) -> dict[str, int]:
    return dim_entry(min(column), max(column), math.gcd(*column))


def _stride(specs: Sequence[TensorSpec], axis: int, varying: dict[str, Column]) -> str | int | None:
    """A constant times some of the dims. That of an axis with one element says nothing."""
    telling = [at for at, spec in enumerate(specs) if spec.shape[axis] > 1] or [0]
    for count in range(len(varying) + 1):
        for dims in itertools.combinations(varying, count):
            products = {at: math.prod(varying[dim][at] for dim in dims) for at in telling}
            factor = specs[telling[0]].strides[axis] // max(products[telling[0]], 1)
            if all(specs[at].strides[axis] == factor * product for at, product in products.items()):
                return " * ".join([str(factor), *dims]) if dims else factor
    return None
