"""Finds out, by running a reference on small inputs, what a package must say of it. Only `export` uses this."""

import contextlib
import inspect
import pickle
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import torch

from autoforge.errors import UsageError
from autoforge.export.literals import one_line
from autoforge.export.runtime.devices import dtype_name
from autoforge.export.runtime.domain import Domain, ScalarInput, Values
from autoforge.export.runtime.findings import Findings, Parameter, Role
from autoforge.export.runtime.results import new_tensors
from autoforge.export.runtime.samples import draw
from autoforge.export.runtime.table import TENSOR, Like, Named
from autoforge.harness.functions import blame, resolve
from autoforge.harness.sizes import INTERPRETER, Sampler
from autoforge.task.model import Size, Task

Sample = tuple[list[Any], Any]  # a call's inputs, and its result


def main(question: Path, answer: Path) -> None:
    found: list[Findings] | UsageError
    try:
        found = [examine(task, domain) for task, domain in pickle.loads(question.read_bytes())]
    except UsageError as error:
        found = error
    answer.write_bytes(pickle.dumps(found))


def examine(task: Task, domain: Domain) -> Findings:
    reference, generator = resolve(task.reference), resolve(task.generator) if task.generator else None
    sampler = Sampler(task, task.region(), INTERPRETER, seed=0)

    def samples(sizes: Sequence[Size]) -> Iterator[tuple[Size, Sample]]:
        """A size that was shrunk for a CPU may be outside the domain, where the reference is free to fail."""
        for size in sizes:
            with contextlib.suppress(Exception):
                yield size, sample(domain, size.values, reference, generator)

    if (first := next(samples(sampler.small()), None)) is None:
        try:
            first = (size := sampler.smallest_inside()), sample(domain, size.values, reference, generator)
        except Exception as error:
            raise blame(task.reference, error, "when it was run to find the form of its results") from None
    size, (inputs, result) = first
    outline = outline_of(result, {at: inputs[at] for at, name in enumerate(task.inputs) if name in task.mutates})
    like = None
    if needs_values(reference, inputs):
        like = likenesses([first[1], *(each for _, each in samples(sampler.shapes([])))], outline)
    role = None if task.mutates else role_of(domain, reference)
    return Findings(parameters_of(reference, list(task.inputs)), outline, size.values, like, role)


def sample(
    domain: Domain, values: Values, reference: Callable[..., Any], generator: Callable[..., Any] | None
) -> Sample:
    try:
        return (inputs := draw(domain, values, torch.device("cpu"), generator)), reference(*inputs)
    except Exception:
        if not torch.cuda.is_available():
            raise
    return (inputs := draw(domain, values, torch.device("cuda"), generator)), reference(*inputs)


def outline_of(result: Any, mutated: dict[int, torch.Tensor]) -> Any:
    if isinstance(result, dict):
        return {key: outline_of(part, mutated) for key, part in result.items()}
    if isinstance(result, tuple | list):
        parts = [outline_of(part, mutated) for part in result]
        if names := getattr(result, "__match_args__", None):  # torch's own named results have no `_fields`
            return Named(type(result).__name__, dict(zip(names, parts, strict=True)))
        return parts if isinstance(result, list) else tuple(parts)
    return None if result is None else next((at for at, x in mutated.items() if x is result), TENSOR)


def needs_values(reference: Callable[..., Any], inputs: Sequence[Any]) -> bool:
    """Whether it reads its tensors on the host, so that a tracer can't run it for its results' shapes."""
    try:
        reference(*(x.to("meta") if isinstance(x, torch.Tensor) else x for x in inputs))
    except Exception:
        return True
    return False


