"""Carries a launch from a user's program to a worker, even if its kernel was defined in the script itself."""

import io
import marshal
import pickle
import re
import types
from collections.abc import Callable
from typing import Any

import cloudpickle
import torch
import triton
from triton.runtime.autotuner import Autotuner
from triton.runtime.jit import JITCallable, JITFunction

_JIT_OPTIONS = ("do_not_specialize", "do_not_specialize_on_alignment", "debug", "noinline")


def dumps(value: Any, stand_in: Callable[[torch.Tensor], Any]) -> bytes:
    """Each tensor is replaced by its stand-in, unless that is None."""

    class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
        def persistent_id(self, value: Any) -> Any:
            return stand_in(value) if isinstance(value, torch.Tensor) else None

        def reducer_override(self, value: Any) -> Any:
            return _reduced(value) or super().reducer_override(value)

    Pickler(buffer := io.BytesIO()).dump(value)
    return buffer.getvalue()


def loads(data: bytes, tensor_for: Callable[[Any], torch.Tensor]) -> Any:
    class Unpickler(pickle.Unpickler):
        def persistent_load(self, stand_in: Any) -> torch.Tensor:
            return tensor_for(stand_in)

    return Unpickler(io.BytesIO(data)).load()


def give_scratch_memory() -> None:
    """A program that makes descriptors on the device sets an allocator, which no pickle carries."""
    triton.set_allocator(lambda size, alignment, stream: torch.empty(size, dtype=torch.int8, device="cuda"))


def _reduced(value: Any) -> tuple[Any, ...] | None:
    if isinstance(value, Autotuner):
        pruning = {"early_config_prune": value.early_config_prune}
        return Autotuner, (value.fn, value.arg_names, value.configs, [], None, None, None, None, pruning)
    if not isinstance(value, JITCallable):
        return None
    function = value.fn
    if function.__module__.startswith("triton."):
        return getattr, (__import__(function.__module__, fromlist=["_"]), function.__name__)
    options = {name: getattr(value, name) for name in _JIT_OPTIONS} if isinstance(value, JITFunction) else {}
    # The compiler reads the source, which names more than the bytecode does: annotations of locals, for one.
    body = value.src.partition("(")[2]
    names = {name: function.__globals__[name] for name in _global_names(body, function)}
    parts = marshal.dumps(function.__code__), function.__defaults__, function.__annotations__, function.__module__
    cells = [cell.cell_contents for cell in function.__closure__ or ()]
    return _jitted, (type(value), *parts, cells, options), names, None, None, _set_globals


def _global_names(source: str, function: Any) -> list[str]:
    local = {*function.__code__.co_varnames, *function.__code__.co_freevars}
    words = set(re.findall(r"(?<![.\w])[^\W\d]\w*", re.sub(r"#.*|(?s:\"\"\".*?\"\"\")", "", source)))
    return sorted((words - local) & function.__globals__.keys())


def _jitted(
    kind: type, code: bytes, defaults: Any, annotations: Any, module: str, cells: list[Any], options: dict[str, Any]
) -> Any:
    closure = tuple(map(types.CellType, cells))
    function = types.FunctionType(marshal.loads(code), {"__name__": module}, None, defaults, closure)
    function.__annotations__ = annotations
    return kind(function, **options)


def _set_globals(function: Any, names: dict[str, Any]) -> None:
    function.fn.__globals__.update(names)
