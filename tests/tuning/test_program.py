import json
import sys

import pytest

from autoforge.api.configs import configs_of
from autoforge.api.history import read_seeds
from autoforge.api.recording import _write_loader
from autoforge.program.task import name_for
from autoforge.task.load import load_task
from tests.project import Project
from tests.tuning.timed import H100, launches_of, store_winners

BENCH = """\
import sys

import torch
import triton
import triton.language as tl

SCALE = tl.constexpr(2.0)


@triton.jit
def twice(values):
    return values * SCALE


@triton.jit
def fixed(x, out, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + at, twice(tl.load(x + at, at < n)), at < n)


@triton.autotune([triton.Config({"BLOCK": size}) for size in (256, 512)], key=["n"], reset_to_zero=["total"])
@triton.heuristics({"EVEN": lambda named: named["n"] % named["BLOCK"] == 0})
@triton.jit
def summed(x, total, n, BLOCK: tl.constexpr, EVEN: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.atomic_add(total, tl.sum(tl.load(x + at) if EVEN else tl.load(x + at, at < n, 0.0)))


@triton.jit
def by_address(table, BLOCK: tl.constexpr):
    tl.store(tl.load(table).to(tl.pointer_type(tl.float32)) + tl.arange(0, BLOCK), 1.0)


for n in map(int, sys.argv[1:] or [2816]):
    x = torch.rand(n, device="cuda")
    out = 2 * x  # as if the allocator had handed back an earlier result
    for _ in range(3):
        fixed[(triton.cdiv(n, 1024),)](x, out, n, 1024)
    total = torch.zeros(1, device="cuda")
    summed[lambda meta: (triton.cdiv(x.numel(), meta["BLOCK"]),)](x, total, n)
    assert torch.allclose(total, x.sum())
by_address[(1,)](torch.tensor([x.data_ptr()], device="cuda"), 16)
"""
pytestmark = pytest.mark.xdist_group("program")


@pytest.fixture(scope="module")
def tuned(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("program") / "my prøject")
    project.write("bench.py", BENCH)
    done = project.run("tune", "--json", "--budget", "5m", "--", sys.executable, "bench.py")
    assert done.returncode == 0, done.stdout + done.stderr
    return project, json.loads(done.stdout)


def test_each_launch_is_counted_and_tuned_against_its_own_output(tuned):
    _, outcome = tuned
    assert {result["label"]: result["calls"] for result in outcome["results"]} == {"fixed 2816": 3, "summed 2816 1": 1}
    assert outcome["candidates"]["passed"] > 12
    assert (outcome["timed"], outcome["apply"]) == (False, None)


def test_a_stale_output_does_not_hide_a_grid_that_ignores_its_tile(tuned):
    _, outcome = tuned
    assert [failure["config"]["fixed.BLOCK"] for failure in outcome["failures"]] == [256]
    note = "fixed.BLOCK is left alone, since it is unsafe to change. With 256, at fixed 2816: in out, 2,048 of 2,816"
    assert any(each.startswith(note) for each in outcome["notes"])


def test_a_launch_that_cannot_be_replayed_is_named(tuned):
    assert any(note.startswith("by_address 1 is left alone: its replay") for note in tuned[1]["notes"])


def test_the_users_tensors_are_not_kept(tuned):
    folder = tuned[0].store.parent / "programs" / "program_bench"
    assert (folder / "task.yaml").exists()
    assert not (folder / "recordings").exists()


def test_the_line_applies_winners_to_the_unedited_program_at_the_tuned_launches_only(tuned):
    project, _ = tuned
    task = load_task(project.store.parent / "programs" / "program_bench")
    kernels = {kernel.name.partition("_")[0]: kernel for kernel in read_seeds(task)}
    configs = {"fixed": {"fixed.BLOCK": None, "fixed.num_warps": 8}, "summed": {"summed.BLOCK": 1024}}
    names = [workload.label.split()[0] for workload in task.workloads]
    store_winners(project.store, task, H100, [(kernels[name], configs[name]) for name in names])
    line = _write_loader(folder := project.folder / "apply", configs_of([task], project.store), ["python", "bench.py"])
    assert line == f"PYTHONPATH='{folder}'${{PYTHONPATH:+:$PYTHONPATH}} python bench.py"
    code = "import sys\nsys.argv[1:] = [2816, 100]\nimport bench\n"
    own = [*["fixed 1024 None"] * 3, "summed 256 4"]
    assert launches_of(project, code, path=[folder])[:8] == [*["fixed 1024 8"] * 3, "summed 1024 4", *own]
    assert launches_of(project, code, "sm80", path=[folder])[:8] == own * 2


@pytest.mark.parametrize(
    ("command", "words"),
    [
        ([sys.executable, "-c", "print('so far'); exit('no weights')"], "exited with status 1. Its output:\n"),
        ([sys.executable, "-c", "print('so far'); exit('no weights')"], "\nso far"),
        ([sys.executable, "-c", "pass", "--json"], "made no Triton launch"),
        (["no-such-program"], "no-such-program can't be run"),
    ],
)
def test_a_program_that_gives_nothing_to_tune_is_a_mistake(project, command, words):
    done = project.run("tune", "--", *command)
    assert (done.returncode, done.stdout) == (2, "")
    assert words in done.stderr


def test_a_program_needs_its_two_dashes(project):
    done = project.run("tune", "python", "bench.py")
    assert done.returncode == 2
    assert "tune -- python bench.py" in done.stderr


def test_a_task_is_named_after_the_script_or_the_module():
    assert name_for(["torchrun", "--nproc", "2", "my/train-it.py", "a.py"]) == "program_train_it"
    assert name_for(["python", "-m", "pack.bench"]) == "program_pack_bench"
