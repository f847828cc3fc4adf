"""The records that a task's `table.py` is written in."""

import collections
from dataclasses import dataclass, field
from typing import Any, Literal

from autoforge.export.runtime.domain import Domain, Values

Phase = Literal["forward", "backward"]
TENSOR = "tensor"


@dataclass(frozen=True)
class Card:
    """A GPU, as a kernel's `serves` receives it."""

    name: str
    target: str
    sms: int
    shared_per_block: int
    threads_per_sm: int
    memory: int
    l2: int

    @property
    def backend(self) -> str:
        return "hip" if self.target.startswith("gfx") else "cuda"

    @property
    def capability(self) -> tuple[int, int]:
        return (0, 0) if self.backend == "hip" else (int(self.target[2:-1]), int(self.target[-1]))


@dataclass(frozen=True)
class Point:
    """A size and its winner: a kernel at a config, or else a baseline.

    Any other size goes to the nearest point that serves it, by the logarithms of its dims. A point with no size
    is a spare: a winner's default config, for the calls that no other point serves."""

    size: Values = field(default_factory=dict)
    region: dict[str, list[Any]] = field(default_factory=dict)  # it was verified only at these values of these names
    kernel: str | None = None
    config: dict[str, Any] = field(default_factory=dict)
    baseline: str | None = None
    us: float | None = None
    phase: Phase = "forward"


@dataclass(frozen=True)
class Table:
    """One card's winners. Those of an untimed table passed on a CPU, and were only compiled for the card."""

    card: Card
    timed: bool
    torch: str
    triton: str
    points: tuple[Point, ...]

    @property
    def winners(self) -> list[Point]:
        return [point for point in self.points if point.size]

    def fits(self, card: Card) -> bool:
        """Whether a card runs the same binaries, with room for them."""
        return card.target == self.card.target and card.shared_per_block >= self.card.shared_per_block


@dataclass(frozen=True)
class Function:
    module: str  # with a leading dot, it is beside the table
    name: str


@dataclass(frozen=True)
class Named:
    """The outline of a named tuple."""

    name: str
    fields: dict[str, Any]

    def __post_init__(self) -> None:
        object.__setattr__(self, "kind", collections.namedtuple(self.name, list(self.fields)))

    def __reduce__(self) -> tuple[Any, ...]:
        return Named, (self.name, self.fields)


@dataclass(frozen=True)
class Like:
    """A result's form in terms of the inputs, for a reference that can't run without values."""

    extents: tuple[tuple[int, int] | int, ...] | int  # each is (input, axis) or a constant; or an input's whole shape
    dtype: str | int


@dataclass(frozen=True)
class Task:
    name: str
    domain: Domain
    reference: Function
    returns: Any  # the result's outline, with TENSOR for a new tensor and a position for a mutated input
    small: Values  # a size that a CPU can afford
    tables: tuple[Table, ...]
    baselines: dict[str, Function] = field(default_factory=dict)
    replayable: tuple[str, ...] = ()  # the kernels whose launchers show no sign of depending on more than forms
    pinned: tuple[str, ...] = ()  # those whose configs must be applied at their launches
    capturable: bool = True
    mutates: tuple[str, ...] = ()
    grad: tuple[str, ...] = ()
    like: tuple[Like, ...] | None = None
    generator: Function | None = None
    compare: Function | None = None
    rel_rms: float | None = None
    tf32: bool = False

    def positions(self, names: tuple[str, ...]) -> list[int]:
        return [list(self.domain.inputs).index(name) for name in names]
