"""Whether a long run stays level: its memory, open files and processes over thousands of real candidates.

python -m benchmarks.endurance [--candidates 2000]
"""

import argparse
import contextlib
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

from autoforge.store.reader import read_tasks
from benchmarks import tiny
from benchmarks.common import print_table

ROWS = 8


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--candidates", type=int, default=2000)
    wanted = parser.parse_args().candidates
    with tempfile.TemporaryDirectory() as scratch:
        store = Path(scratch, "store.db")
        words = ["optimize", str(tiny.write_task(Path(scratch))), "--budget", "1d", "--store", str(store), "--json"]
        environ = os.environ | {"AUTOFORGE_CACHE": f"{scratch}/cache"}
        with subprocess.Popen([sys.executable, "-m", "autoforge", *words], env=environ, stdout=subprocess.PIPE) as run:
            try:
                rows = [_stretch(run, store, wanted * row // ROWS) for row in range(1, ROWS + 1)]
            finally:
                run.terminate()
                run.communicate()
    headings = ["Driver's MB", "Driver's open files", "Other processes", "Their MB", "Their open files"]
    print_table(["Candidates", *headings, "Driver's CPU seconds"], rows)


def _stretch(run: "subprocess.Popen[bytes]", store: Path, until: int) -> list[str]:
    """Medians, since workers come and go. The task has one workload, so a candidate is one result."""
    driver, samples = psutil.Process(run.pid), list[list[float]]()
    while not samples or sum(task.results for task in read_tasks(store)) < until:
        time.sleep(0.5)
        if run.poll() is not None:
            sys.exit(f"the run ended early, with status {run.returncode}")
        with contextlib.suppress(psutil.Error):
            others = driver.children(recursive=True)
            theirs = [sum(each.memory_info().rss for each in others) / 1e6, sum(each.num_fds() for each in others)]
            samples.append([driver.memory_info().rss / 1e6, driver.num_fds(), len(others), *theirs])
    medians = (f"{statistics.median(column):,.0f}" for column in zip(*samples, strict=True))
    return [f"{until:,}", *medians, f"{sum(driver.cpu_times()[:2]):.1f}"]


if __name__ == "__main__":
    main()
