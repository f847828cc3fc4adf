"""Watches tensors being made on the meta device, to learn how their values would have been drawn."""

from dataclasses import dataclass, field, replace
from typing import Any, Literal

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from autoforge.importing.request import Shape

_DRAWS = ("rand", "randn", "randint")
_CONSTANTS = ("empty", "empty_strided", "zeros", "ones", "full", "fill_", "zero_", "lift_fresh", "scalar_tensor")
_COPIES = ("detach", "clone", "alias")
_PLACEMENT = ("device", "layout", "pin_memory", "generator", "non_blocking")


@dataclass(frozen=True)
class Origin:
    kind: Literal["normal", "uniform", "integers", "constant", "computed"]
    low: float | None = None
    high: float | None = None
    variable: str = ""
    steps: dict[str, str] | None = None  # the code for each variable, to make it again for any `shape`
    drawn_shapes: frozenset[Shape] = field(default_factory=frozenset)

    def recipe(self, shape: Shape) -> list[str] | None:
        """The body of a function of `shape`, if all that it drew had that shape or none."""
        if self.steps is None or self.drawn_shapes - {shape}:
            return None
        return [*(f"{variable} = {code}" for variable, code in self.steps.items()), f"return {self.variable}"]


class Origins(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._seen: dict[int, tuple[torch.Tensor, Origin]] = {}  # holding the tensor keeps its id from being reused
        self._count = 0

    def of(self, tensor: torch.Tensor) -> Origin:
        return self._seen[id(tensor)][1] if id(tensor) in self._seen else Origin("constant")

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if isinstance(result, torch.Tensor):
            options = {key: value for key, value in (kwargs or {}).items() if key not in _PLACEMENT}
            self._seen[id(result)] = result, self._origin(func.overloadpacket.__name__, args, options, result)
            if func._schema.is_mutable and result._base is not None:
                self._seen[id(result._base)] = result._base, Origin("computed")
        return result

    def _origin(self, op: str, args: Any, options: dict[str, Any], result: torch.Tensor) -> Origin:
        self._count += 1
        variable = f"t{self._count}"
        if op in _DRAWS:
            return _drawn(op, args, result, variable)
        if op in _COPIES:
            return self.of(args[0])
        if op in _CONSTANTS:
            return Origin("constant")
        if op == "normal_":
            return Origin("normal")
        if op == "uniform_":
            return Origin("uniform", *args[1:], *(0.0, 1.0)[len(args) - 1 :])
        sources = [self.of(arg) for arg in args if isinstance(arg, torch.Tensor)]
        is_sized = any(isinstance(arg, list) for arg in args) and op != "permute"
        if not sources or is_sized or any(source.steps is None for source in sources):
            return Origin("computed")
        spelt = [self.of(arg).variable if isinstance(arg, torch.Tensor) else _literal(arg) for arg in args]
        spelt += [f"{key}={_literal(value)}" for key, value in options.items()]
        steps = {name: code for source in sources for name, code in (source.steps or {}).items()}
        steps[variable] = f"torch.ops.aten.{op}({', '.join(spelt)})"
        shapes = frozenset().union(*(source.drawn_shapes for source in sources))
        is_cast = op == "_to_copy" and result.is_floating_point() == args[0].is_floating_point()
        return replace(
            sources[0] if is_cast else Origin("computed"), variable=variable, steps=steps, drawn_shapes=shapes
        )


def _drawn(op: str, args: Any, result: torch.Tensor, variable: str) -> Origin:
    shape = tuple(result.shape)
    low, high = (0, *args[:-1])[-2:] if op == "randint" else (0, 1)
    bounds = f"{low}, {high}, " if op == "randint" else ""
    steps = {variable: f"torch.{op}({bounds}{'shape' if shape else '()'}, dtype={result.dtype})"}
    origin = {"rand": Origin("uniform", 0, 1), "randn": Origin("normal"), "randint": Origin("integers", low, high - 1)}
    return replace(origin[op], variable=variable, steps=steps, drawn_shapes=frozenset([shape] if shape else []))


def _literal(value: Any) -> str:
    return f"float('{value}')" if isinstance(value, float) and value - value != 0 else repr(value)
