"""What the benchmarks share: the command line in a new process, the harness in this one, and Markdown tables."""

import json
import os
import subprocess
import sys
import time
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from autoforge.harness.client import Harness
from autoforge.jobs import Job
from autoforge.records import Record


def command(*arguments: object, home: Path, may_fail: bool = False, **environ: str) -> tuple[dict[str, Any], float]:
    """A command's JSON and its wall time. The store and all compile caches are in `home`."""
    environ |= {"AUTOFORGE_CACHE": str(home / "cache"), "AUTOFORGE_STORE": str(home / "store.db")}
    environ |= {"TRITON_CACHE_DIR": str(home / "triton"), "CUDA_CACHE_PATH": str(home / "cuda")}
    began = time.monotonic()
    done = subprocess.run(
        [sys.executable, "-m", "autoforge", str(arguments[0]), "--json", *map(str, arguments[1:])],
        env=os.environ | environ,
        capture_output=True,
        text=True,
    )
    if done.returncode not in ((0, 1) if may_fail else (0,)):
        sys.exit(
            f"autoforge {' '.join(map(str, arguments))} exited with {done.returncode}:\n{done.stdout}{done.stderr}"
        )
    return json.loads(done.stdout), time.monotonic() - began


def perform(harness: Harness, jobs: Sequence[Job], at_once: int = 1) -> Iterator[tuple[int, Record]]:
    """Each record as it arrives, with the index of its job."""
    waiting, running = list(enumerate(jobs)), dict[int, int]()
    while waiting or running:
        while waiting and len(running) < at_once:
            index, job = waiting.pop(0)
            running[harness.submit(job)] = index
        if answer := harness.receive(1.0):
            if answer.record:
                yield running[answer.job], answer.record
            else:
                del running[answer.job]


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    for row in (headings, ["---"] * len(headings), *rows):
        print("| " + " | ".join(map(str, row)) + " |")
    print(flush=True)
