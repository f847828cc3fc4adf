"""Problems and definitions of our own, in the forms of KernelBench and FlashInfer-Bench, from `init` to a solution."""

import contextlib
import importlib
import importlib.util
import json
import re
import runpy
import shutil
import subprocess
import sys
import threading
from pathlib import Path

import pytest
import torch
import triton
from safetensors.torch import save_file

import autoforge
from autoforge import UsageError
from autoforge.api.importing import write_task
from autoforge.export import solutions
from autoforge.export.inlining import docstrings_as_comments
from autoforge.export.order import Order
from autoforge.importing.process import Probe
from autoforge.importing.request import make_request
from autoforge.task.load import load_task
from benchmarks import simulated_gpu
from benchmarks.quiet_card import QuietCard
from tests.export.stores import NO_GPU, crown, kernel_at
from tests.project import HAS_GPU, KERNEL, ROOT, Project

DEVICE = "cuda" if HAS_GPU else "cpu"
PROBLEM = '''\
import torch
import torch.nn.functional as F
from torch import nn

rows, width = 6, 24
BLOCK = 7  # the kernel has this name too


class Model(nn.Module):
    """The forward pass gates and shifts."""

    def __init__(self, width):
        super(Model, self).__init__()
        self.unused = nn.Linear(BLOCK, 3)
        self.gains = nn.ParameterList([nn.Parameter(torch.randn(width))])
        self.register_buffer("shift", torch.randn(width))

    def forward(self, x, keep):
        return F.relu(x) * keep * self.gains[0] + self.shift


def get_init_inputs():
    return [width]


def get_inputs():
    return [torch.randn(rows, width), torch.randint(0, 2, (rows, width)).bool()]
'''
GATE = '''\
"""One pass over x."""

import torch
import triton
import triton.language as tl

BLOCK, GRIDS = 32, []


@triton.autotune([triton.Config({"TILE": 16}), triton.Config({"TILE": 64})], key=["total"])
@triton.jit
def gate(x, keep, gains, shift, out, total, width, TILE: tl.constexpr):
    """In one pass,
    with no try: at all."""
    at = tl.program_id(0) * TILE + tl.arange(0, TILE)
    kept = tl.where(tl.load(keep + at, at < total), tl.maximum(tl.load(x + at, at < total), 0.0), 0.0)
    tl.store(out + at, kept * tl.load(gains + at % width) + tl.load(shift + at % width), at < total)


def run(x, keep, unused_weight, unused_bias, gains_0, shift, *, num_warps=4):
    def grid(meta):
        GRIDS.append((triton.cdiv(x.numel(), meta["TILE"]), num_warps))
        return GRIDS[-1][:1]

    out = torch.empty_like(x)
    gate[grid](x, keep, gains_0, shift, out, x.numel(), len(shift))
    return out
'''
DEFINITION = {
    "name": "scale v1/../x",
    "op_type": "elementwise",
    "axes": {"n": {"type": "var"}},
    "inputs": {"x": {"shape": ["n"], "dtype": "float16"}, "factor": {"shape": None, "dtype": "float32"}},
    "outputs": {"y": {"shape": ["n"], "dtype": "float16"}},
    "reference": "def run(x, factor):\n    return (x.float() * factor).to(x.dtype)  # the definition's own\n",
}


@pytest.fixture(scope="module")
def imported(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("sources"))
    save_file({"x": torch.randn(64).half()}, project.folder / "x.safetensors")
    recorded = {"type": "safetensors", "path": "x.safetensors", "tensor_key": "x"}
    inputs = {"x": recorded, "factor": {"type": "scalar", "value": 1.5}}
    workloads = [
        {"axes": {"n": 64}, "inputs": inputs},
        {"axes": {"n": 4096}, "inputs": inputs | {"x": {"type": "random"}}},
    ]
    for name in ("scaling", "sol"):
        project.write(f"{name}.jsonl", "\n".join(map(json.dumps, workloads)))
    sources = {
        "gated": project.write("KernelBench/level2/7_Gated.py", PROBLEM),
        "scaling": project.write("scaling.json", json.dumps(DEFINITION)),
        "sol": project.write("sol.json", json.dumps(DEFINITION | {"op_type": None})),
    }
    with Probe() as probe:
        for name, source in sources.items():
            write_task(probe.ask(make_request(str(source), [], None, None)), project.folder / name)
    return project.folder


@pytest.fixture
def work(imported, tmp_path):
    return Project(
        Path(shutil.copytree(imported, tmp_path / "work", ignore=shutil.ignore_patterns(".autoforge", "runs")))
    )


def export(project, task, form, kernel=None, config=None, options=None, **crowning):
    if kernel:
        winner = kernel_at(project.write("winner.py", kernel))
        crown(project.store, load_task(project.folder / task), winner, config, **crowning)
    options = {"name": "ours", "out": project.folder / "runs", "store": project.store, **(options or {})}
    return autoforge.export_kernels(project.folder / task, format=form, **options)


