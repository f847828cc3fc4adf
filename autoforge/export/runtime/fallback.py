"""What is said when a call goes to the reference: a warning for each task and cause, or an error in strict mode."""

import sys
import warnings
from types import FrameType

_INTERNAL = (__name__.rpartition(".")[0].rpartition(".")[0], "torch")
_warned: set[tuple[str, str]] = set()


class FallbackWarning(UserWarning):
    """A call went to the reference."""


class FallbackError(RuntimeError):
    """A call would have gone to the reference, in strict mode."""


class strict:
    """Make calls that would go to the reference raise, in every thread. In a `with`, it lasts until the block ends."""

    enabled = False

    def __init__(self, enabled: bool = True) -> None:
        self._before, strict.enabled = strict.enabled, enabled

    def __enter__(self) -> None:
        pass

    def __exit__(self, *_: object) -> None:
        strict.enabled = self._before


def report(task: str, cause: str, reason: str) -> None:
    if strict.enabled:
        raise FallbackError(f"{task} can't use its kernels: {reason}.")
    if (task, cause) not in _warned:
        _warned.add((task, cause))
        warnings.warn(f"{task} uses its PyTorch reference: {reason}.", FallbackWarning, stacklevel=_callers_level())


def _callers_level() -> int:
    level = 1
    frame: FrameType | None = sys._getframe(1)
    while frame and any(f"{frame.f_globals.get('__name__')}.".startswith(f"{name}.") for name in _INTERNAL):
        level, frame = level + 1, frame.f_back
    return level
