"""The caller's end of the probe: the process in which users' code, and torch, are run."""

import os
import tempfile
from dataclasses import dataclass
from typing import Self

from autoforge.errors import UsageError
from autoforge.harness.processes import spawn
from autoforge.importing.draft import Draft
from autoforge.importing.request import Request


@dataclass(frozen=True)
class Checked:
    draft: Draft
    sizes: int  # at how many the reference ran on real values
    failure: str | None = None


class Probe:
    def __init__(self) -> None:
        self._log = tempfile.TemporaryFile()  # noqa: SIM115 (closed on exit)
        self._process, self._channel = spawn("autoforge.importing.probe", os.environ, log=self._log, new_session=True)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._process.kill()
        self._process.wait()
        self._channel.socket.close()
        self._log.close()

    def ask(self, request: Request) -> Checked:
        try:
            self._channel.send(request)
            answer: Checked | Exception = self._channel.receive()
        except (EOFError, ConnectionError):
            status = self._process.wait()
            self._log.seek(0)
            last_words = self._log.read()[-1000:].decode(errors="replace")
            raise UsageError(f"running {request.source} ended Python with status {status}.\n{last_words}") from None
        if isinstance(answer, Exception):
            raise answer
        return answer
