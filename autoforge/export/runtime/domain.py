"""The inputs on which a task's kernels were verified, and whether a call lies among them."""

import bisect
import contextlib
import functools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from autoforge.task.expr import Expr

UNBOUNDED = 1 << 48
ANY_RANK = "..."  # before a first extent that is the product of any number of dims

Values = dict[str, Any]
"""A size: its dims, its scalars and `dtype`."""
parsed = functools.cache(Expr.parse)


class Outside(Exception):
    """A call that no kernel may take. The cause is one word, and the message has the details."""

    def __init__(self, cause: str, reason: str) -> None:
        super().__init__(reason)
        self.cause = cause


class Form(NamedTuple):
    """A tensor without its values."""

    shape: tuple[int, ...]
    strides: tuple[int, ...] | None  # None where it is contiguous
    dtype: str


@dataclass(frozen=True)
class TensorInput:
    shape: tuple[str, ...]
    dtype: str | None = None  # None follows the size's dtype
    layouts: tuple[tuple[str, ...], ...] = ((),)  # strides; empty is contiguous
    min: str | None = None
    max: str | None = None

    @property
    def any_rank(self) -> bool:
        return bool(self.shape) and self.shape[0].startswith(ANY_RANK)

    @property
    def extents(self) -> list[Expr]:
        return [parsed(text.removeprefix(ANY_RANK)) for text in self.shape]

    def form(self, values: Values, layout: int = 0) -> Form:
        strides = tuple(parsed(text).count(values) for text in self.layouts[layout % len(self.layouts)])
        shape = tuple(extent.count(values) for extent in self.extents)
        return Form(shape, strides or None, self.dtype or values["dtype"])


@dataclass(frozen=True)
class ScalarInput:
    schema: str  # its type in the PyTorch operator
    values: tuple[Any, ...]
    any_float: bool = False

    def accept(self, name: str, given: Any) -> Any:
        """The value in the type that the kernel was verified with."""
        if isinstance(given, list | tuple) and not isinstance(given, Form):
            given = list(given)
        for value in self.values:
            if (type(given) is type(value) or (type(given), type(value)) == (int, float)) and given == value:
                return value
        if self.any_float and type(given) in (int, float) and math.isfinite(given):
            return float(given)
        allowed = "a finite float" if self.any_float else " or ".join(map(repr, self.values))
        raise Outside("scalar", f"{name} is {'a tensor' if isinstance(given, Form) else repr(given)}, not {allowed}")


class _Equation(NamedTuple):
    tensor: str
    extent: Expr
    found: int


