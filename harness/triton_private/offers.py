"""What a launch offers a tuner that can't edit its kernel."""

from collections.abc import Iterable, Mapping
from typing import Any

import triton.language as tl
from triton.runtime.autotuner import Autotuner, Heuristics

from autoforge.harness.protocol import Offer
from autoforge.harness.triton_private.launches import Launching
from autoforge.harness.triton_private.pins import OPTIONS, layers, name_of

MAX_LISTED = 2000
_COMPILER_DEFAULTS = {"num_warps": 4, "num_stages": 3}


def offers_of(launches: Iterable[Launching]) -> tuple[Offer, ...]:
    """One for each kernel, from its first launch."""
    firsts = {launch.function: launch for launch in reversed(list(launches)) if not launch.is_direct}
    return tuple(map(_offer, reversed(firsts.values())))


def chosen_by_autotune(kernel: Any) -> dict[str, Any]:
    """At the kernel's latest launch, as launch keys."""
    configs = [wrapper.best_config for wrapper in layers(kernel) if hasattr(wrapper, "best_config")]
    return {f"{name_of(kernel)}.{name}": v for config in configs for name, v in _plain(config.all_kwargs()).items()}


def _offer(launch: Launching) -> Offer:
    function, wrappers = launch.function, layers(launch.outermost)
    derived = {name for wrapper in wrappers if isinstance(wrapper, Heuristics) for name in wrapper.values}
    configs = [config for wrapper in wrappers if isinstance(wrapper, Autotuner) for config in wrapper.configs]
    listed = tuple(_plain(config.all_kwargs()) for config in configs[:MAX_LISTED])
    constants = [param.name for param in function.params if param.is_constexpr]
    in_list = (name for config in listed for name in config)
    names = [name for name in dict.fromkeys([*constants, *OPTIONS, *in_list]) if name not in derived]
    given = _plain(_COMPILER_DEFAULTS | launch.arguments)
    own = {name: given[name] for name in names if name in given}
    is_looped = "for " in function.src or "while " in function.src
    return Offer(function.__name__, tuple(names), own, listed, is_looped)


def _plain(values: Mapping[str, Any]) -> dict[str, Any]:
    unwrapped = {name: value.value if isinstance(value, tl.constexpr) else value for name, value in values.items()}
    return {name: value for name, value in unwrapped.items() if type(value) in (bool, int, str)}
