"""What the harness finds out. The store keeps these records as they are, so a new field needs a default."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

from autoforge.sources import canonical, digest
from autoforge.task.model import Region

TIMED_OUT = "timed out after"  # in the reason of every verdict on a hang

KILLED = "was killed from outside"  # in the reason of every verdict on a worker that got SIGKILL
OUT_OF_MEMORY = "out of memory"  # in the reason of every verdict or note on a card that had no room
JUDGE_LOST = "its judge was lost"  # in the reason of a job that was given up
NOT_SERVED, NO_BACKWARD = "serves() declines this size", "it has no forward and backward"  # whatever the config
RULED_OUT = "valid() rules this config out"

Config = dict[str, Any]
Status = Literal["passed", "rejected", "unchecked", "skipped"]
"""`skipped` is no judgement: the kernel's `valid` or `serves` declined, or the card is too small."""


def is_launch_key(name: str) -> bool:
    """Whether a config's key is applied at a Triton launch, and not passed to `run`. None there changes nothing."""
    return "." in name


def is_tile_key(name: str) -> bool:
    """Whether it is a launch key that the kernel's own code sees, and a launcher may therefore rely on."""
    return is_launch_key(name) and not name.endswith((".num_warps", ".num_stages", ".num_ctas", ".maxnreg"))


@dataclass(frozen=True)
class Gpu:
    """The card that kernels are compiled for. A kernel's `serves` receives it."""

    name: str
    target: str
    sms: int
    shared_per_block: int
    threads_per_sm: int
    memory: int
    l2: int

    @property
    def backend(self) -> str:
        return "cuda" if self.target.startswith("sm") else "hip"

    @property
    def capability(self) -> tuple[int, int]:
        return divmod(int(self.target[2:]), 10) if self.backend == "cuda" else (0, 0)


@dataclass(frozen=True)
class Environment:
    """All that a result depends on, besides its kernel and its task."""

    gpu: Gpu
    timed: bool
    torch: str
    triton: str
    warm_l2: bool = False

    @property
    def device(self) -> str:
        return self.gpu.name if self.timed else "cpu"

    @cached_property
    def key(self) -> str:
        return digest([self.device, self.gpu.target, self.torch, self.triton, self.warm_l2])


@dataclass(frozen=True)
class Timing:
    """A median in microseconds, with a 95% interval."""

    us: float
    low: float
    high: float
    samples: int
    timer: Literal["profiler", "events"] = "profiler"
    graph: bool = True
    host_us: float | None = None
    launch_us: tuple[float, ...] = ()  # of each Triton launch, in order

    def beats(self, other: "Timing") -> bool:
        """Whether it is faster beyond the noise."""
        return self.timer == other.timer and self.high < other.low


@dataclass(frozen=True)
class Launch:
    """One Triton launch, as the compiler built it."""

    name: str
    grid: tuple[int, int, int]
    warps: int
    registers: int
    spills: int
    shared: int
    occupancy: float
    waves: float
    loads: Literal["plain", "async", "tma"]
    matrix: Literal["none", "mma", "wgmma", "tcgen05"]
    persistent: bool
    tf32: bool = False
    gluon: bool = False
    bytes: int = 0  # of the tensors that it is given


@dataclass(frozen=True)
class Interface:
    """What a kernel file offers, once it has been loaded."""

    space: dict[str, list[Any]]
    default: Config
    has_backward: bool = False
    own: Config = field(default_factory=dict)  # what the launch keys are when they are left alone, at one workload
    listed: tuple[Config, ...] = ()  # by `@triton.autotune`, each with the keys of one kernel

    def unlisted(self, config: Config) -> Config:
        """The launch keys that a config sets to a value which the code around the launch has never met."""
        return {
            key: value
            for key, value in config.items()
            if is_tile_key(key) and value not in (None, self.own.get(key), *(each.get(key) for each in self.listed))
        }


@dataclass(frozen=True)
class Verdict:
    status: Status = "passed"
    stage: str | None = None
    reason: str | None = None


@dataclass(frozen=True)
class Variant:
    """A kernel at one config."""

    kernel: str
    config: Config

    @cached_property
    def key(self) -> tuple[str, str]:
        return self.kernel, canonical(self.config)


@dataclass(frozen=True)
class Climb:
    """A variant's way up the ladder of checks, over a region of the domain."""

    variant: Variant
    verdict: Verdict
    region: Region
    trusted: bool
    interface: Interface | None = None
    stages: tuple[str, ...] = ()
    left_for_gpu: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    seed: int = 0
    tolerance_used: float = 0.0  # by the worst of its results, where 1 is the limit
    kind: Literal["climb"] = "climb"


@dataclass(frozen=True)
class Trial:
    """A variant at one workload: compiled, checked and, with a GPU, timed."""

    variant: Variant
    verdict: Verdict
    workload: str
    trusted: bool
    launches: tuple[Launch, ...] = ()
    timing: Timing | None = None
    code: str = ""  # the same for trials whose binaries, grids and arguments are the same
    compile_seconds: float = 0.0
    kind: Literal["trial"] = "trial"

    @property
    def us(self) -> float | None:
        return self.timing.us if self.timing else None


@dataclass(frozen=True)
class Entrant:
    variant: Variant
    timing: Timing | None
    verdict: Verdict = field(default_factory=Verdict)


@dataclass(frozen=True)
class Peer:
    """A baseline or a yardstick at one workload. Without a timing, the note says why."""

    name: str
    role: Literal["baseline", "yardstick"]
    timing: Timing | None = None
    note: str | None = None


@dataclass(frozen=True)
class Roofline:
    """A workload's least work, and the rates that this card was measured to reach."""

    bytes: float
    flops: float | None
    gb_per_s: float
    tflops: float


@dataclass(frozen=True)
class Race:
    """Variants and peers timed in turns at one workload. The first entrant is the one to beat."""

    workload: str
    entrants: tuple[Entrant, ...]
    peers: tuple[Peer, ...]
    rivals_key: str
    card_was_shared: bool = False
    roofline: Roofline | None = None
    kind: Literal["race"] = "race"


@dataclass(frozen=True)
class Counters:
    """Hardware counters for each launch of a variant at one workload. Without them, the verdict says why."""

    variant: Variant
    verdict: Verdict
    workload: str
    launches: tuple[dict[str, float], ...] = ()
    kind: Literal["counters"] = "counters"


Record = Climb | Trial | Race | Counters


def judged(record: Record) -> list[tuple[Variant, Verdict]]:
    """Each variant that a record speaks of, with what it says."""
    return [(each.variant, each.verdict) for each in (record.entrants if isinstance(record, Race) else [record])]


def is_worth_another_try(record: Record) -> bool:
    """Whether it tells only of the machine's state at the time. Stored, it would keep later runs from trying."""
    verdicts = [verdict for _, verdict in judged(record)]
    return bool(verdicts) and all(
        each.status != "rejected" and (JUDGE_LOST in (each.reason or "") or OUT_OF_MEMORY in (each.reason or ""))
        for each in verdicts
    )
