"""What the loop asks of anything that suggests candidates."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Protocol

from autoforge.kernel import Kernel
from autoforge.records import Config, Record
from autoforge.search.archive import Archive
from autoforge.task.model import Workload

_ids = itertools.count()


@dataclass(frozen=True)
class Candidate:
    """A config to try at some workloads or, with no config, a new kernel to take up the ladder."""

    kernel: Kernel
    config: Config | None = None
    workloads: tuple[Workload, ...] = ()
    essential: bool = False  # a run has nothing to report without it
    id: int = field(default_factory=lambda: next(_ids))


class Proposer(Protocol):
    def ask(self) -> Candidate | None:
        """None if there is nothing to suggest now. A later result may change that."""

    def tell(self, candidate: int, records: Sequence[Record]) -> None:
        """Called once for each candidate, in any order. One that was called off has fewer records, or none."""


class Newcomers:
    """Proposes the archive's kernels that have not been judged here yet."""

    def __init__(self, archive: Archive) -> None:
        self._archive = archive
        self._asked: dict[int, str] = {}

    def ask(self) -> Candidate | None:
        for kernel in self._archive.kernels.values():
            if self._archive.admission(kernel.id) is None and kernel.id not in self._asked.values():
                candidate = Candidate(kernel, essential=True)
                self._asked[candidate.id] = kernel.id
                return candidate
        return None

    def tell(self, candidate: int, records: Sequence[Record]) -> None:
        del self._asked[candidate]
