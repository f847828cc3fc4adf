"""The judge's hold on its workers: starting, asking, watching and ending them."""

import collections
import contextlib
import logging
import os
import secrets
import shutil
import signal
import socket
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import psutil
from pydantic import TypeAdapter

from autoforge.errors import MachineError
from autoforge.harness import caches
from autoforge.harness.channel import Channel
from autoforge.harness.parents import Parent
from autoforge.harness.protocol import LOG_FILE, Fault, Reply, Request, Start
from autoforge.harness.turns import Turns, stop_if_cancelled
from autoforge.records import KILLED, TIMED_OUT

MAX_REPLY_BYTES = 8 << 20
MAX_CHILDREN = 16
START_SECONDS = 120.0
MAX_LEASES = 500  # a worker keeps every binary that it has loaded
_LOG = logging.getLogger(__name__)
_REPLY = TypeAdapter(Reply)


class Lost(Fault):
    """The worker hung, crashed or broke its CUDA context."""


class Hung(Lost):
    pass


class Worker:
    """One process. It starts in the background, and `started` waits for it."""

    def __init__(self, parent: Parent, start: Start, timeout: float, interruptible: bool) -> None:
        """A cancelled job ends an `interruptible` worker. Others cost more to replace than to wait for."""
        self._parent, self._timeout, self._interruptible = parent, timeout, interruptible
        self._folder, self._in_use = start.scratch, caches.hold(start.cache.parent)
        ours, theirs = socket.socketpair()
        with theirs:
            self.pid = parent.start(self._folder / LOG_FILE, theirs.fileno())
        ours.settimeout(START_SECONDS)
        self._channel = Channel(ours, MAX_REPLY_BYTES)
        self._status: int | None = None
        self.alive, self.leases = True, 0
        self._started: Reply | None = None
        self._nonce = self._send(start)

    def started(self) -> Reply:
        if self._started is None:
            try:
                self._wait("", START_SECONDS, "starting")  # no kernel code has run yet
            except Fault as fault:
                raise MachineError(f"a worker could not start: {fault.reason}") from None
            try:
                self._started = self._wait(self._nonce, self._timeout, "being imported")
            except Fault as fault:
                self.end()
                raise Fault(fault.reason, fault.stage or "static", fault.status) from None
        return self._started

    def ask(self, request: Request, timeout: float, doing: str, descriptors: Sequence[int] = ()) -> Reply:
        self.started()
        return self._wait(self._send(request, descriptors), timeout, doing)

    def retire(self) -> None:
        """Let it exit by itself, which a tool around it needs in order to write its report."""
        if self.alive:
            self._channel.socket.shutdown(socket.SHUT_WR)
            self._reap(self._parent.patience)
        self.end()

    def end(self) -> None:
        """Kill it and wait, since a dying worker may still hold the GPU."""
        if not self.alive:
            return
        self.alive = False
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.pid, signal.SIGKILL)
        self._reap(20.0)
        self._channel.socket.close()
        shutil.rmtree(self._folder, ignore_errors=True)
        os.close(self._in_use)

    def _send(self, request: Request, descriptors: Sequence[int] = ()) -> str:
        nonce = secrets.token_hex(8)
        with contextlib.suppress(OSError):  # the wait that follows finds out what became of it
            self._channel.send((nonce, request), descriptors)
        return nonce

    def _wait(self, nonce: str, timeout: float, doing: str) -> Reply:
        try:
            reply = _REPLY.validate_json(self._read(timeout, doing))
            if reply.nonce != nonce:
                raise ValueError("the reply is not to this request")
        except ValueError:
            self.end()
            raise Lost("it wrote to the worker's line to the judge", "integrity") from None
        except BaseException:
            self.end()
            raise
        if reply.spent:
            self.retire()
        if fault := reply.fault:
            _LOG.info("while %s: %r%s", doing, fault.reason, reply.trace and f"\n{reply.trace[-4000:]}")
            status = "rejected" if fault.status == "passed" else fault.status
            raise (Lost if reply.spent else Fault)((fault.reason or "")[:4000], fault.stage, status)
        return reply

    def _read(self, timeout: float, doing: str) -> bytes:
        deadline = time.monotonic() + timeout - self._starved()
        while True:
            try:
                if (data := self._channel.receive_bytes(0.2)) is not None:
                    return data
            except EOFError:
                raise Lost(f"its process {self._ending()} while {doing}{self._last_words()}") from None
            if self._interruptible:
                stop_if_cancelled()
            if time.monotonic() - self._starved() > deadline:
                raise Hung(f"it hung while {doing}, and {TIMED_OUT} {timeout:.3g} s")
            with contextlib.suppress(psutil.Error):
                if len(psutil.Process(self.pid).children(recursive=True)) > MAX_CHILDREN:
                    raise Lost(f"it started more than {MAX_CHILDREN} processes", "integrity")

    def _starved(self) -> float:
        """Seconds that it has waited for a core. A busy machine must not make a kernel look hung."""
        try:
            return int(Path(f"/proc/{self.pid}/schedstat").read_text().split()[1]) / 1e9
        except (OSError, IndexError):
            return 0.0

    def _reap(self, patience: float) -> None:
        deadline = time.monotonic() + patience
        while self._status is None and time.monotonic() < deadline:
            self._status = self._parent.status(self.pid)
            time.sleep(0.005)

    def _ending(self) -> str:
        self._reap(3.0)
        if self._status is None:
            return "closed its line to the judge"
        if self._status >= 0:
            return f"exited with status {self._status}"
        if self._status == -signal.SIGKILL:
            return KILLED
        return f"crashed ({signal.strsignal(-self._status)})"

    def _last_words(self) -> str:
        # The folder is the worker's to change, so the log may have become a link or a pipe.
        with contextlib.suppress(OSError):
            log = os.open(self._folder / LOG_FILE, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
            try:
                text = os.pread(log, 600, max(os.fstat(log).st_size - 600, 0)).decode(errors="replace").strip()
            finally:
                os.close(log)
            return f". Its last output: {text}" if text else ""
        return ""


class Pool:
    """Idle workers, each bound to one key for life: configs of a kernel share workers, and two kernels never do."""

    def __init__(self, keep: int, per_key: int) -> None:
        self._keep = keep
        self._idle: list[tuple[str, Worker]] = []
        self._turns: dict[str, Turns] = collections.defaultdict(lambda: Turns(per_key))
        self._lock = threading.Lock()

    @contextlib.contextmanager
    def lease(self, key: str, start: Callable[[], Worker], urgent: bool = False) -> Iterator[Worker]:
        with self._lock:
            turns = self._turns[key]
        with turns.take(urgent):
            worker = self._take_idle(key) or start()
            try:
                yield worker
            finally:
                self._give_back(key, worker)

    def warm(self, key: str, start: Callable[[], Worker]) -> None:
        """Have a worker start up now, while its job is still compiling."""
        with self._lock:
            if self._turns[key].busy:
                return
        with self.lease(key, start):
            pass

    def _take_idle(self, key: str) -> Worker | None:
        with self._lock:
            index = next((index for index, (bound, _) in enumerate(self._idle) if bound == key), None)
            return None if index is None else self._idle.pop(index)[1]

    def _give_back(self, key: str, worker: Worker) -> None:
        worker.leases += 1
        if worker.leases >= MAX_LEASES:
            worker.end()
        with self._lock:
            if worker.alive:
                self._idle.append((key, worker))
            surplus = self._idle.pop(0)[1] if len(self._idle) > self._keep else None
        if surplus:
            surplus.end()
