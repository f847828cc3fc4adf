"""Checks a package against its references on the machine where it is installed, and times its winners."""

import argparse
import functools
import json
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, Literal

import torch
import triton
import triton.testing

from autoforge.export.runtime import devices, fallback
from autoforge.export.runtime.agreement import disagreement
from autoforge.export.runtime.domain import Outside, TensorInput, Values
from autoforge.export.runtime.operators import Operator
from autoforge.export.runtime.results import flatten
from autoforge.export.runtime.samples import draw_inputs, exercise, scratch_copies
from autoforge.export.runtime.table import Point, Table


@dataclass(frozen=True)
class Check:
    task: str
    subject: str
    status: Literal["passed", "failed", "skipped"] = "passed"
    detail: str = ""

    def __str__(self) -> str:
        return f"{self.status:8}{self.task}: {self.subject}" + (f": {self.detail}" if self.detail else "")


class _Failed(Exception):
    pass


class _Skipped(Exception):
    pass


def main(operators: Sequence[Operator], given: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--no-timing", action="store_true", help="only check")
    parser.add_argument("--report", type=Path, metavar="FILE", help="also write the checks there, as JSON")
    arguments = parser.parse_args(given)
    card = devices.card_of(devices.default_device())
    machine = card.name if card else "No GPU, so no kernel is run or timed"
    print(f"{machine}. torch {torch.__version__}, Triton {triton.__version__}")
    done = []
    for check in checks(operators, timed=not arguments.no_timing):
        print(check, flush=True)
        done.append(check)
    statuses = [check.status for check in done]
    print(", ".join(f"{statuses.count(status)} {status}" for status in ("passed", "failed", "skipped")))
    if arguments.report:
        arguments.report.write_text(json.dumps(list(map(asdict, done))))
    return int("failed" in statuses)


def checks(operators: Sequence[Operator], timed: bool) -> Iterator[Check]:
    device = devices.default_device()
    for operator in operators:
        for subject, step in _steps(operator, device, timed):
            check = Check(operator.task.name, subject)
            try:
                with warnings.catch_warnings(), fallback.strict(False):
                    warnings.simplefilter("ignore", fallback.FallbackWarning)
                    check = replace(check, detail=step())
            except (_Skipped, torch.OutOfMemoryError) as reason:
                check = replace(check, status="skipped", detail=str(reason).partition("\n")[0][:200])
            except Exception as error:
                kind = "" if isinstance(error, _Failed) else f"{type(error).__name__}: "
                check = replace(check, status="failed", detail=f"{kind}{error}")
            yield check


def _steps(operator: Operator, device: torch.device, timed: bool) -> Iterator[tuple[str, Callable[[], str]]]:
    card = devices.card_of(device)
    for table in operator.task.tables:
        yield f"its table for {table.card.name}", functools.partial(_table, operator, table, card is not None)
    small = operator.task.small
    for dtype in operator.task.domain.dtypes if card else [small["dtype"]]:  # other dtypes reach the spares
        yield f"a small call in {dtype}", functools.partial(_small, operator, small | {"dtype": dtype}, device)
    yield "torch.compile", functools.partial(_compiled, operator, device)
    if card and any(table.fits(card) for table in operator.task.tables):
        for point in operator.router.tables_for(card)[0].winners:
            size = " ".join(f"{name}={value}" for name, value in point.size.items())
            yield f"{point.phase} at {size}", functools.partial(_point, operator, point, device, timed)


def _table(operator: Operator, table: Table, has_gpu: bool) -> str:
    """On its own card, each size that was tuned would pass the guards and find a winner."""
    router, domain = operator.router, operator.task.domain
    for name in sorted({point.kernel or "" for point in table.points} & router.broken.keys()):
        error = router.broken[name]
        is_fatal = has_gpu or isinstance(error, ImportError | SyntaxError | OSError | NameError)
        raise (_Failed if is_fatal else _Skipped)(f"importing {name} raised {type(error).__name__}: {error}")
    for point in table.winners:
        specs = domain.inputs.items()
        values = domain.read([s.form(point.size) if isinstance(s, TensorInput) else point.size[n] for n, s in specs])
        try:
            router.nearest(values, point.phase, table.card)
        except Outside as outside:
            raise _Skipped(f"{point.size} goes to the reference: {outside}") from None
    return ""


def _small(operator: Operator, size: Values, device: torch.device) -> str:
    inputs = draw_inputs(operator.router, size, device)
    _hold(operator, operator.function, inputs)
    found = operator.plan(inputs).explanation
    return f"by the {found.runs}" + (f", since {found.reason}" if found.runs == "reference" else f" {found.name}")


def _compiled(operator: Operator, device: torch.device) -> str:
    inputs = draw_inputs(operator.router, operator.task.small, device)
    torch.compiler.reset()
    compiled = torch.compile(operator.function, backend="aot_eager", fullgraph=True)
    try:
        compiled(*scratch_copies(operator.task, inputs))
    except torch._dynamo.exc.TorchDynamoException as error:
        raise _Skipped(f"it can't be traced: {error}") from None
    _hold(operator, compiled, inputs)
    return ""


def _point(operator: Operator, point: Point, device: torch.device, timed: bool) -> str:
    task, inputs = operator.task, draw_inputs(operator.router, point.size, device, point.phase)
    if (found := operator.plan(inputs).explanation).runs == "reference":
        raise _Skipped(found.reason)
    try:
        exercise(operator.router.reference, task, scratch_copies(task, inputs))
    except Exception as error:  # it may be too large for the reference, and was then judged by slices
        raise _Skipped(f"the reference raised {type(error).__name__}: {error}") from None
    with fallback.strict():
        for _ in range(2):  # so that what is checked is a replay, as later calls are
            exercise(operator, task, scratch_copies(task, inputs))
        _hold(operator, operator, inputs)
    if not timed:
        return found.name
    ours, theirs = (_microseconds(each, inputs) for each in (operator, operator.router.reference))
    stored = f" It took {point.us:,.1f} us when it was tuned." if point.us and point.phase == "forward" else ""
    return f"{found.name} takes {ours:,.1f} us, and the reference {theirs:,.1f} us.{stored}"


def _hold(operator: Operator, function: Callable[..., Any], inputs: list[Any]) -> None:
    actual = exercise(function, operator.task, scratch_copies(operator.task, inputs))
    if words := disagreement(operator.router, inputs, actual):
        raise _Failed(words)


def _microseconds(function: Callable[..., Any], inputs: list[Any]) -> float:
    """For inputs that require gradients, of the forward and the backward pass together."""
    wanted = [x for x in inputs if isinstance(x, torch.Tensor) and x.requires_grad]

    def call() -> None:
        result = function(*inputs)
        if wanted:
            outputs = [y for y in flatten(result) if y is not None and y.requires_grad]
            torch.autograd.grad(outputs, wanted, [y.detach() for y in outputs], allow_unused=True)

    return 1000 * float(triton.testing.do_bench(call, return_mode="median"))
