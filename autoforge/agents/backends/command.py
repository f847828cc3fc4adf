"""`command/COMMAND`: the prompt on standard input and the reply on standard output, with no shell."""

import contextlib
import os
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from autoforge.agents.backends.base import MAX_REPLY_BYTES, Backend, Transcript
from autoforge.errors import UsageError
from autoforge.journal import Request
from autoforge.sources import digest

TIMEOUT_SECONDS = 1800.0
_GUARD = "import os, sys; sys.stdin.read(); os.killpg(int(sys.argv[1]), 9)"


class Command(Backend):
    def __init__(self, line: str) -> None:
        try:
            program, *arguments = shlex.split(line)
        except ValueError as error:
            raise UsageError(f"the command after --llm command/ can't be split into words: {error}.") from None
        if not (found := shutil.which(os.path.expanduser(program))):  # noqa: PTH111 (Path would drop a leading ./)
            raise UsageError(f"--llm command/ names '{program}', which is no program here.")
        self._words = [found, *arguments]
        # The arguments may hold a key, so a digest stands for them.
        self.name = f"command/{Path(program).name}" + (f"#{digest(arguments)[:4]}" if arguments else "")

    def complete(self, request: Request, max_tokens: int, transcript: Transcript) -> None:
        # Files and not pipes, so that nothing waits on a command that doesn't read, or on a child that it leaves.
        with tempfile.TemporaryFile() as prompt, tempfile.TemporaryFile() as out, tempfile.TemporaryFile() as errors:
            prompt.write(request.text.encode())
            prompt.seek(0)
            try:
                process = subprocess.Popen(self._words, stdin=prompt, stdout=out, stderr=errors, start_new_session=True)
            except OSError as error:
                transcript.end("denied", f"it can't be started: {error.strerror}")
                return
            transcript.billable = True
            with _guarded(process.pid):
                status = _wait(process, [out, errors], transcript)
            transcript.text = _read(out)
            if _size(out) > MAX_REPLY_BYTES:
                transcript.end("truncated")
            elif status == 0:
                transcript.end("complete")
            else:
                cause = "it was ended before it had finished" if status is None else f"it exited with status {status}"
                transcript.end("failed", ": ".join(filter(None, [cause, _read(errors).strip()[-300:]])))


@contextlib.contextmanager
def _guarded(group: int) -> Iterator[None]:
    """If we are killed, the guard's input closes and it ends the command, which might otherwise go on spending."""
    words = [sys.executable, "-I", "-S", "-c", _GUARD, str(group)]
    quiet = subprocess.DEVNULL
    with subprocess.Popen(words, stdin=subprocess.PIPE, stdout=quiet, stderr=quiet, start_new_session=True) as guard:
        yield
        guard.kill()


def _wait(process: "subprocess.Popen[bytes]", outputs: list[IO[bytes]], transcript: Transcript) -> int | None:
    """Its status, or None if it had to be ended. Either way, nothing that it started is left."""
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while (status := process.poll()) is None and time.monotonic() < deadline and not transcript.stop.wait(0.05):
        if sum(map(_size, outputs)) > 64 * MAX_REPLY_BYTES:
            break
    with contextlib.suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()
    return status


def _size(file: IO[bytes]) -> int:
    return os.fstat(file.fileno()).st_size


def _read(file: IO[bytes]) -> str:
    return os.pread(file.fileno(), MAX_REPLY_BYTES, 0).decode(errors="replace")
