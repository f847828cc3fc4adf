"""The harness as its callers see it: jobs go in, and records come out."""

import contextlib
import itertools
import os
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path
from typing import Any, Self

from autoforge.errors import MachineError
from autoforge.harness.caches import SCRATCH_PREFIX
from autoforge.harness.processes import end_session, spawn
from autoforge.jobs import Answer, HarnessOptions, Job, Ready
from autoforge.task.model import Task

_SECRETS = ("ANTHROPIC_", "OPENAI_", "AUTOFORGE_STORE", "PGPASSWORD")  # which not even a trusted kernel gets


class Harness:
    """Owns the judge's process and all that descends from it."""

    def __init__(self, task: Task, options: HarnessOptions) -> None:
        self._ids = itertools.count()
        self._scratch = Path(tempfile.mkdtemp(prefix=SCRATCH_PREFIX))
        self._log = options.log or self._scratch / "judge.log"
        environ = {name: value for name, value in os.environ.items() if not name.startswith(_SECRETS)}
        environ |= {"CUDA_VISIBLE_DEVICES": options.device} if options.device else {}
        with self._log.open("ab") as log:
            self._judge, self._channel = spawn("autoforge.harness.service", environ, log=log, new_session=True)
        self._channel.send((task, options, self._scratch))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def ready(self, timeout: float | None = None) -> Ready | None:
        """Call this until it answers, before anything is received."""
        ready: Ready | None = self._next(timeout)
        return ready

    def submit(self, job: Job) -> int:
        number = next(self._ids)
        self._send((number, job))
        return number

    def cancel(self, job: int) -> None:
        self._send((job, None))

    def order(self, number: int, job: Job | None) -> None:
        """For a caller that numbers its own jobs, and receives in another thread. None cancels. May raise OSError."""
        self._channel.send((number, job))

    def receive(self, timeout: float) -> Answer | None:
        answer: Answer | None = self._next(timeout)
        return answer

    def close(self) -> None:
        with contextlib.suppress(OSError):
            self._channel.socket.shutdown(socket.SHUT_RDWR)  # the judge takes that as the order to end everything
        try:
            self._judge.wait(0.8)
        except subprocess.TimeoutExpired:
            self._judge.kill()
        end_session(self._judge.pid, patience=0.4)
        self._judge.poll()
        self._channel.socket.close()
        shutil.rmtree(self._scratch, ignore_errors=True)

    def _send(self, message: object) -> None:
        try:
            self._channel.send(message)
        except ConnectionError:
            while True:  # the judge's last words say why it has gone
                self._next(None)

    def _next(self, timeout: float | None) -> Any:
        try:
            message = self._channel.receive(timeout)
        except EOFError:
            log = self._log.read_text(errors="replace")[-3000:]
            raise MachineError(f"the judge's process ended with status {self._judge.wait()}.\n{log}") from None
        if isinstance(message, Exception):
            raise message
        return message
