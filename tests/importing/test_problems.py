"""Problems of our own, in KernelBench's form."""

import runpy
import subprocess
import sys

import pytest
import torch

from autoforge import UsageError
from tests.importing.reading import bounds, generated, shapes, written_function
from tests.project import ROOT

_FORM = """\
import torch
from torch import nn

{sizes}


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        {layers}

    def forward(self, {arguments}):
        return {result}


def get_init_inputs():
    return []


def get_inputs():
    return [{inputs}]
"""


@pytest.fixture
def problem(tmp_path):
    def write(result, inputs, layers="pass", arguments="x", sizes="", name="7_My-Problem_.py"):
        (path := tmp_path / name).parent.mkdir(exist_ok=True)
        path.write_text(_FORM.format(result=result, inputs=inputs, layers=layers, arguments=arguments, sizes=sizes))
        return path

    return write


def test_parameters_and_buffers_become_inputs_and_the_reference_is_the_model(init, problem):
    path = problem(
        "self.norm(self.mix(x))",
        "torch.rand(rows, width)",
        "self.mix, self.norm = nn.Linear(width, outputs), nn.BatchNorm1d(outputs)",
        sizes="rows, width, outputs = 16, 24, 40",
    )
    task, _ = init(path)
    assert task.name == "my_problem"
    assert list(shapes(task).items())[:2] == [("x", "rows x width"), ("mix_weight", "outputs x width")]
    assert task.mutates == ("norm_running_mean", "norm_running_var", "norm_num_batches_tracked")
    assert task.dims["rows"].min == 2  # one row has no variance
    model, x = runpy.run_path(str(path))["Model"](), torch.randn(16, 24)
    state = {name.replace(".", "_"): value.clone() for name, value in model.state_dict().items()}
    assert torch.equal(written_function(task.reference)(x, **state), model(x))
    assert torch.equal(state["norm_running_mean"], model.norm.running_mean)


def test_nothing_of_full_size_is_allocated(init, problem):
    task, _ = init(problem("self.mix(x)", "torch.rand(n, n)", "self.mix = nn.Linear(n, n)", sizes="n = 1 << 22"))
    assert task.specs(task.workloads[0].size)["mix_weight"].bytes == 1 << 46


def test_integer_inputs_keep_their_type_and_range(init, problem):
    result = "nn.functional.cross_entropy(x, labels) * signs"
    inputs = "torch.rand(64, classes), torch.randint(classes, (64,)), torch.randint(-3, 4, (64,), dtype=torch.int32)"
    task, _ = init(problem(result, inputs, arguments="x, labels, signs", sizes="classes = 1000"))
    assert [task.tensors[name].dtype for name in ("labels", "signs")] == ["int64", "int32"]
    assert (bounds(task, "labels"), bounds(task, "signs")) == (("0", "classes - 1"), ("-3", "3"))


def test_an_input_with_structure_is_made_as_the_problem_makes_it(init, problem):
    task, _ = init(problem("x @ x", "torch.rand(n, n).tril()", sizes="n = 256"))
    x = generated(task, n=5)["x"]
    assert (x.shape, int(x.triu(1).count_nonzero()), int(x.count_nonzero())) == ((5, 5), 0, 15)


def test_an_image_is_never_smaller_than_its_filter(init, problem):
    sizes = "batch, height, width = 8, 512, 256"
    task, _ = init(
        problem("self.f(x)", "torch.rand(batch, 96, height, width)", "self.f = nn.Conv2d(96, 160, (5, 9))", sizes=sizes)
    )
    assert (task.dims["height"].min, task.dims["width"].min) == (5, 9)


def test_channels_stay_together_beside_a_rigid_axis_of_the_same_extent(init, problem):
    layers = "self.up, self.norm = nn.ConvTranspose2d(128, 24, 1), nn.LayerNorm(128, elementwise_affine=False)"
    task, _ = init(problem("self.norm(self.up(x))", "torch.rand(128, 128, 128, 128)", layers))
    x, weight = (shapes(task)[name].split(" x ") for name in ("x", "up_weight"))
    assert (x[1], x[3], len({*x[:3]} & task.dims.keys())) == (weight[0], "128", 3)


def test_a_dim_is_named_after_its_own_constant(init, problem):
    layers, sizes = "self.f = nn.Conv1d(channels, channels, 3, groups=channels)", "channels, length = 512, 512"
    task, _ = init(problem("self.f(x)", "torch.rand(64, channels, length)", layers, sizes=sizes))
    assert shapes(task)["x"] == "B x 512 x length"


def test_dropout_is_switched_off_with_a_note(init, problem):
    task, notes = init(problem("self.drop(x)", "torch.rand(64)", "self.drop = nn.Dropout(0.5)"))
    assert "eval mode: drop." in notes
    assert torch.equal(written_function(task.reference)(torch.ones(64)), torch.ones(64))


def test_what_is_not_a_problem_is_told_how_to_name_a_function(init, tmp_path):
    (path := tmp_path / "ops.py").write_text("def f(x): return x")
    with pytest.raises(UsageError, match=r"has no Model .*ops\.py:FUNCTION"):
        init(path)
    path.write_text("def f(x) return x")
    with pytest.raises(UsageError, match="SyntaxError"):
        init(path)


def test_the_benchmark_counts_a_checkouts_valid_tasks(problem, tmp_path):
    problem("x.relu()", "torch.rand(64)", name="level1/1_fine.py")
    problem("x + torch.rand_like(x)", "torch.rand(64)", name="level1/2_random.py")
    command = [sys.executable, "-m", "benchmarks.kernelbench", tmp_path, "--levels", "1"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=300)
    assert (done.returncode, "50.0% are valid" in done.stdout) == (1, True), done.stdout + done.stderr
    assert "| 1/2_random | NOT VALID | random gives different results" in done.stdout
