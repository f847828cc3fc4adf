"""Sees each Triton launch that a kernel file makes, and can repeat it without the file's own Python."""

import contextlib
import functools
import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import triton
import triton.testing
from triton.compiler import CompiledKernel
from triton.runtime.autotuner import Autotuner
from triton.runtime.cache import triton_key
from triton.runtime.jit import JITFunction

from autoforge.harness.triton_private.pins import intercept, layers

LAUNCH_PATH = (JITFunction, CompiledKernel, triton.testing)  # what a kernel must leave as it finds it
compile_and_launch, _launch_binary = JITFunction.run, CompiledKernel.__getitem__


@dataclass
class Launching:
    function: Any
    grid: Any
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    binary: Any = None
    is_direct: bool = False  # of a binary that the kernel file holds itself
    outermost: Any = None  # the function, inside its `@triton.autotune` and `@triton.heuristics`

    @property
    def arguments(self) -> dict[str, Any]:
        return named_arguments(self.function, self.args, self.kwargs)

    @property
    def name(self) -> str:
        return str(self.binary.name if self.binary else self.function.__name__)


class Launcher:
    """Stands in every launch's way. `backend` does the work: the GPU, the compiler alone, or the interpreter."""

    def __init__(self, backend: Callable[..., Any] = compile_and_launch) -> None:
        self._backend = backend
        self._observers: list[Callable[[Launching], None]] = []
        self.inside = False
        JITFunction.run = lambda function, *args, **kwargs: self._run(function, *args, **kwargs)
        CompiledKernel.__getitem__ = lambda binary, grid: functools.partial(self._run_binary, binary, grid)
        self._outermost: Any = None
        intercept(self._note_outermost)
        _pin_autotuners()

    @contextlib.contextmanager
    def observed(self, observer: Callable[[Launching], None]) -> Iterator[None]:
        self._observers.append(observer)
        try:
            yield
        finally:
            self._observers.remove(observer)

    def repeat(self, launch: Launching) -> None:
        hooks, launch.function.pre_run_hooks = launch.function.pre_run_hooks, []
        try:
            self._perform(launch)
        finally:
            launch.function.pre_run_hooks = hooks

    def _run(self, function: Any, *args: Any, grid: Any, warmup: bool, **kwargs: Any) -> Any:
        if warmup:
            return compile_and_launch(function, *args, grid=grid, warmup=True, **kwargs)
        if callable(grid):
            grid = grid(named_arguments(function, args, kwargs))
        outermost = self._outermost if layers(self._outermost)[-1] is function else function
        return self._launch(Launching(function, _three(grid), args, kwargs, outermost=outermost))

    def _note_outermost(self, kernel: Any, _: Any, launcher: Callable[..., Any]) -> Callable[..., Any]:
        self._outermost = kernel
        return launcher

    def _run_binary(self, binary: Any, grid: Any, *args: Any, **kwargs: Any) -> None:
        self._launch(Launching(binary.src.fn, _three(grid), args, kwargs, binary, is_direct=True))

    def _launch(self, launch: Launching) -> Any:
        self.inside = True
        try:
            self._perform(launch)
        finally:
            self.inside = False
        for observer in self._observers:
            observer(launch)
        return launch.binary

    def _perform(self, launch: Launching) -> None:
        if launch.is_direct and self._backend is compile_and_launch:
            _launch_binary(launch.binary, launch.grid)(*launch.args, **launch.kwargs)
        else:
            binary = self._backend(launch.function, *launch.args, grid=launch.grid, warmup=False, **launch.kwargs)
            launch.binary = launch.binary or binary


def named_arguments(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
    defaults = {param.name: param.default for param in function.params if param.has_default}
    return defaults | dict(zip(function.arg_names, args, strict=False)) | kwargs


def _three(grid: Any) -> tuple[int, ...]:
    return (*map(int, grid), 1, 1)[:3]


def preload() -> None:
    """Hash Triton's own files once, and not in every worker."""
    triton_key()


def tensors_of(argument: Any) -> Iterator[Any]:
    """The tensors behind a launch's argument, which may be a descriptor or a tuple."""
    if isinstance(argument, tuple | list):
        yield from itertools.chain.from_iterable(map(tensors_of, argument))
    elif hasattr(argument, "untyped_storage"):
        yield argument
    elif hasattr(argument, "base"):
        yield from tensors_of(argument.base)


def _pin_autotuners() -> None:
    """Where no pin reaches it, `@triton.autotune` takes its first config, so that what is checked is what is timed."""
    prune = Autotuner.prune_configs
    Autotuner.prune_configs = lambda self, kwargs: prune(self, kwargs)[:1]
    Autotuner._bench = lambda self, *args, **kwargs: [0.0, 0.0, 0.0]
