"""Captured tasks, with made-up wins, in a package that runs on a simulated GPU."""

import copy
import importlib

import pytest
import torch

import autoforge
from autoforge.api.history import read_seeds
from autoforge.task.load import load_task
from benchmarks import shipping, simulated_gpu
from tests.export.conftest import FLASH, ROWS
from tests.export.stores import crown, kernel_at

GAIN = """\
import torch
import triton
import triton.language as tl


@triton.jit
def gain(x, weight, out, N: tl.constexpr):
    at = tl.program_id(0) * N + tl.arange(0, N)
    tl.store(out + at, tl.load(x + at) * tl.load(weight + tl.arange(0, N)) * 1.5)


def run(x, weight):
    out = torch.empty_like(x)
    gain[(x.numel() // len(weight),)](x, weight, out, len(weight))
    return out
"""


@pytest.fixture(scope="module")
def package(captured, tmp_path_factory):
    project, home = captured.project, tmp_path_factory.mktemp("applying")
    tasks = {name: load_task(captured.folder / name) for name in ("gain", "rms_norm", "attention")}
    crown(project.store, tasks["gain"], kernel_at(project.write("gain_kernel.py", GAIN)))
    crown(project.store, tasks["rms_norm"], read_seeds(tasks["rms_norm"])[1], ROWS)
    crown(project.store, tasks["attention"], read_seeds(tasks["attention"])[0], FLASH)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CUDA_VISIBLE_DEVICES", "")
        paths = [task.path for task in tasks.values()]
        done = autoforge.export_kernels(paths, name="applying", out=home, format="source", store=project.store)
        assert done.ok, done.reason
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TRITON_CACHE_DIR", str(home / "triton"))
        patch.syspath_prepend(home)
        patch.syspath_prepend(project.folder)
        yield importlib.import_module("applying")


@pytest.fixture
def layers(package):
    return importlib.import_module("layers")


@pytest.fixture(scope="module")
def _launches():
    return shipping.count_launches(simulated_gpu.driver())


@pytest.fixture
def launches(package, _launches):
    _launches.clear()
    with simulated_gpu.simulated(package), torch.no_grad():
        yield _launches


def test_winners_are_swapped_in_and_out(package, layers, launches):
    model, x = layers.Model(), torch.randn(3, 2, 32)
    before, keys = model(x), list(model.state_dict())
    applied = package.apply(model)
    assert applied.replaced == {"first": "gain", "second": "gain", "plain": "rms_norm"}
    assert str(applied).splitlines() == [
        "gain replaced first, second",
        "rms_norm replaced plain",
        "attention replaced nothing: it needs a transformers model whose attention is sdpa",
    ]
    torch.testing.assert_close(model(x), before, atol=1e-4, rtol=1e-4)
    assert launches == {"gain": 2, "rms_norm_rows": 1}
    assert list(model.state_dict()) == keys
    assert not package.apply(model).replaced
    applied.undo()
    assert torch.equal(model(x), before)
    assert launches.total() == 3


def test_other_calls_take_the_modules_own_path(package, layers, launches):
    gain, x = layers.Gain(1.5), torch.randn(3, 32)
    own = copy.deepcopy(gain)
    with package.apply(gain):
        assert torch.equal(gain(x, negate=True), own(x, negate=True))
        assert torch.equal(gain(x.double()), own(x.double()))
        with torch.enable_grad():
            assert gain(x).requires_grad
        gain.factor = own.factor = 2.0
        assert torch.equal(gain(x), own(x))
    assert not launches
    assert "forward" not in vars(gain)


def test_a_copy_of_a_patched_module_uses_its_own_weights(package, layers, launches):
    package.apply(gain := layers.Gain(1.5))
    double, x = copy.deepcopy(gain), torch.randn(3, 32)
    double.weight.fill_(2)
    torch.testing.assert_close(double(x=x), 3 * x)
    assert launches == {"gain": 1}


def test_modules_that_differ_are_left_alone(package, layers, monkeypatch):
    model = torch.nn.ModuleList(layers.Gain(factor) for factor in (2.0, 1.5, 1.5, 1.5))
    model[1].shift, model[2].weight = 1.0, torch.nn.Parameter(torch.ones(8))
    with package.apply(model) as applied:
        assert applied.replaced == {"3": "gain"}
    monkeypatch.setattr(layers.Gain, "forward", lambda self, x, negate=False: x + self.weight)
    assert package.apply(model).unused["gain"] == "layers:Gain no longer computes what was captured"


def test_attention_is_switched_and_switched_back(package, launches):
    model, tokens = shipping.llama(1, 2, 64, torch.device("cpu")), torch.randint(1024, (1, 8))
    before = model(tokens).logits
    with package.apply(model) as applied:
        assert applied.replaced["model.layers.0.self_attn"] == "attention"
        torch.testing.assert_close(model(tokens).logits, before, atol=0.03, rtol=0.03)
    assert launches.total() == 1  # the norm was captured in another dtype
    assert torch.equal(model(tokens).logits, before)
    assert launches.total() == 1
