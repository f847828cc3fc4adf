"""The tasks that have no seed can be met. The plain kernels that show it are never given to a model."""

import pytest

import autoforge
from autoforge.task.load import bundled_tasks, load_task
from tests.project import ROOT

KERNELS = {path.stem: path for path in sorted((ROOT / "tests/seedless").glob("*.py"))}
KERNELS["paged_decode"] = ROOT / "benchmarks/kernels/naive_decode.py"
QUICK = ["dora_compose", "add_rms_norm_quantize"]  # the others take the interpreter minutes in all


def test_every_task_without_a_seed_has_such_a_kernel():
    assert {name for name in bundled_tasks() if not load_task(name).bundled_seeds} == KERNELS.keys() - {"paged_decode"}


@pytest.mark.parametrize(
    "task", [task if task in QUICK else pytest.param(task, marks=pytest.mark.gpu) for task in KERNELS]
)
def test_a_plain_kernel_passes(task, tmp_path):
    outcome = autoforge.check(task, KERNELS[task], options=autoforge.Options(store=tmp_path / "store.db"))
    assert outcome.status == "passed", outcome.reason
    assert all((result.baseline_us is not None) == outcome.timed for result in outcome.results)
