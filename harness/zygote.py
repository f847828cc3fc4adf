"""The parent of all workers. It has imported torch and never touches CUDA, so that a fork is ready at once."""

import contextlib
import gc
import os
import signal
import socket
import sys
import traceback
from collections.abc import Callable

from autoforge.harness.channel import Channel
from autoforge.harness.processes import die_with_parent, inherited


def main() -> None:
    die_with_parent()
    judge = inherited()
    from autoforge.harness.worker import serve

    serve.preload()
    gc.freeze()
    with contextlib.suppress(EOFError):
        while True:
            order, argument = judge.receive()
            judge.send((_fork(judge, argument, serve.serve) if order == "fork" else _status(argument),))


def _fork(judge: Channel, log: str, serve: Callable[[Channel], None]) -> int:
    (descriptor,) = judge.descriptors
    if pid := os.fork():
        os.close(descriptor)
        os.setpgid(pid, pid)  # so that one signal also ends the worker's compilers
        return pid
    try:
        die_with_parent()
        judge.socket.close()
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        output = os.open(log, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
        os.dup2(output, 1)
        os.dup2(output, 2)
        os.set_inheritable(descriptor, False)
        serve(Channel(socket.socket(fileno=descriptor)))
    except BaseException:
        traceback.print_exc()
        sys.stderr.flush()
    finally:
        os._exit(1)


def _status(pid: int) -> int | None:
    ended, status = os.waitpid(pid, os.WNOHANG)
    return os.waitstatus_to_exitcode(status) if ended else None


if __name__ == "__main__":
    main()
