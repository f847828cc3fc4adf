"""This host's cards."""

import os
import re
import subprocess
import sys
from collections.abc import Collection, Sequence
from dataclasses import replace

from autoforge.errors import UsageError, counted
from autoforge.fleet.station import LocalStation, Report, Station
from autoforge.jobs import HarnessOptions
from autoforge.task.model import Task

# In a process of its own, since the caller may yet want to fork, or to start CUDA in its own way.
_COUNT = """
import ctypes
driver, count = ctypes.CDLL("libcuda.so.1"), ctypes.c_int()
driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(count))
print(count.value)
"""


class Host:
    may_grow = False

    def __init__(self, task: Task, options: HarnessOptions, devices: str | Sequence[int] | None) -> None:
        chosen = choose_devices(devices) if devices is not None else {}
        cores = max(len(os.sched_getaffinity(0)) // (len(chosen) or 1), 1)
        self._task = task
        self._options = {f"card {n}": replace(options, device=name, cores=cores) for n, name in chosen.items()}
        self._options = self._options or {"this machine": options}

    def cards(self) -> Collection[str]:
        return self._options

    def open(self, card: str, report: Report) -> Station:
        return LocalStation(self._task, self._options[card], report)

    def close(self) -> None:
        pass


def choose_devices(devices: str | Sequence[int]) -> dict[int, str]:
    """Numbers are as torch would give them. Each comes with what CUDA_VISIBLE_DEVICES must be to show only it."""
    written = devices.strip().lower() if isinstance(devices, str) else ",".join(map(str, devices))
    if written != "all" and not re.fullmatch(r"[0-9]{1,4}([ ,]+[0-9]{1,4})*,?", written):
        raise UsageError(f"--devices takes numbers such as 0,1,2,3, or all, and '{written}' is neither.")
    count, visible = count_cards(), os.environ.get("CUDA_VISIBLE_DEVICES")
    names = [name.strip() for name in visible.split(",")][:count] if visible else list(map(str, range(count)))
    numbers = range(len(names)) if written == "all" else list(map(int, re.findall("[0-9]+", written)))
    for number in numbers:
        if number >= len(names):
            among = f" under CUDA_VISIBLE_DEVICES={visible}" if visible is not None else ""
            raise UsageError(
                f"--devices names card {number}, and this machine has {counted(len(names), 'card')}{among}."
            )
    return {number: names[number] for number in numbers}


def count_cards() -> int:
    return int(subprocess.run([sys.executable, "-I", "-c", _COUNT], capture_output=True, check=False).stdout or 0)
