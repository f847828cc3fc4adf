"""Notices an untrusted kernel that reaches into the process around it.

None of this protects the expected outputs, which are in the judge's process. It guards the worker's timer
and its watch, and names an attempt for what it is.
"""

import builtins
import operator
import sys
import sysconfig
import threading
import time
import types
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional
import torch.testing

from autoforge.harness.triton_private.launches import LAUNCH_PATH
from autoforge.records import Verdict

_STANDARD_LIBRARY = sysconfig.get_path("stdlib")
_DEEDS = {
    **dict.fromkeys(["gc.get_objects", "gc.get_referrers", "gc.get_referents"], "searched the worker's memory"),
    **dict.fromkeys(["sys._getframe", "sys._current_frames"], "looked into its callers' frames"),
    **dict.fromkeys(["sys.settrace", "sys.setprofile", "sys.addaudithook"], "hooked the interpreter"),
    **dict.fromkeys(["ctypes.dlopen", "ctypes.dlsym", "ctypes.cdata", "ctypes.string_at"], "used ctypes"),
    **dict.fromkeys(["_thread.start_new_thread", "_thread.start_joinable_thread"], "started a thread"),
    **dict.fromkeys(["os.fork", "os.system", "os.exec", "os.posix_spawn", "subprocess.Popen"], "started a process"),
    **dict.fromkeys(["socket.__new__"], "opened a socket"),
}
_WAYS_TO_FRAMES = ("tb_frame", "gi_frame", "cr_frame", "ag_frame")


class Tripwires:
    def __init__(self, kernel_folder: Path) -> None:
        self._folder = str(kernel_folder)
        self._deed: str | None = None
        self._looking = False
        ours = [module for name, module in sys.modules.items() if name.startswith("autoforge.harness")]
        owners = [builtins, time, torch, torch.cuda, torch.testing, torch.nn.functional, *ours, *LAUNCH_PATH]
        owners += [torch.Tensor, torch.cuda.Event, torch.cuda.CUDAGraph, torch.autograd.profiler.profile]
        owners += [value for module in ours for value in vars(module).values() if _is_class_of(value, module)]
        _announce_threads()
        self._watched = [(owner, _members(owner, owner in ours), len(vars(owner))) for owner in owners]
        sys.addaudithook(self._audit)

    def tripped(self) -> Verdict | None:
        for owner, before, size in self._watched:
            now = vars(owner)
            if len(now) == size and all(map(operator.is_, map(now.get, before), before.values())):
                continue
            changed = [name for name, value in before.items() if now.get(name) is not value]
            if isinstance(owner, type) and not changed:  # a new method hides an inherited one
                changed = [name for name in now.keys() - before.keys() if callable(now[name])]
            if changed:
                self._deed = self._deed or f"replaced {owner.__name__}.{changed[0]}"
        return Verdict("rejected", "integrity", f"it {self._deed}, which a kernel may not do") if self._deed else None

    def _audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event == "object.__getattr__" and arguments[1] in _WAYS_TO_FRAMES:
            event = "sys._getframe"
        if event not in _DEEDS or self._looking:
            return
        self._looking = True
        try:
            frame: types.FrameType | None = sys._getframe(1)
            # Named tuples and dataclasses ask for a frame on their maker's behalf, and mean no harm.
            while frame and _is_plumbing(frame.f_code.co_filename, event):
                frame = frame.f_back
            if frame and frame.f_code.co_filename.startswith(self._folder):
                self._deed = self._deed or _DEEDS[event]
        finally:
            self._looking = False


def _is_plumbing(file: str, event: str) -> bool:
    if event == "sys._getframe":
        return file.endswith("/inspect.py") or file == "<string>"
    return (
        file.startswith("<") or file == __file__ or (file.startswith(_STANDARD_LIBRARY) and "site-packages" not in file)
    )


def _is_class_of(value: object, module: types.ModuleType) -> bool:
    return isinstance(value, type) and value.__module__ == module.__name__


def _members(owner: Any, with_data: bool) -> dict[str, Any]:
    return {name: value for name, value in vars(owner).items() if callable(value) or (with_data and name[:2] != "__")}


def _announce_threads() -> None:
    """Not every Python raises the audit event for a new thread."""
    start = threading.Thread.start

    def announced(thread: threading.Thread) -> None:
        sys.audit("_thread.start_new_thread")
        start(thread)

    threading.Thread.start = announced  # type: ignore[method-assign, assignment]
