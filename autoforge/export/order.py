"""What every format is given, and what it gives back."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from autoforge.export.selection import Entry, Selection
from autoforge.kernel import Kernel
from autoforge.task.model import Task


@dataclass(frozen=True)
class Subject:
    """A task, under the name of its function, with its winners on each card."""

    name: str
    task: Task
    selections: tuple[Selection, ...]
    known: Mapping[str, Kernel]  # all of the task's stored kernels, for their lineage

    @property
    def entries(self) -> list[Entry]:
        return [entry for selection in self.selections for entry in selection.entries]

    @property
    def kernels(self) -> list[Kernel]:
        """Those that are called."""
        return [kernel for _, kernel in sorted({e.kernel.id: e.kernel for e in self.entries if not e.baseline}.items())]


@dataclass(frozen=True)
class Order:
    name: str
    version: str
    out: Path
    subjects: tuple[Subject, ...]


@dataclass(frozen=True)
class Delivery:
    """If a check has failed, nothing was written, and there is no path."""

    path: Path | None
    requirements: list[str] = field(default_factory=list)
    checks: list[dict[str, str]] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
