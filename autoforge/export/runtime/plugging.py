"""What the plug-ins for models share: operators by name, and whether one serves a call."""

from collections.abc import Sequence
from typing import Any

import torch

from autoforge.export.runtime.devices import Kinds, kinds_of
from autoforge.export.runtime.domain import Outside
from autoforge.export.runtime.operators import Operator

operators: dict[str, Operator] = {}  # by name, so that a patched model can be copied


def serves(key: str, inputs: Sequence[Any], as_copies: bool) -> bool:
    """Copies are worth making only for a kernel. While tracing, sizes are left for the operator to judge."""
    if torch.compiler.is_compiling():
        return _suits(key, kinds_of(inputs))
    found = operators[key].may_serve(inputs, as_copies)
    return found is not None and (found.runs == "kernel" or not as_copies)


def _suits(key: str, kinds: Kinds) -> bool:
    try:
        operators[key].router.check_kinds(kinds)
    except Outside:
        return False
    return True


# As torch.compiler.assume_constant_result does, without importing the compiler.
_suits._dynamo_marked_constant = True  # type: ignore[attr-defined]
