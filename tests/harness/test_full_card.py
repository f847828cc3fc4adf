"""Another process may fill the card at any moment, which is no fault of a kernel or a task."""

import contextlib
from dataclasses import replace
from types import SimpleNamespace

import pytest
import torch

from autoforge.errors import MachineError, TaskError
from autoforge.harness import machine
from autoforge.harness.cases import Cases, Recipe, Unusable
from autoforge.harness.judge import Judge
from autoforge.harness.worker.errors import verdict_of
from autoforge.records import JUDGE_LOST, Verdict, is_worth_another_try
from autoforge.task.load import load_task
from tests.search.world import climb, race, variant

LIBRARIES = [
    "CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`",
    "cuDNN error: CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED",
    "CUDA error: out of memory",
    "Triton Error [CUDA]: out of memory",
]


def case_when_failing(project, role, message):
    project.write("failing.py", f"def fail(*arguments):\n    raise RuntimeError({message!r})\n")
    first = "reference: reference.py:scale\n" * (role != "reference")
    task = load_task(project.edit("task.yaml", "reference: reference.py:scale", f"{first}{role}: failing.py:fail"))
    return Cases(task, torch.device("cpu"), 0).get(Recipe(task.workloads[0].size), 0)


@pytest.mark.parametrize("role", ["reference", "generator"])
@pytest.mark.parametrize("message", LIBRARIES)
def test_a_library_that_finds_no_room_is_no_mistake_in_the_task(project, role, message):
    with pytest.raises(Unusable, match="the judge ran out of memory"):
        case_when_failing(project, role, message)


def test_another_error_of_a_library_is_the_tasks(project):
    with pytest.raises(TaskError, match="CUBLAS_STATUS_INVALID_VALUE"):
        case_when_failing(project, "reference", "CUDA error: CUBLAS_STATUS_INVALID_VALUE")


@pytest.mark.parametrize("message", LIBRARIES)
def test_a_worker_reports_it_in_the_words_that_the_judge_looks_for(message):
    verdict = verdict_of(RuntimeError(message), None)
    assert verdict.status == "skipped"
    assert "out of memory" in verdict.reason


@pytest.mark.parametrize(("free", "is_full"), [("4.88 MiB", True), ("0 bytes", True), ("70.12 GiB", False)])
def test_a_card_is_at_fault_if_it_was_full_although_it_no_longer_is(monkeypatch, free, is_full):
    monkeypatch.setattr(machine, "free_memory", lambda: 60 << 30)
    judge = SimpleNamespace(on_gpu=True, bench=lambda urgent: contextlib.nullcontext())
    reason = f"CUDA out of memory. GPU 0 has a total capacity of 79.18 GiB of which {free} is free."
    with pytest.raises(MachineError, match="MiB of memory free") if is_full else contextlib.nullcontext():
        Judge.check_machine(judge, reason)


@pytest.mark.parametrize(
    ("verdict", "is_retried"),
    [
        (Verdict("unchecked", "smoke", "at M=1: the judge ran out of memory"), True),
        (Verdict("unchecked", None, f"{JUDGE_LOST} 3 times"), True),
        (Verdict("rejected", "smoke", "at M=1: CUDA out of memory"), False),
        (Verdict("skipped", None, "its `valid` declines it"), False),
    ],
)
def test_only_what_tells_of_the_machine_is_left_for_the_next_run(verdict, is_retried):
    assert is_worth_another_try(climb(variant(), verdict)) == is_retried


def test_a_race_is_kept_for_its_other_entrants_or_its_peers():
    first, second = (whole := race((variant(), 1), (variant(A=2), 2))).entrants
    skipped = replace(second, timing=None, verdict=Verdict("skipped", "timing", "out of memory"))
    fields = [(first, skipped), (), (skipped,)]
    assert [is_worth_another_try(replace(whole, entrants=field)) for field in fields] == [False, False, True]
