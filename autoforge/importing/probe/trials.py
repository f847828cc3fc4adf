"""Calls a function at made-up sizes, to learn what it accepts."""

import contextlib
import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from autoforge.errors import UsageError
from autoforge.harness.functions import first_lines
from autoforge.harness.memory import torch_dtype
from autoforge.importing.request import Example, Shape
from autoforge.task.dtypes import is_float

Shapes = Mapping[str, Shape]
Recipe = Callable[[Shape], torch.Tensor]

MAX_REAL_ELEMENTS = 1 << 18


class Trials:
    """Meta tensors cost nothing, but some ops check less with them, so a small call is made on the CPU too."""

    def __init__(
        self, function: Callable[..., Any], inputs: Mapping[str, Any], recipes: Mapping[str, Recipe] | None = None
    ) -> None:
        self._function, self._inputs, self._recipes = function, inputs, recipes or {}
        self.tensors = {name: value for name, value in inputs.items() if isinstance(value, Example)}
        self.example = {name: tensor.shape for name, tensor in self.tensors.items()}
        self._known: dict[tuple[Shape, ...], bool] = {}
        self._meta_error = self._error(self.example, "meta")

    def require_example(self, source: str, may_allocate: bool) -> None:
        """A function that reads its inputs' values fails on meta tensors, and has to be run in earnest."""
        error = self._meta_error
        if error and (may_allocate or _is_small(self.example)):
            error = self._error(self.example, "cpu")
        elif error and "meta" in str(error).lower():
            raise UsageError(
                f"{source} depends on its inputs' values ({first_lines(error, 1)}), so it can't be studied without "
                "running it at full size. Import a copy with smaller sizes, and then raise them in the task."
            )
        if error:
            raise UsageError(f"{source} raised {type(error).__name__} on its example inputs: {first_lines(error)}")

    def runs(self, shapes: Shapes) -> bool:
        key = tuple(shapes.values())
        if key not in self._known:
            devices = ["cpu"] if self._meta_error else ["meta", "cpu"] if _is_small(shapes) else ["meta"]
            self._known[key] = not any(self._error(shapes, device) for device in devices)
        return self._known[key]

    def takes(self, shapes: Shapes, name: str, value: int) -> bool:
        """Whether an integer input may hold a value."""
        return not self._error(shapes, "cpu", {name: value})

    def _error(self, shapes: Shapes, device: str, integers: Mapping[str, int] | None = None) -> BaseException | None:
        try:
            with on_device(device), torch.no_grad(), _StrictConvolutions():  # type: ignore[no-untyped-call]
                self._function(
                    *(
                        self._tensor(name, shapes[name], (integers or {}).get(name)) if name in shapes else value
                        for name, value in self._inputs.items()
                    )
                )
        except (Exception, SystemExit) as error:
            return error.with_traceback(None)
        return None

    def _tensor(self, name: str, shape: Shape, integer: int | None) -> torch.Tensor:
        example = self.tensors[name]
        if name in self._recipes:
            return self._recipes[name](shape)
        usual = 0.5 if is_float(example.dtype) else 0
        value = min(max(usual, -math.inf if example.low is None else example.low), example.high or math.inf)
        return torch.full(shape, value if integer is None else integer, dtype=torch_dtype(example.dtype))


def _is_small(shapes: Shapes) -> bool:
    return sum(map(math.prod, shapes.values())) <= MAX_REAL_ELEMENTS


class _StrictConvolutions(TorchDispatchMode):
    """On meta tensors a convolution takes channels that disagree, and a filter that is wider than its image."""

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if func is torch.ops.aten.convolution.default:
            x, weight, bias, *_, transposed, _, groups = args
            channels = weight.shape[0] if transposed else weight.shape[1] * groups
            has_own_bias = bias is None or len(bias) == result.shape[1]
            if x.shape[1] != channels or len(weight) % groups or not has_own_bias or 0 in result.shape[1:]:
                raise RuntimeError(f"a convolution of {list(x.shape)} can't take a weight of {list(weight.shape)}")
        return result


@contextlib.contextmanager
def on_device(device: str) -> Iterator[None]:
    """Tensors are made on this device, even by code that asks for a GPU."""
    with torch.device(device), _Redirect(device):
        yield


class _Redirect(TorchFunctionMode):
    def __init__(self, device: str) -> None:
        super().__init__()
        self._device = device

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is torch.Tensor.cuda:
            return args[0]
        if func is torch.Tensor.to:
            args = [self._instead(arg) if isinstance(arg, str | torch.device) else arg for arg in args]
        options = {key: self._instead(value) if key == "device" else value for key, value in (kwargs or {}).items()}
        return func(*args, **options)

    def _instead(self, device: object) -> object:
        """A model that is built on the meta device may be too large for any other."""
        return device if device is None or str(device) == "meta" else self._device
