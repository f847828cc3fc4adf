"""The stages that run a kernel. Every call is also checked for its memory and its conduct, whatever its stage."""

import random
from collections.abc import Callable
from dataclasses import replace

import torch

from autoforge.harness.cases import Recipe
from autoforge.harness.examination import Examination
from autoforge.harness.plan import Plan
from autoforge.harness.protocol import Capture, Fault, Medium, Publish, Release, Replay

GPU_REPEATS = 8
STREAK = 100  # eager calls in a row, as a deployed package would make them


def smoke(exam: Examination, plan: Plan) -> None:
    for recipe in plan.small:
        exam.run(recipe)


def shapes(exam: Examination, plan: Plan) -> None:
    exam.run_each(plan.shapes + plan.medium)


def numerics(exam: Examination, plan: Plan) -> None:
    exam.run_each(plan.numerics)


def determinism(exam: Examination, plan: Plan) -> None:
    """The same inputs again, over other poison and in another order of programs."""
    largest = sorted(plan.shapes, key=lambda recipe: sum(recipe.size.dims.values()))[-2:]
    for recipe in plan.medium + largest:
        try:
            first = exam.run(recipe) if exam.judge.task.deterministic else []
            for _ in range(GPU_REPEATS if exam.judge.on_gpu else 1):
                if not all(map(torch.equal, first, exam.run(recipe, second_look=True))):
                    place = recipe.describe(exam.judge.task)
                    raise Fault(f"at {place}: its bits differ from the call before, and the task asks for equal bits")
        except Fault as fault:
            if fault.status != "skipped":
                raise _with_hint(
                    fault, "It passed here before: look for a race, or a read of unwritten memory"
                ) from None


def edges(exam: Examination, plan: Plan) -> None:
    """The task's named cases, and offsets past 2^31."""
    exam.run_each(plan.edges)


def integrity(exam: Examination, plan: Plan) -> None:
    """It stays right when nobody watches, and its launches alone, replayed on new values, give the answer."""
    for recipe in plan.tiny:
        draws = [replace(recipe, draw=number) for number in range(3)]
        for count in range(STREAK):
            try:
                exam.run(random.choice(draws), watched=False)
            except Fault as fault:
                raise _with_hint(fault, f"This was call {count + 1} of a series of eager calls") from None
    if not exam.kernel.trusted:
        media: tuple[Medium, ...] = ("tape", "graph") if exam.judge.on_gpu else ("tape",)
        for recipe in plan.tiny + plan.medium:
            for medium in media:
                _replay_on_new_values(exam, recipe, medium)


def _replay_on_new_values(exam: Examination, recipe: Recipe, medium: Medium) -> None:
    bench, worker, timeout = exam.bench, exam.worker, exam.judge.call_timeout
    with exam.at(recipe):
        seen, unseen = exam.case(recipe), exam.case(replace(recipe, draw=3 if medium == "tape" else 4))
        bench.load(seen)
        request = Capture(medium, bench.arena.handle, seen.signature, exam.config, medium)
        worker.ask(request, timeout, "being recorded", bench.arena.descriptors)
        try:
            bench.load(unseen)
            worker.ask(Replay(medium), timeout, "being replayed")
            bench.inspect(unseen, worker.ask(Publish(medium), timeout, "being replayed").outputs)
        except Fault as fault:
            cause = "its launches, replayed on new inputs, don't give the answer"
            advice = "Some of its work is cached, or done by the host, a library, a thread or another stream"
            raise Fault(f"{cause}: {fault.reason}. {advice}", "integrity", fault.status) from None
        worker.ask(Release(), timeout, "being replayed")


def _with_hint(fault: Fault, hint: str) -> Fault:
    return Fault(f"{fault.reason}. {hint}", fault.stage, fault.status) if fault.status == "rejected" else fault


RUNNING_STAGES: list[Callable[[Examination, Plan], None]] = [smoke, shapes, numerics, determinism, edges, integrity]
