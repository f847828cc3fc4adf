"""Lets a launcher that was written for CUDA run on CPU or meta tensors, unedited."""

import contextlib
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from autoforge.records import Gpu

_CUDA = torch.device("cuda", 0)
_ANSWERS = {"is_cuda": True, "is_cpu": False, "is_meta": False, "device": _CUDA}


class PretendCuda(TorchFunctionMode):
    """While it is active, tensors say that they are on CUDA, and those asked for on CUDA go to `actual`."""

    def __init__(self, actual: str, gpu: Gpu) -> None:
        super().__init__()
        self._actual = torch.device(actual)
        self._stand_ins, self._real = _stand_ins(gpu), dict[str, Any]()

    def __enter__(self) -> "PretendCuda":
        self._real = {name: getattr(torch.cuda, name) for name in self._stand_ins}
        vars(torch.cuda).update(self._stand_ins)
        TorchFunctionMode.__enter__(self)
        return self

    def __exit__(self, *exception: Any) -> None:
        TorchFunctionMode.__exit__(self, *exception)
        vars(torch.cuda).update(
            {n: real for n, real in self._real.items() if vars(torch.cuda)[n] is self._stand_ins[n]}
        )

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = getattr(func, "__name__", "")
        if name == "__get__" and (asked := getattr(func.__self__, "__name__", "")) in _ANSWERS:  # type: ignore[attr-defined]
            return _ANSWERS[asked]
        if name == "get_device":
            return 0
        if name == "cuda":
            return args[0].to(self._actual)
        if name == "to":
            args = [self._redirect(argument) for argument in args]
        if kwargs and "device" in kwargs:
            kwargs = kwargs | {"device": self._actual if kwargs["device"] == 0 else self._redirect(kwargs["device"])}
        return func(*args, **(kwargs or {}))

    def _redirect(self, value: Any) -> Any:
        return self._actual if isinstance(value, str | torch.device) and str(value).startswith("cuda") else value


def _stand_ins(gpu: Gpu) -> dict[str, Callable[..., Any]]:
    major, minor = gpu.capability
    properties = SimpleNamespace(
        name=gpu.name,
        major=major,
        minor=minor,
        multi_processor_count=gpu.sms,
        max_threads_per_multi_processor=gpu.threads_per_sm,
        shared_memory_per_block_optin=gpu.shared_per_block,
        shared_memory_per_multiprocessor=gpu.shared_per_block + 1024,
        regs_per_multiprocessor=1 << 16,
        total_memory=gpu.memory,
        L2_cache_size=gpu.l2,
        warp_size=32 if gpu.backend == "cuda" else 64,
    )
    answers = {
        "is_available": True,
        "device_count": 1,
        "current_device": 0,
        "set_device": None,
        "synchronize": None,
        "is_current_stream_capturing": False,
        "is_bf16_supported": True,
        "get_device_name": gpu.name,
        "get_device_capability": gpu.capability,
        "get_device_properties": properties,
        "current_stream": SimpleNamespace(cuda_stream=0, stream_id=0, device=_CUDA, synchronize=lambda: None),
        "device": contextlib.nullcontext(),
        "device_of": contextlib.nullcontext(),
    }
    return {name: _always(answer) for name, answer in answers.items()}


def _always(answer: Any) -> Callable[..., Any]:
    return lambda *args, **kwargs: answer
