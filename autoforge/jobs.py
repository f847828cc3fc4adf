"""What the harness can be asked to do, and how it answers."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from autoforge.kernel import Kernel
from autoforge.records import Config, Environment, Interface, Peer, Record
from autoforge.task.model import Region, Workload


@dataclass(frozen=True)
class HarnessOptions:
    cache: Path
    target: str | None = None
    timeout: float = 20.0
    warm_l2: bool = False
    require_sandbox: bool = False
    log: Path | None = None
    device: str | None = None  # its CUDA_VISIBLE_DEVICES
    cores: int | None = None  # where several judges share a host


@dataclass(frozen=True)
class Ready:
    """The harness's first word: the task's own code runs, and this is the machine."""

    environment: Environment
    cores: int
    too_large: dict[str, str] = field(default_factory=dict)  # by workload
    notes: tuple[str, ...] = ()


def width_for(ready: Ready) -> int:
    """How many jobs keep every core compiling while the GPU times."""
    return ready.cores + (4 if ready.environment.timed else 1)


@dataclass(frozen=True)
class ClimbJob:
    kernel: Kernel
    config: Config  # over the kernel's defaults
    region: Region
    seed: int | None = None
    sanitize: bool = False
    announces: bool = False  # its interface, at once, so that configs can compile while it climbs


@dataclass(frozen=True)
class TrialJob:
    kernel: Kernel
    config: Config
    workloads: tuple[Workload, ...]
    is_patient: bool = True  # or it gives up on a compile that is much slower than its fellows


@dataclass(frozen=True)
class RaceJob:
    workload: Workload
    entrants: tuple[tuple[Kernel, Config], ...]
    with_peers: bool
    known_peers: tuple[Peer, ...] = ()  # timed before, so those that lost by far need not run again
    expected_us: float = 0.0  # of an entrant, which decides how many rounds there is time for


@dataclass(frozen=True)
class CountersJob:
    kernel: Kernel
    entries: tuple[tuple[Config, Workload], ...]


Job = ClimbJob | TrialJob | RaceJob | CountersJob


@dataclass(frozen=True)
class Answer:
    """A job gives any number of answers with a record, and then one with nothing."""

    job: int
    record: Record | None
    interface: Interface | None = None  # only from a climb that announces it


class Evaluator(Protocol):
    """The harness, as the loop sees it."""

    def ready(self, timeout: float | None = None) -> Ready | None: ...

    def submit(self, job: Job) -> int: ...

    def cancel(self, job: int) -> None: ...

    def receive(self, timeout: float) -> Answer | None: ...
