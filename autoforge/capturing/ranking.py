"""Runs a program with the watcher in it, and ranks its operations."""

import pickle
import shlex
import tempfile
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from autoforge.capturing.findings import Findings, Subject, Use
from autoforge.errors import UsageError
from autoforge.program.running import run_hooked


@dataclass(frozen=True)
class Ranked:
    subject: Subject
    uses: list[Use]  # heaviest first
    share: float  # of the time of all operations


@dataclass(frozen=True)
class Ranking:
    operations: list[Ranked]  # heaviest first
    gpu: str | None
    us: float
    host_us: float
    setup_us: float
    notes: list[str]


def watch(command: Sequence[str]) -> list[Findings]:
    """What each of the program's processes found."""
    with tempfile.TemporaryDirectory(prefix="autoforge-") as folder:
        statements = f"from autoforge.capturing.watching.watcher import start\n\nstart({folder!a})\n"
        run_hooked(command, Path(folder, "hook"), statements)
        found: list[Findings] = [pickle.loads(path.read_bytes()) for path in sorted(Path(folder).glob("*.findings"))]
    if not any(use.subject.kind != "setup" for each in found for use in each.uses):
        raise UsageError(
            f"`{shlex.join(command)}` ran no PyTorch operation that could be seen. Only the thread that imports torch "
            "is watched, in a Python that reads PYTHONPATH and exits in the usual way."
        )
    return found


def rank(found: Sequence[Findings]) -> Ranking:
    """Where anything ran on a GPU, what ran on the CPU doesn't count."""
    uses = [use for each in found for use in each.uses]
    gpu = next((use.gpu for use in uses if use.gpu and use.subject.kind != "setup"), None)
    by_subject: defaultdict[Subject, list[Use]] = defaultdict(list)
    setup_us = 0.0
    for use in sorted((use for use in uses if use.gpu or not gpu), key=lambda use: -use.us):
        if use.subject.kind == "setup":
            setup_us += use.us
        else:
            by_subject[use.subject].append(use)
    counted = [use for own in by_subject.values() for use in own]
    us = sum(use.us for use in counted)
    ranked = [Ranked(subject, own, sum(use.us for use in own) / (us or 1)) for subject, own in by_subject.items()]
    notes = list(dict.fromkeys(note for each in found for note in each.notes))
    ranked.sort(key=lambda each: -each.share)
    return Ranking(ranked, gpu, us, sum(use.host_us for use in counted), setup_us, notes)
