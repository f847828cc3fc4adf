"""What `inspection` tells `export` about a reference. Packages don't hold this."""

from dataclasses import dataclass
from typing import Any, Literal

from autoforge.export.runtime.domain import Values
from autoforge.export.runtime.table import Like

Role = Literal["attention", "varlen_attention", "rms_norm"]


@dataclass(frozen=True)
class Parameter:
    name: str
    kind: Literal["POSITIONAL_ONLY", "POSITIONAL_OR_KEYWORD", "KEYWORD_ONLY", "VAR_KEYWORD"] = "POSITIONAL_OR_KEYWORD"
    has_default: bool = False
    default: str | None = None  # as source, where it is a plain value


@dataclass(frozen=True)
class Findings:
    parameters: tuple[Parameter, ...]  # the task's inputs, and then any that it leaves at their defaults
    returns: Any
    small: Values
    like: tuple[Like, ...] | None
    role: Role | None
