"""Applies `"kernel_name.PARAM"` settings at Triton launches, wherever the kernels are defined.

Exports copy this file, so it needs only torch and Triton.
"""

import contextlib
import copy
import functools
import hashlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextvars import ContextVar
from typing import Any

import torch
import triton.language as tl
from triton.runtime.autotuner import Autotuner, Heuristics
from triton.runtime.jit import KernelInterface

OPTIONS = ("num_warps", "num_stages", "num_ctas", "maxnreg")  # for the compiler, and not the kernel's own parameters
Launcher = Callable[..., Any]

_pins: ContextVar[dict[str, dict[str, Any]] | None] = ContextVar("pins", default=None)


@contextlib.contextmanager
def pinned(config: Mapping[str, Any]) -> Iterator[None]:
    """Inside, launches take the config's dotted keys, and none autotunes. None leaves a parameter as it is launched."""
    by_kernel: dict[str, dict[str, Any]] = {}
    for key, value in config.items():
        kernel, dot, parameter = key.rpartition(".")
        if dot and value is not None:
            by_kernel.setdefault(kernel, {})[parameter] = tuple(value) if isinstance(value, list) else value
    with contextlib.ExitStack() as stack:  # KernelBench takes any `try` in a solution for a fallback
        stack.callback(_pins.reset, _pins.set(by_kernel))
        with torch.autograd.set_multithreading_enabled(False):  # autograd's own threads would not see the pins
            yield


def intercept(handler: Callable[[Any, Any, Launcher], Launcher]) -> None:
    """From now on, `kernel[grid]` gives `handler(kernel, grid, what it gave before)`."""
    before = KernelInterface.__getitem__
    KernelInterface.__getitem__ = lambda kernel, grid: handler(kernel, grid, before(kernel, grid))


def layers(kernel: Any) -> list[Any]:
    """Its `@triton.autotune` and `@triton.heuristics` wrappers from the outside in, and then the function."""
    return [kernel, *layers(kernel.fn)] if isinstance(kernel, Autotuner | Heuristics) else [kernel]


def name_of(kernel: Any) -> str:
    return str(getattr(layers(kernel)[-1], "__name__", ""))


def code_of(kernel: Any) -> str:
    return hashlib.sha256(layers(kernel)[-1].src.encode()).hexdigest()[:12]


def signature_of(kernel: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> str:
    """All that decides a launch, except its floats and the values in its tensors."""
    named = {**dict(zip(layers(kernel)[-1].arg_names, args, strict=False)), **kwargs}
    return ", ".join(f"{name}={_spelled(value)}" for name, value in named.items())


def _spelled(value: Any) -> str:
    if isinstance(value, torch.Tensor):
        return f"{str(value.dtype).removeprefix('torch.')}{list(value.shape)}"
    if isinstance(value, tuple):
        return f"({', '.join(map(_spelled, value))})"
    if value is None or isinstance(value, int | str | tl.dtype):
        return str(value)
    if isinstance(value, tl.constexpr):
        return _spelled(value.value)
    if hasattr(value, "base"):  # a descriptor
        return f"{_spelled(value.base)}{getattr(value, 'block_shape', '')}"
    return str(getattr(value, "__name__", type(value).__name__))


def launch(kernel: Any, grid: Any, settings: Mapping[str, Any], /, *args: Any, **kwargs: Any) -> Any:
    """Heuristics and a grid that is a function both see the settings, and so follow them."""
    *wrappers, function = layers(kernel)
    positional = dict(zip(getattr(function, "arg_names", ()), args, strict=False))
    if not any(isinstance(wrapper, Autotuner) for wrapper in wrappers):
        kwargs = {**kwargs, **settings}
    for wrapper in wrappers:
        if isinstance(wrapper, Heuristics):
            for name, heuristic in wrapper.values.items():
                kwargs[name] = heuristic({**positional, **kwargs})
            continue
        config = _config(wrapper, settings, positional, kwargs)
        kwargs.update(config.all_kwargs())
        if config.pre_hook:
            config.pre_hook({**positional, **kwargs})
    args = tuple(kwargs.pop(name, value) for name, value in positional.items()) + args[len(positional) :]
    return function.run(*args, grid=grid, warmup=False, **kwargs)


def _config(tuner: Any, settings: Mapping[str, Any], positional: dict[str, Any], kwargs: dict[str, Any]) -> Any:
    """The listed config that is most like the settings, changed to match them. Where there are none, or the
    kernel's own pruning rules them out, the first that it allows."""
    if settings:
        config = copy.copy(max(tuner.configs, key=lambda listed: _agreement(listed.all_kwargs(), settings)))
        config.kwargs = {**config.kwargs, **{name: value for name, value in settings.items() if name not in OPTIONS}}
        vars(config).update({name: value for name, value in settings.items() if name in OPTIONS})
        prune = tuner.early_config_prune
        if not prune or config in list(prune([config, *tuner.configs], positional, **kwargs)):
            return config
    if len(tuner.configs) == 1:
        return tuner.configs[0]
    tuner.nargs = positional
    return tuner.prune_configs(kwargs)[0]


def _agreement(listed: Mapping[str, Any], settings: Mapping[str, Any]) -> int:
    return sum(listed.get(name) == value for name, value in settings.items())


def _apply_pins(kernel: Any, grid: Any, otherwise: Launcher) -> Launcher:
    pins = _pins.get()
    return otherwise if pins is None else functools.partial(launch, kernel, grid, pins.get(name_of(kernel), {}))


intercept(_apply_pins)