@dataclass(frozen=True)
class Domain:
    inputs: dict[str, TensorInput | ScalarInput]
    dims: dict[str, Sequence[int]]  # each in rising order
    dtypes: tuple[str, ...]
    where: tuple[str, ...] = ()

    @functools.cached_property
    def tensors(self) -> dict[str, TensorInput]:
        return {name: spec for name, spec in self.inputs.items() if isinstance(spec, TensorInput)}

    @functools.cached_property
    def unseen(self) -> frozenset[str]:
        """The dims that vary and are in no shape, so that a call doesn't tell their values."""
        in_shapes = {name for spec in self.tensors.values() for extent in spec.extents for name in extent.names}
        return frozenset(name for name, allowed in self.dims.items() if name not in in_shapes and len(allowed) > 1)

    def read(self, given: Sequence[Any]) -> Values:
        """The size of a call whose tensors are given as forms. Raises Outside."""
        values: Values = {"dtype": self.dtype_of(given)}
        forms: dict[str, Form] = {}
        for (name, spec), argument in zip(self.inputs.items(), given, strict=True):
            if isinstance(spec, ScalarInput):
                values[name] = spec.accept(name, argument)
            else:
                forms[name] = argument
        equations = list(self._equations(forms))
        for _, extent, found in equations:
            if extent.text in self.dims and values.setdefault(extent.text, found) not in self.dims[extent.text]:
                raise Outside("size", f"{extent.text} is {found}, not {_spell(self.dims[extent.text])}")
        values = self._solve(values, equations)
        self._check_strides(forms, values)
        return {name: value for name, value in values.items() if name not in self.unseen}

    def dtype_of(self, given: Sequence[Any]) -> str:
        """Raises Outside unless the tensors have dtypes that were verified together."""
        main = None
        for (name, spec), form in zip(self.inputs.items(), given, strict=True):
            if isinstance(spec, ScalarInput):
                continue
            if not isinstance(form, Form):
                raise Outside("type", f"{name} is a {type(form).__name__}, not a plain tensor")
            allowed = [spec.dtype] if spec.dtype else [main] if main else self.dtypes
            if form.dtype not in allowed:
                raise Outside("dtype", f"{name} is {form.dtype}, not {' or '.join(allowed)}")
            main = main if spec.dtype else form.dtype
        return main or self.dtypes[0]

    def _equations(self, forms: dict[str, Form]) -> Iterator[_Equation]:
        leading: dict[str, tuple[int, ...]] = {}
        for name, (shape, _, _) in forms.items():
            spec = self.tensors[name]
            if spec.any_rank and (count := len(shape) - len(spec.shape) + 1) >= 0:
                if leading.setdefault(spec.shape[0], shape[:count]) != shape[:count]:
                    raise Outside("size", f"{name} has other leading dims than the inputs before it")
                shape = (math.prod(shape[:count]), *shape[count:])
            if len(shape) != len(spec.shape):
                raise Outside("size", f"{name} has the shape {list(shape)}, not [{', '.join(spec.shape)}]")
            yield from (_Equation(name, *pair) for pair in zip(spec.extents, shape, strict=True))

    def _solve(self, values: Values, equations: list[_Equation]) -> Values:
        """Find values for the dims that are not themselves an extent, such that everything holds."""
        for name, extent, found in equations:
            if extent.names <= values.keys() and (wanted := _value(extent, values)) != found:
                raise Outside("size", f"{name} has an extent of {found} where {extent.text} is {wanted}")
        for relation in map(parsed, self.where):
            if relation.names <= values.keys() and not _value(relation, values):
                terms = ", ".join(f"{name}={values[name]}" for name in sorted(relation.names))
                raise Outside("size", f"{relation.text} doesn't hold at {terms}")
        if not (unknown := [name for name in self.dims if name not in values]):
            return values
        equation = next((each for each in equations if len(each.extent.names - values.keys()) == 1), None)
        (name,) = equation.extent.names - values.keys() if equation else unknown[:1]
        allowed = _solutions(name, self.dims[name], equation, values) if equation else self.dims[name]
        others = [values[other] for other in self.dims if other in values and values[other] in allowed]
        likely = allowed if len(allowed) <= 8 else {allowed[0], allowed[-1], *others}
        for candidate in sorted(likely, reverse=True):
            with contextlib.suppress(Outside):
                return self._solve(values | {name: candidate}, equations)
        detail = f"gives {equation.tensor} its extent of {equation.found}" if equation else "fits the other dims"
        raise Outside("size", f"no {name} in the domain {detail}")

    def _check_strides(self, forms: dict[str, Form], values: Values) -> None:
        """The tensors' layouts were verified side by side: all their first ones, all their second, and so on."""
        for layout in reversed(range(max(len(spec.layouts) for spec in self.tensors.values()))):
            off = [name for name, form in forms.items() if not _lies_as(form, self.tensors[name].form(values, layout))]
            if not off:
                return
        strides = forms[off[0]].strides
        raise Outside("strides", f"{off[0]} has the strides {list(strides)}" if strides else f"{off[0]} is contiguous")


def dense_strides(shape: Sequence[int]) -> tuple[int, ...]:
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


def _lies_as(form: Form, wanted: Form) -> bool:
    ours, theirs = (strides or dense_strides(form.shape) for strides in (form.strides, wanted.strides))
    return 0 in form.shape or all(n == 1 or a == b for n, a, b in zip(form.shape, ours, theirs, strict=True))


def _solutions(name: str, allowed: Sequence[int], equation: _Equation, values: Values) -> Sequence[int]:
    """By bisection, since extents rise or fall steadily. One that doesn't may only cost a fallback."""

    def extent_at(candidate: int) -> Any:
        extent = _value(equation.extent, values | {name: candidate})
        return math.inf if extent is None else float(extent)

    sign = -1 if extent_at(allowed[0]) > extent_at(allowed[-1]) else 1
    first, last = (
        find(allowed, sign * equation.found, key=lambda candidate: sign * extent_at(candidate))
        for find in (bisect.bisect_left, bisect.bisect_right)
    )
    return allowed[first:last]


def _value(expr: Expr, values: Values) -> Any:
    try:
        return expr.value(values)
    except ValueError:
        return None


def _spell(allowed: Sequence[int]) -> str:
    if not isinstance(allowed, range):
        return " or ".join(map(str, allowed))
    span = f"from {allowed[0]} " + ("up" if allowed.stop >= UNBOUNDED else f"to {allowed[-1]}")
    return span if allowed.step == 1 else f"a multiple of {allowed.step} {span}"
