"""What was asked of models, what they said, and what came of it. The store keeps these entries as they are, so a
new field needs a default.

An exchange is a Request, its Reply, the Attempt that was read from the reply, and that kernel's Appraisal.
"""

from dataclasses import dataclass
from typing import Literal, get_args

from autoforge.records import Status

Move = Literal["draft", "edit", "rewrite", "crossover"]
MOVES: tuple[Move, ...] = get_args(Move)
Role = Move | Literal["repair", "plan", "reflect", "probe", "submit"]
"""A `probe` finds out whether a key and a model work. A `submit` is an outside agent's, and has no prompt."""
Ending = Literal["complete", "truncated", "refused", "overlong", "denied", "failed"]
UNANSWERED: tuple[Ending, ...] = ("overlong", "denied", "failed")


@dataclass(frozen=True)
class Brief:
    """What a request is for, and what went into its prompt."""

    role: Role
    parents: tuple[str, ...] = ()  # kernels
    idea: str | None = None
    repairs: str | None = None  # the request whose reply it is to mend
    guidance: str | None = None
    lessons: tuple[str, ...] = ()


@dataclass(frozen=True)
class Request:
    id: str
    model: str
    brief: Brief
    system: str = ""  # the same for a task's every request, so that providers can cache it
    prompt: str = ""
    batch: str = ""  # shared by a run's requests, and by those of later runs that take up its unanswered ones

    @property
    def text(self) -> str:
        return "\n\n".join(filter(None, [self.system, self.prompt]))


@dataclass(frozen=True)
class Usage:
    input: int = 0  # with those read from the cache and written to it
    output: int = 0
    cache_read: int = 0
    cache_write: int = 0
    estimated: bool = False  # from the length of the text, since the back end gave no count


@dataclass(frozen=True)
class Reply:
    request: str
    text: str
    ending: Ending = "complete"
    detail: str | None = None  # of any other ending
    usage: Usage = Usage()
    usd: float | None = None  # None where the price is unknown
    seconds: float = 0.0


@dataclass(frozen=True)
class Attempt:
    """What was read from a reply: a new kernel, the reason that it has none, or neither if none was asked for."""

    request: str
    kernel: str | None = None
    summary: str = ""  # the change, in the model's words
    problem: str | None = None
    repairable: bool = False  # the problem is one to send back


@dataclass(frozen=True)
class Appraisal:
    """An attempt's kernel after its checks and, with a GPU, a short tuning. A timed one replaces an untimed one."""

    request: str
    status: Status
    reason: str | None
    timed: bool
    speedup: float | None  # over the kernel that it set out to improve
    reward: float  # from 0 to 1
    lessons: tuple[str, ...] = ()  # those in its prompt, repeated so that other tasks need not read the prompt


@dataclass(frozen=True)
class Idea:
    """One change against one bottleneck. A later entry with the same id revises it."""

    id: str
    kernel: str  # it is meant for this kernel and its descendants
    bottleneck: str
    change: str
    expected_speedup: float
    parent: str | None = None  # the idea that it builds on


@dataclass(frozen=True)
class Lesson:
    id: str
    text: str


@dataclass(frozen=True)
class Guidance:
    id: str
    text: str
    parent: str | None = None


Entry = Request | Reply | Attempt | Appraisal | Idea | Lesson | Guidance
