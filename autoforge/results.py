"""What the API returns. Each of these, field for field, is also the command line's JSON."""

from dataclasses import asdict, dataclass, field
from typing import Any, Literal

Status = Literal["passed", "rejected", "unchecked"]


class _Json:
    def to_json(self) -> dict[str, Any]:
        return asdict(self)  # type: ignore[call-overload, no-any-return]


@dataclass(frozen=True)
class Result:
    """One workload's winner. Times are in microseconds, and are None unless they were measured."""

    task: str
    workload: dict[str, Any]
    phase: str
    label: str | None
    kernel: str | None = None
    kernel_name: str | None = None
    config: dict[str, Any] | None = None
    us: float | None = None
    interval_us: tuple[float, float] | None = None
    host_us: float | None = None
    timer: str | None = None
    interleaved: bool = False  # with the peers and the default that are given here
    card_was_shared: bool = False  # another process was computing, so the times are suspect
    baseline: str | None = None
    baseline_us: float | None = None
    speedup: float | None = None
    peers: dict[str, float] = field(default_factory=dict)
    peer_intervals_us: dict[str, tuple[float, float]] = field(default_factory=dict)
    peer_notes: dict[str, str] = field(default_factory=dict)
    yardsticks: list[str] = field(default_factory=list)
    default_us: float | None = None
    calls: int | None = None  # how often a recorded program made this launch
    is_default: bool = False  # nothing beat what the kernel does untuned
    stored_us: float | None = None  # what `verify` compares `us` with
    leader_us: float | None = None  # the fastest trial, which may be waiting for its race or its climb
    tflops: float | None = None
    gb_per_s: float | None = None
    launches: list[dict[str, Any]] = field(default_factory=list)
    profile: dict[str, Any] | None = None
    reason: str | None = None  # why there is no winner
    device: str | None = None  # since a fleet may have several models


@dataclass(frozen=True)
class Boundary:
    """The nearest two sizes along a dim that were measured, and have different winners."""

    task: str
    dim: str
    below: dict[str, Any]
    above: dict[str, Any]


@dataclass(frozen=True)
class Failure:
    """Candidates that failed for one cause, with the first of them as an example."""

    count: int
    stage: str | None
    reason: str
    kernel: str
    config: dict[str, Any]


@dataclass(frozen=True)
class ModelUse:
    """What one `--llm` has been asked in this run."""

    model: str
    calls: int
    input_tokens: int
    output_tokens: int
    usd: float | None  # None where the price is unknown
    note: str | None = None  # why it is no longer being asked


@dataclass(frozen=True)
class Outcome(_Json):
    """Of `optimize`, `tune` or `check`, finished or so far."""

    ok: bool
    status: Status
    stage: str | None
    reason: str | None
    device: str
    target: str
    timed: bool
    results: list[Result]
    candidates: dict[str, int] = field(default_factory=dict)  # those of this run, by status
    failures: list[Failure] = field(default_factory=list)
    stages: list[str] = field(default_factory=list)  # those that passed
    left_for_gpu: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    seed: int | None = None
    tolerance_used: float | None = None  # by the worst result that passed, where 1 is the limit
    seconds: float = 0.0
    boundaries: list[Boundary] = field(default_factory=list)
    apply: str | None = None  # the shell command that runs a recorded program with its winners
    exhausted: bool = False
    interrupted: bool = False
    models: list[ModelUse] = field(default_factory=list)


@dataclass(frozen=True)
class Progress:
    task: str
    phase: str
    seconds_left: float | None
    outcome: Outcome | None  # None until the machine is known


@dataclass(frozen=True)
class KernelSummary:
    id: str
    name: str
    origin: str
    trusted: bool
    ok: bool
    status: Status
    stage: str | None
    reason: str | None
    current: bool  # False once it or the task has been edited
    configs_tried: int
    source: str


@dataclass(frozen=True)
class Cell:
    workload: dict[str, Any]
    phase: str
    behaviour: dict[str, str]
    kernel: str
    config: dict[str, Any]
    us: float | None


@dataclass(frozen=True)
class Card:
    """A task's winners on one GPU model, with the compiler that last ran there."""

    device: str
    triton: str
    results: list[Result]


@dataclass(frozen=True)
class TaskSummary(_Json):
    """Of `show TASK`, for the environment that last ran it, with a GPU if any did."""

    ok: bool
    task: str
    path: str
    device: str | None
    timed: bool
    seeds: list[str]
    kernels: list[KernelSummary]
    results: list[Result]
    cells: list[Cell]
    failures: list[Failure]
    void_results: int  # kept only as hints
    boundaries: list[Boundary] = field(default_factory=list)
    cards: list[Card] = field(default_factory=list)  # every GPU model that has timed it


@dataclass(frozen=True)
class TaskEntry:
    name: str
    path: str
    bundled: bool
    kernels: int
    results: int


@dataclass(frozen=True)
class StoreSummary(_Json):
    """Of `show` with no task."""

    ok: bool
    store: str
    tasks: list[TaskEntry]


@dataclass(frozen=True)
class Finding:
    name: str
    ok: bool
    detail: str


@dataclass(frozen=True)
class Diagnosis(_Json):
    """Of `doctor`. It is `ok` if kernels can be checked here, with a GPU or without."""

    ok: bool
    device: str | None
    timed: bool
    findings: list[Finding]


@dataclass(frozen=True)
class Shipped:
    """What an export calls at one workload on one card: a kernel at a config, or else a baseline."""

    task: str
    function: str
    card: str
    workload: dict[str, Any]
    phase: str
    kernel: str | None
    kernel_name: str | None
    config: dict[str, Any] | None
    baseline: str | None
    us: float | None


@dataclass(frozen=True)
class Export(_Json):
    """Of `export`. Unless it is `ok`, nothing was written, and `reason` says why."""

    ok: bool
    reason: str | None
    format: str
    path: str | None = None
    timed: bool = False  # all of its kernels
    results: list[Shipped] = field(default_factory=list)
    requirements: list[str] = field(default_factory=list)
    checks: list[dict[str, str]] = field(default_factory=list)  # of its self-test: task, subject, status and detail
    notes: list[str] = field(default_factory=list)


class Interrupted(KeyboardInterrupt):
    """Ctrl-C ended a run. Every finished result is in the store, and `outcome` has the best so far."""

    def __init__(self, outcome: Outcome | None) -> None:
        super().__init__()
        self.outcome = outcome