@pytest.fixture(scope="module")
def gated(imported):
    """Eager PyTorch was faster, and still isn't called."""
    config = {"gate.TILE": 64, "num_warps": 2}
    done = export(Project(imported), "gated", "kernelbench", GATE, config, peers={"eager": 1.0})
    assert [(check["status"], check["task"]) for check in done.checks] == [("passed", "gated")] * 3
    assert [row.baseline for row in done.results] == [None]
    assert not any("static check" in note for note in done.notes)
    return Path(done.path) / "level_2_problem_7_sample_0_kernel.py"


@pytest.fixture
def models(gated, _launches, monkeypatch):
    """The problem's model and the solution's, seeded alike, and the solution's module."""
    if not HAS_GPU:
        monkeypatch.setattr(triton.runtime.driver, "_active", simulated_gpu.driver())
    spec = importlib.util.spec_from_file_location("solution", gated)
    spec.loader.exec_module(solution := importlib.util.module_from_spec(spec))
    problem, made = runpy.run_path(str(gated.parents[2] / "KernelBench/level2/7_Gated.py")), []
    for kind in problem["Model"], solution.ModelNew:
        torch.manual_seed(42)
        made.append(kind(*problem["get_init_inputs"]()).to(DEVICE))
    return *made, solution, [x.to(DEVICE, torch.float32) for x in problem["get_inputs"]()]


def test_a_model_new_has_the_models_parameters_and_runs_the_winner_at_its_config(models):
    model, model_new, solution, inputs = models
    torch.testing.assert_close(model_new.state_dict(), model.state_dict(), rtol=0, atol=0)
    torch.testing.assert_close(model_new(*inputs), model(*inputs))
    assert solution.GRIDS == [(3, 2)]


def test_a_model_new_raises_on_inputs_that_it_was_not_exported_for(models):
    _, model_new, solution, (x, keep) = models
    for wrong in x[:3], x.half(), x.T.contiguous().T:
        with pytest.raises(ValueError, match=r"x is .* and the kernel was exported for"):
            model_new(wrong, keep)
    assert not solution.GRIDS


def test_a_kernelbench_solution_has_no_reference_and_nothing_that_looks_like_a_bypass(gated):
    code = re.sub("#.*", "", gated.read_text())
    assert not re.search(r"\b(pass|try|except|relu|functional|autoforge)\b", code)


def test_docstrings_become_comments_only_where_the_code_stays_the_same():
    source = 'def a():\n    """Alone."""\ndef b(): "Inline."; return 1\ndef c():\n    """Two\nlines."""\n    return 2\n'
    assert docstrings_as_comments(source) == source.replace('"""Two\nlines', '# """Two\n    # lines')


def test_nothing_is_written_if_the_solution_would_draw_other_parameters(work):
    drawing = "self.unused = nn.Linear(BLOCK, 3)\n        torch.rand(1 + (type(self) is Model))"
    work.edit("gated/reference.py", "self.unused = nn.Linear(BLOCK, 3)", drawing)
    done = export(work, "gated", "kernelbench", GATE + "\nclass Spare:\n    pass\n")
    assert (done.ok, done.path, (work.folder / "runs" / "ours").exists()) == (False, None, False)
    assert "other calls than Model's" in done.reason
    assert any("has `pass` in its code" in note for note in done.notes)


def test_a_flashinfer_solution_runs_its_kernel_or_raises(work, _launches, monkeypatch):
    done = export(work, "scaling", "flashinfer", KERNEL, {"BLOCK": 2048}, peers={"eager": 1.0})
    (file,) = Path(done.path).iterdir()  # that project would load any other JSON file as a solution
    solution = json.loads(file.read_text())
    assert (file.name, solution["definition"], solution["author"]) == ("scale_v1____x.json", DEFINITION["name"], "ours")
    assert (solution["spec"]["entry_point"], solution["spec"]["destination_passing_style"]) == ("main.py::run", False)
    for source in solution["sources"]:
        assert source["content"] and "the definition's own" not in source["content"]
        work.write(f"built/fib_solution/{source['path']}", source["content"])
    monkeypatch.syspath_prepend(work.folder / "built")
    main, x = importlib.import_module("fib_solution.main"), torch.randn(100, device=DEVICE).half()
    _launches.clear()
    with contextlib.nullcontext() if HAS_GPU else simulated_gpu.simulated(main._package):
        torch.testing.assert_close(main.run(x, 0.5), x * 0.5)
        with pytest.raises(RuntimeError, match="x is float32, not float16"):
            main.run(x.float(), 0.5)
    assert _launches.total() == 1


def test_a_package_carries_the_recorded_inputs_that_its_self_test_reads(work):
    done = export(work, "scaling", "source", KERNEL, {"BLOCK": 2048})
    (copy,) = Path(done.path).glob("_tasks/*/recorded.safetensors")
    assert copy.read_bytes() == (work.folder / "scaling/recorded.safetensors").read_bytes()


