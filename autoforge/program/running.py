"""Runs the user's program with the recorder in it, and ranks what it launched."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from autoforge.errors import UsageError
from autoforge.recordings import Recorded

TEMPLATES = Path(__file__).parent / "templates"
SHOWN_BYTES = 16_000  # from the end of a failed program's output
_ARGUMENT = re.compile(r", (?=\w+=)")
START_SECONDS = 60.0  # for a rehearsal, beyond its launches


@dataclass(frozen=True)
class Launched:
    recorded: Recorded
    folder: Path
    calls: int

    @property
    def rough_us(self) -> float:
        return self.recorded.rough_us * self.calls


def write_hook(folder: Path, statements: str) -> None:
    """With the folder on PYTHONPATH, any Python process runs the statements once it has imported torch."""
    folder.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(TEMPLATES / "sitecustomize.py", folder / "sitecustomize.py")
    (folder / "_after_torch.py").write_text(statements)


def run_hooked(command: Sequence[str], hook: Path, statements: str) -> None:
    """Run a program with the statements in it. Its output is shown only if it fails."""
    shown = shlex.join(command)
    write_hook(hook, statements)
    with tempfile.TemporaryFile() as output:
        try:
            status = subprocess.run(command, env=_environ(hook), stdout=output, stderr=output, check=False).returncode
        except OSError as error:
            raise UsageError(f"{command[0]} can't be run: {error.strerror}. Give a whole command.") from None
        if status:
            output.seek(max(output.tell() - SHOWN_BYTES, 0))
            said = output.read().decode(errors="replace").rstrip()
            if "No module named 'autoforge'" in said:
                raise UsageError(f"`{shown}` runs a Python without autoforge. Install it there.")
            ending = f"was killed by signal {-status}" if status < 0 else f"exited with status {status}"
            raise UsageError(f"`{shown}` {ending}." + (f" Its output:\n{said}" if said else ""))


def record(command: Sequence[str], folder: Path, target: str | None) -> tuple[list[Launched], list[str]]:
    """The launches that were saved, heaviest first, and a note on each kernel that has others."""
    statements = f"from autoforge.harness.recording.recorder import start\n\nstart({str(folder)!a}, {target!a})\n"
    run_hooked(command, folder / "hook", statements)
    shown = shlex.join(command)
    calls: Counter[tuple[str, str]] = Counter()
    passed_over: dict[str, str] = {}
    for tally in (json.loads(path.read_text()) for path in folder.glob("*.json")):
        calls.update({(code, signature): count for code, signature, count in tally["calls"]})
        passed_over |= tally["passed_over"]
    saved = {(each := Recorded.read(path.parent)).number: (each, path.parent) for path in folder.glob("*/launch.json")}
    launches = [Launched(each, place, calls[each.code, each.signature] or 1) for each, place in saved.values()]
    notes = [f"Some launches of {kernel} were not recorded: {reason}." for kernel, reason in passed_over.items()]
    if not launches:
        limits = "Kernels that torch.compile generates, and launches only ever made in CUDA graphs, are not seen."
        raise UsageError(f"`{shown}` made no Triton launch that could be recorded. {' '.join(notes) or limits}")
    return sorted((_told_apart(launch, launches) for launch in launches), key=lambda each: -each.rough_us), notes


def _told_apart(launch: Launched, launches: list[Launched]) -> Launched:
    """A label that others share gets the first arguments in which they differ."""
    own = launch.recorded
    alike = [_ARGUMENT.split(each.recorded.signature) for each in launches if each.recorded.label == own.label]
    telling = [part for part in _ARGUMENT.split(own.signature) if not all(part in parts for parts in alike)]
    return replace(launch, recorded=replace(own, label=" ".join([own.label, *telling[:2]])))


def rehearse(launches: Sequence[Launched], target: str | None, timeout: float) -> dict[Path, str]:
    """Why each that can't be replayed can't, by its folder. After a crash, a new process takes the rest."""
    while left := [str(each.folder) for each in launches if not (each.folder / "verdict").exists()]:
        command = [sys.executable, "-m", "autoforge.harness.recording.rehearsal", target or "", *left]
        try:
            limit = START_SECONDS + 2 * timeout * len(left)
            said = subprocess.run(command, env=_environ(), capture_output=True, timeout=limit, check=False).stderr
        except subprocess.TimeoutExpired:
            said = b"it timed out"
        if not (verdict := Path(left[0], "verdict")).exists():
            verdict.write_text(f"no replay could start: {said.decode(errors='replace').strip()[-300:]}")
    return {each.folder: words for each in launches if (words := (each.folder / "verdict").read_text())}


def _environ(*first: Path) -> dict[str, str]:
    environ = {name: value for name, value in os.environ.items() if name != "TRITON_INTERPRET"}
    return environ | {"PYTHONPATH": os.pathsep.join(filter(None, [*map(str, first), environ.get("PYTHONPATH")]))}
