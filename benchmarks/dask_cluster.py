"""A Dask cluster on loopback, started from the command line as a user would."""

import contextlib
import json
import os
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

ROOT = Path(__file__).parent.parent


class LoopbackCluster:
    def __init__(self, folder: Path, stack: contextlib.ExitStack, flags: Sequence[str]) -> None:
        self._folder, self._stack, self._flags = folder, stack, flags
        file = folder / "scheduler.json"
        self.scheduler = self._start(
            "scheduler", "--port", "0", "--dashboard-address", "127.0.0.1:0", "--scheduler-file", str(file)
        )
        while not (file.exists() and file.read_text().endswith("}")):
            if self.scheduler.poll() is not None:
                raise RuntimeError((folder / "log").read_text())
            time.sleep(0.05)
        self.address: str = json.loads(file.read_text())["address"]

    def add_worker(self, resources: str = "GPU=1", **environ: str) -> subprocess.Popen[bytes]:
        flags = ["--no-nanny", "--nthreads", "1", "--resources", resources, "--dashboard-address", "127.0.0.1:0"]
        return self._start("worker", self.address, *flags, **environ)

    def _start(self, role: str, *arguments: str, **environ: str) -> subprocess.Popen[bytes]:
        command = [
            sys.executable,
            "-m",
            "dask",
            role,
            *arguments,
            "--host",
            "127.0.0.1",
            "--no-dashboard",
            *self._flags,
        ]
        paths = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
        environ = {**os.environ, "PYTHONPATH": paths, "TMPDIR": str(self._folder), **environ}
        with (self._folder / "log").open("ab") as log:
            process = subprocess.Popen(command, cwd=self._folder, env=environ, stdout=log, stderr=log)
        self._stack.enter_context(process)
        self._stack.callback(process.kill)
        return process


@contextlib.contextmanager
def loopback_cluster(folder: Path, flags: Sequence[str] = ()) -> Iterator[LoopbackCluster]:
    folder.mkdir(parents=True, exist_ok=True)
    with contextlib.ExitStack() as stack:
        yield LoopbackCluster(folder, stack, flags)
