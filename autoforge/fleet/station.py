"""A card with its judge, wherever it is, and one on this host."""

import contextlib
import threading
from collections.abc import Callable
from typing import Protocol

from autoforge.errors import HarnessError, UsageError
from autoforge.harness.client import Harness
from autoforge.jobs import Answer, HarnessOptions, Job, Ready
from autoforge.task.model import Task

News = Ready | Answer | Exception
Report = Callable[[News], None]
"""A station calls this from a thread of its own: first with `Ready`, and last with what ended it."""


class Station(Protocol):
    def submit(self, number: int, job: Job) -> None: ...

    def cancel(self, number: int) -> None: ...

    def close(self) -> None: ...


class LocalStation:
    def __init__(self, task: Task, options: HarnessOptions, report: Report) -> None:
        self._harness, self._is_closed = Harness(task, options), threading.Event()
        self._listener = threading.Thread(target=self._listen, args=(report,), daemon=True)
        self._listener.start()

    def submit(self, number: int, job: Job) -> None:
        with contextlib.suppress(OSError):  # the listener finds out what became of the judge
            self._harness.order(number, job)

    def cancel(self, number: int) -> None:
        with contextlib.suppress(OSError):
            self._harness.order(number, None)

    def close(self) -> None:
        self._is_closed.set()
        self._harness.close()

    def _listen(self, report: Report) -> None:
        try:
            while not self._is_closed.is_set():
                if news := self._harness.receive(0.5):  # the first is its `Ready`
                    report(news)
        except (UsageError, HarnessError, OSError, ValueError) as error:
            if not self._is_closed.is_set():
                report(error)
