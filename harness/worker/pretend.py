"""Lets a launcher that was written for CUDA run on CPU or meta tensors, unedited."""

import contextlib
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any, NoReturn

import torch
from torch.overrides import TorchFunctionMode

from autoforge.harness.protocol import Fault
from autoforge.records import Gpu

_CUDA = torch.device("cuda", 0)
_NEED_A_GPU = (torch.cuda.Stream, torch.cuda.Event, torch.cuda.CUDAGraph)
_ANSWERS = {"is_cuda": True, "is_cpu": False, "is_meta": False, "device": _CUDA}


class PretendCuda(TorchFunctionMode):
    """While it is active, tensors say that they are on CUDA, and those asked for on CUDA go to `actual`."""

    def __init__(self, actual: str, gpu: Gpu) -> None:
        super().__init__()
        self._actual = torch.device(actual)
        self._stand_ins: list[tuple[Any, str, Any]] = [(torch.cuda, *item) for item in _stand_ins(gpu).items()]
        self._stand_ins += [(made, "__new__", _refuse) for made in _NEED_A_GPU if "__new__" in vars(made)]
        self._real = [vars(owner)[name] for owner, name, _ in self._stand_ins]

    def __enter__(self) -> "PretendCuda":
        for owner, name, stand_in in self._stand_ins:
            setattr(owner, name, stand_in)
        TorchFunctionMode.__enter__(self)
        return self

    def __exit__(self, *exception: Any) -> None:
        TorchFunctionMode.__exit__(self, *exception)
        for (owner, name, stand_in), real in zip(self._stand_ins, self._real, strict=True):
            if vars(owner)[name] is stand_in:  # what the kernel has replaced stays, for the tripwires to find
                setattr(owner, name, real)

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
        "current_stream": SimpleNamespace(
            cuda_stream=0, stream_id=0, device=_CUDA, synchronize=_always(None), record_event=_refuse
        ),
        "device": contextlib.nullcontext(),
        "device_of": contextlib.nullcontext(),
    }
    return {name: _always(answer) for name, answer in answers.items()} | {"stream": _refuse, "default_stream": _refuse}


def _refuse(*args: Any, **kwargs: Any) -> NoReturn:
    raise Fault("it uses CUDA streams, events or graphs, which need a real GPU", status="unchecked")


def _always(answer: Any) -> Callable[..., Any]:
    return lambda *args, **kwargs: answer
