"""The agents' settings, apart from the agents so that naming them imports nothing."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from autoforge.sources import PathLike


@dataclass(frozen=True, kw_only=True)
class ModelOptions:
    """Settings for the commands that call models. Each cap is on one run, over all its models and tasks."""

    max_cost: float | None = None  # in US dollars
    max_tokens: int | None = None  # in and out
    max_calls: int | None = None
    prices: Mapping[str, tuple[float, float]] = field(default_factory=dict)  # by `llm`: a million tokens in, and out
    prompts: PathLike | None = None  # a folder of templates that replace ours


@dataclass(frozen=True)
class Mechanisms:
    """The parts that the benchmarks switch off, to measure what each adds."""

    evolution: bool = True  # models' kernels become parents
    planner: bool = True
    repair: bool = True
    memory: bool = True  # lessons, and guidance that evolves


@dataclass(frozen=True, kw_only=True)
class Ablation(ModelOptions):
    mechanisms: Mechanisms