def likenesses(samples: Sequence[Sample], outline: Any) -> tuple[Like, ...] | None:
    """Each result's form in terms of the inputs', if one rule explains all the samples."""
    calls = [inputs for inputs, _ in samples]
    tensors = [at for at, x in enumerate(calls[0]) if isinstance(x, torch.Tensor)]

    def explain(found: list[Any], rules: Sequence[Any], apply: Callable[[list[Any], Any], Any]) -> Any:
        return next((rule for rule in rules if found == [apply(inputs, rule) for inputs in calls]), None)

    axes = [(at, -axis) for at in tensors for axis in range(1, min(inputs[at].dim() for inputs in calls) + 1)]
    likes = []
    for results in zip(*(new_tensors(outline, result) for _, result in samples), strict=True):
        shapes, dtypes = [x.shape for x in results], [x.dtype for x in results]
        extents = explain(shapes, tensors, lambda inputs, at: inputs[at].shape)
        if extents is None and len(set(map(len, shapes))) == 1:
            extents = tuple(
                explain(list(column), axes, lambda inputs, rule: inputs[rule[0]].shape[rule[1]])
                or (column[0] if len(set(column)) == 1 else None)
                for column in zip(*shapes, strict=True)
            )
        if extents is None or (isinstance(extents, tuple) and None in extents):
            return None
        source = explain(dtypes, tensors, lambda inputs, at: inputs[at].dtype)
        likes.append(Like(extents, dtype_name(dtypes[0]) if source is None else source))
    return tuple(likes)


def role_of(domain: Domain, reference: Callable[..., Any]) -> Role | None:
    """What a model could use it as, judged by what it computes and not by its name."""
    rng = torch.Generator().manual_seed(0)
    q, k, v = (torch.randn(2, heads, 5, 8, generator=rng) for heads in (4, 2, 2))
    x, weight = q.flatten(0, 2) / 8, v[0, 0, 0]
    attend = torch.nn.functional.scaled_dot_product_attention
    kinds = [spec.schema if isinstance(spec, ScalarInput) else TENSOR for spec in domain.inputs.values()]
    if kinds == [TENSOR, TENSOR, "float"]:
        trials = [((x, weight, eps), torch.rms_norm(x, [8], weight, eps)) for eps in (0.5, 0.0)]
        return "rms_norm" if _computes(reference, trials) else None
    if kinds == [TENSOR, TENSOR, TENSOR, "bool"]:
        k, v = (each.repeat_interleave(2, 1) for each in (k, v))
        calls = [((q, k, v, causal), attend(q, k, v, is_causal=causal)) for causal in (True, False)]
        grouped = (q, k[:, ::2], v[:, ::2], True), calls[0][1]
        shares_heads = len({spec.shape[1:2] for spec in domain.tensors.values()}) > 1
        return "attention" if _computes(reference, [*calls, *[grouped] * shares_heads]) else None
    if kinds == [TENSOR, TENSOR, TENSOR, TENSOR, "bool"]:
        packed = [
            each.transpose(1, 2).flatten(0, 1) for each in (q, k, v, attend(q, k, v, None, 0, True, enable_gqa=True))
        ]
        trial = (*packed[:3], torch.tensor([0, 5, 10], dtype=torch.int32), True), packed[3]
        return "varlen_attention" if _computes(reference, [trial]) else None
    return None


def parameters_of(reference: Callable[..., Any], inputs: list[str]) -> tuple[Parameter, ...]:
    """The reference's own, or the task's names where it has none to copy: a built-in, or one that takes `*args`."""
    with contextlib.suppress(TypeError, ValueError):
        own = list(inspect.signature(reference).parameters.values())
        by_position = sum(each.kind <= each.POSITIONAL_OR_KEYWORD for each in own)
        others_by_name = all(
            each.kind not in (each.POSITIONAL_ONLY, each.VAR_POSITIONAL) for each in own[len(inputs) :]
        )
        if by_position >= len(inputs) and others_by_name:
            return tuple(map(_parameter, own))
    return tuple(map(Parameter, inputs))


def _parameter(own: Any) -> Parameter:
    is_plain = own.default is None or type(own.default) in (bool, int, float, str)
    return Parameter(own.name, own.kind.name, own.default is not own.empty, one_line(own.default) if is_plain else None)


def _computes(reference: Callable[..., Any], trials: Sequence[tuple[Sequence[Any], torch.Tensor]]) -> bool:
    try:
        found = [(reference(*inputs), wanted) for inputs, wanted in trials]
        return all(y.shape == wanted.shape and torch.allclose(y.float(), wanted, 0.01, 0.01) for y, wanted in found)
    except Exception:
        return False


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
