"""Writes the task whose workloads are a program's recorded launches."""

import contextlib
import fcntl
import itertools
import json
import re
import shlex
import shutil
import string
from collections.abc import Iterator, Sequence
from pathlib import Path

import yaml

from autoforge.errors import UsageError
from autoforge.program.running import TEMPLATES, Launched
from autoforge.recordings import IDS_PER_SIZE, LAUNCHES_FILE

MAX_NAME = 40


def name_for(command: Sequence[str]) -> str:
    """After its script or module, so that the next run of the same program finds its results."""
    scripts = [word for word in command if word.endswith((".py", ".sh"))]
    modules = [word for flag, word in itertools.pairwise(command) if flag == "-m"]
    stem = Path([*scripts, *modules, command[0]][0]).name.removesuffix(".py")
    return "program_" + re.sub(r"[^A-Za-z0-9]+", "_", stem).strip("_")[:MAX_NAME]


@contextlib.contextmanager
def recordings_in(folder: Path) -> Iterator[Path]:
    """They hold the user's real tensors, so they last only as long as the run."""
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / "lock").open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise UsageError(f"another run is tuning {folder.name}. Wait for it, or use another --store.") from None
        shutil.rmtree(recordings := folder / "recordings", ignore_errors=True)
        recordings.mkdir(mode=0o700)
        try:
            yield recordings
        finally:
            shutil.rmtree(recordings, ignore_errors=True)


def write_task(folder: Path, command: Sequence[str], launches: Sequence[Launched]) -> Path:
    by_kernel: dict[str, list[int]] = {}
    for launch in launches:
        recorded = launch.recorded
        by_kernel.setdefault(f"{recorded.kernel[:MAX_NAME]}_{recorded.code[:6]}.py", []).append(recorded.number)
        launch.folder.rename(launch.folder.with_name(str(recorded.number)))
    template = string.Template((TEMPLATES / "kernel.py.txt").read_text())
    for name, numbers in by_kernel.items():
        (folder / name).write_text(template.substitute(launches=sorted(numbers)))
    shutil.copyfile(TEMPLATES / "reference.py.txt", folder / "reference.py")
    keys = {
        each.recorded.number: [each.recorded.kernel, each.recorded.code, each.recorded.signature] for each in launches
    }
    (folder / LAUNCHES_FILE).write_text(json.dumps(keys))
    heaviest = max(launch.rough_us for launch in launches) or 1.0
    task = {
        "name": folder.name,
        "description": f"The heaviest Triton launches of: {shlex.join(command)}",
        "reference": "reference.py:after",
        "generator": "reference.py:before",
        "tolerance": {"compare": "reference.py:compare"},
        "inputs": {
            "memory": {"shape": [f"launch // {IDS_PER_SIZE}"], "dtype": "int64"},
            "launch": {"values": sorted(keys)},
        },
        "mutates": ["memory"],
        "workloads": [
            {
                "launch": each.recorded.number,
                "label": each.recorded.label,
                "weight": max(each.rough_us / heaviest, 0.01),
            }
            for each in launches
        ],
        "seeds": list(by_kernel),
    }
    (path := folder / "task.yaml").write_text(yaml.safe_dump(task, sort_keys=False))
    return path
