"""A worker's life: set up for its role, then answer requests until it is killed."""

import contextlib
import importlib
import os
import sys
import tempfile
import traceback
import warnings
from collections.abc import Callable
from dataclasses import replace
from typing import Any, Protocol

from pydantic import TypeAdapter

from autoforge.harness import sandbox
from autoforge.harness.channel import Channel
from autoforge.harness.protocol import Reply, Request, Start
from autoforge.harness.triton_private import launches
from autoforge.harness.worker.compiling import Compiling
from autoforge.harness.worker.errors import verdict_of
from autoforge.harness.worker.kernel_running import KernelRunning
from autoforge.harness.worker.probing import Probing
from autoforge.harness.worker.rival_running import RivalRunning
from autoforge.harness.worker.tamper import Tripwires

_REPLY = TypeAdapter(Reply)


class Handler(Protocol):
    def load(self) -> Reply: ...

    def handle(self, request: Request) -> Reply: ...

    def is_sound(self) -> bool: ...


def preload() -> None:
    """Do in the zygote what each worker would otherwise do for itself."""
    importlib.import_module("torch._dynamo")  # the first dispatch mode imports it, which takes seconds
    launches.preload()


def serve(channel: Channel) -> None:
    with contextlib.suppress(EOFError):
        nonce, start = channel.receive()
        _enter(start)
        roles: dict[str, Callable[[Start, Channel], Handler]]
        roles = {"compile": Compiling, "run": KernelRunning, "rivals": RivalRunning, "probe": Probing}
        handler = roles[start.role](start, channel)
        # Bound now, so that a kernel that replaces the method only trips it.
        tripped = Tripwires(start.kernel.folder).tripped if start.kernel and not start.kernel.trusted else None

        def answer(nonce: str, action: Callable[..., Reply], *arguments: Any) -> None:
            try:
                reply = action(*arguments)
            except BaseException as error:
                fault, trace = verdict_of(error, start.kernel), traceback.format_exc()
                reply = Reply(fault=fault, trace=trace, spent=not handler.is_sound())
            if tripped and (tampering := tripped()):
                reply = Reply(fault=tampering, spent=True)
            channel.send_bytes(_REPLY.dump_json(replace(reply, nonce=nonce), warnings=False))

        answer("", Reply)  # from here on, a death is the kernel's doing
        answer(nonce, handler.load)
        while True:
            nonce, request = channel.receive()
            answer(nonce, handler.handle, request)


def _enter(start: Start) -> None:
    sys.dont_write_bytecode = True
    warnings.simplefilter("ignore")
    tempfile.tempdir = str(start.scratch)
    os.environ.update(start.environ, TMPDIR=str(start.scratch), TRITON_CACHE_DIR=str(start.cache / "triton"))
    os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(start.cache / "inductor")
    if start.role == "compile" and start.environment.timed:
        os.nice(10)  # the threads that feed the GPU come first
    if start.kernel and not start.kernel.trusted:
        os.chdir(start.scratch)
        os.environ["HOME"] = str(start.scratch)
        sandbox.enter(
            readable=[start.kernel.folder], writable=[start.scratch, start.cache], profiled=start.role == "probe"
        )