@pytest.mark.parametrize(
    ("task", "form", "remedy"),
    [
        (".", "kernelbench", "autoforge init PROBLEM.py"),
        ("gated", "flashinfer", "--format kernelbench"),
        ("scaling", "kernelbench", "--format flashinfer"),
        ("sol", "flashinfer", "autoforge init DEFINITION.json"),
    ],
)
def test_a_task_from_elsewhere_is_refused_with_the_remedy(work, task, form, remedy):
    done = work.run("export", task, "--format", form, "--name", "ours", "--out", "runs")
    assert (done.returncode, remedy in " ".join(done.stderr.split()), "Traceback" in done.stderr) == (2, True, False)


@pytest.mark.parametrize(
    ("kernel", "cause"),
    [
        ("def run(x, *rest):\n    return x.relu()\n", "has no Triton code"),
        (GATE + "import gated.reference\n", "imports the reference"),
        (GATE + "import kernel\n", "imports kernel.py, and a KernelBench solution is one file"),
    ],
    ids=["torch", "reference", "two files"],
)
def test_a_winner_that_cannot_be_a_solution_is_refused(work, kernel, cause):
    with pytest.raises(UsageError, match=cause):
        export(work, "gated", "kernelbench", kernel)


def test_an_edited_task_is_refused_and_so_are_a_rename_and_an_untimed_winner(work):
    work.edit("gated/task.yaml", "  shift:", "  offset:")
    assert "--untimed" in export(work, "gated", "kernelbench", GATE, environment=NO_GPU).reason
    with pytest.raises(UsageError, match="Run init on the problem again"):
        export(work, "gated", "kernelbench", options={"untimed": True})
    with pytest.raises(UsageError, match="A solution is named after"):
        export(work, "gated", "kernelbench", options={"rename": {"gated": "other"}})


def test_only_an_unchanged_solution_is_replaced(tmp_path):
    def deliver(**texts):
        made = [
            solutions.Solution(name, f"# {solutions.BLANK_SEAL}\n{text}", [], [], []) for name, text in texts.items()
        ]
        return solutions.deliver(Order("ours", "0", tmp_path, ()), made).path

    deliver(a="first", b="first")
    folder = deliver(a="second")
    assert [(folder / name).read_text().split()[-1] for name in "ab"] == ["second", "first"]
    for theirs in (folder / "b").read_text() + "edited", "a user's own", "":
        (folder / "b").write_text(theirs)
        with pytest.raises(UsageError, match="b is in the way"):
            deliver(a="third", b="third")
        assert ((folder / "a").read_text().split()[-1], (folder / "b").read_text()) == ("second", theirs)


STAND_IN = {
    "torch": "from unittest.mock import Mock\ncuda, device = Mock(**{'get_device_name.return_value': 'a'}), Mock()\n",
    "kernelbench/kernel_static_checker": "def validate_kernel_static(code, **options):\n    return True, [], []\n",
    "kernelbench/timing": "def get_timing_function(method):\n    return lambda model, inputs: model(*inputs)\n"
    "def measure_ref_program_time(name, source, use_torch_compile, **options):\n"
    "    return {'mean': get_timing_function('events')(float, [1 if use_torch_compile else 6])}\n",
    "kernelbench/eval": "from types import SimpleNamespace as Result\nget_torch_dtype_from_string = str\n"
    "def eval_kernel_against_ref(original, custom, **options):\n"
    "    assert 'class ModelNew' in custom, 'no ModelNew'\n"
    "    return Result(correctness='class Model(' in original, runtime=2.0, metadata={})\n",
}


def test_the_benchmark_reports_losses_and_failures(work, gated):
    for name, text in STAND_IN.items():
        work.write(f"src/{name}.py", text)
    work.write(f"run/{gated.name}", gated.read_text())
    work.write(f"run/{gated.name.replace('sample_0', 'sample_1')}", "")
    command = [sys.executable, "-m", "benchmarks.solutions", work.folder, work.folder / "run", "--jobs", "2"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=600)
    assert done.returncode == 1, done.stderr
    assert "| level2/7_Gated | passed | correct | 2 | 3 | 0.5 |" in done.stdout
    assert "| failed | - | - | - | AssertionError: no ModelNew |" in done.stdout
    assert "| torch.compile | 50% | 0% | 0% | 0% | 0% | 0% |" in done.stdout


def test_a_timing_waits_until_the_others_are_ready_to_time_too(tmp_path):
    first, second, events = QuietCard(tmp_path), QuietCard(tmp_path), []

    def time_first():
        with contextlib.closing(first), first.alone():
            events.append("timed")

    (timing := threading.Thread(target=time_first, daemon=True)).start()
    timing.join(0.3)
    events.append("ready")
    with contextlib.closing(second), second.alone():
        events.append("timed")
    timing.join(60)
    assert events == ["ready", "timed", "timed"]
