"""The exported functions under autograd, autocast, the compiler and CUDA graphs."""

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

from tests.export.test_calls import norm, norm_inputs

pytestmark = [pytest.mark.xdist_group("export"), pytest.mark.filterwarnings("ignore:.*uses its PyTorch reference")]

CALLS = {
    "a kernel": ("rms_norm", norm_inputs),
    "the reference": ("rms_norm", lambda: norm_inputs(dtype=torch.float32)),
    "the reference's gradients": ("rms_norm", lambda: (torch.randn(3, 8, requires_grad=True), torch.randn(8), 0.1)),
    "a kernel's gradients": ("gate", lambda: gate_inputs()),
    "gradients outside the domain": ("gate", lambda: gate_inputs(width=130)),
    "mutation": ("accumulate", lambda: (torch.randn(4, 32), torch.randn(4, 16))),
}


def gate_inputs(rows=5, width=16):
    return torch.randn(rows, width, requires_grad=True), torch.randn(width, requires_grad=True)


def gradients(function, inputs):
    return torch.autograd.grad(function(*inputs).square().sum(), inputs)


@pytest.fixture(autouse=True)
def _fresh_compiler():
    torch.compiler.reset()


@pytest.mark.parametrize("case", CALLS)
def test_opcheck_passes(fastops, launches, case):
    name, make = CALLS[case]
    assert set(torch.library.opcheck(getattr(torch.ops.fastops, name).default, make()).values()) == {"SUCCESS"}
    assert bool(launches) == (case in ("a kernel", "a kernel's gradients", "mutation"))


@pytest.mark.parametrize("backend", ["aot_eager", "inductor"])
def test_one_compiled_graph_dispatches_each_shape_when_it_runs(fastops, launches, backend):
    compiled = torch.compile(fastops.rms_norm, backend=backend, fullgraph=True, dynamic=True)
    for rows, width in ((6, 64), (9, 48), (2, 65600)):
        inputs = norm_inputs(rows, width)
        with torch.compiler.set_stance("fail_on_recompile" if launches else "default"):
            assert_close(compiled(*inputs), norm(*inputs))
    assert launches.total() == 2


def test_compiled_calls_keep_options_and_inputs_of_other_types(fastops, launches):
    x, weight, _ = norm_inputs()

    def calls(x, weight):
        return fastops.rms_norm(x, weight, None), fastops.scale(weight.half()), fastops.scale(weight.half(), offset=1)

    assert_close(torch.compile(calls, backend="aot_eager", fullgraph=True)(x, weight), calls(x, weight))
    assert launches == {"scale": 2}


def test_a_reference_that_reads_values_still_compiles_and_its_nesting_is_kept(fastops, launches):
    compiled = torch.compile(fastops.checked, backend="aot_eager", fullgraph=True, dynamic=True)
    for function, length in ((fastops.checked, 40), (compiled, 24), (compiled, 56)):
        x = torch.randn(length, dtype=torch.float16)
        assert_close(function(x, 1.5)["result"].values, x * 1.5)
    assert launches.total() == 3


def test_a_compiled_call_still_mutates(fastops, launches):
    state, x = torch.zeros(4, 32), torch.randn(4, 16)
    sums, _ = torch.compile(fastops.accumulate, backend="aot_eager", fullgraph=True)(state, x)
    assert_close((state[:, :16], sums), (x, x.sum(1)))
    assert launches.total() == 1


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize(("width", "backward_launches"), [(16, 1), (130, 0)])
def test_gradients_come_from_the_kernel_or_else_the_reference(fastops, launches, compiled, width, backward_launches):
    function = torch.compile(fastops.gate, backend="aot_eager", fullgraph=True) if compiled else fastops.gate
    inputs = gate_inputs(width=width)
    wanted = gradients(lambda x, weight: F.silu(x) * weight, inputs)
    assert_close(gradients(function, inputs), wanted, atol=1e-4, rtol=1e-4)
    assert launches["_backward"] == backward_launches


def test_a_kernel_with_no_backward_never_drops_a_gradient(fastops, launches):
    x, weight, eps = norm_inputs()
    inputs = x.requires_grad_(), weight.requires_grad_()
    wanted = gradients(lambda x, weight: F.rms_norm(x, [64], weight, eps), inputs)
    compiled = torch.compile(fastops.rms_norm, backend="aot_eager", fullgraph=True)
    for function in (fastops.rms_norm, torch.ops.fastops.rms_norm, compiled):
        assert_close(gradients(lambda *inputs, f=function: f(*inputs, eps), inputs), wanted, atol=0.1, rtol=0.05)
    assert not launches
    with torch.no_grad():
        fastops.rms_norm(x, weight, eps)
    assert launches.total() == 1


def test_transforms_and_second_derivatives_are_never_silently_wrong(fastops, launches):
    x, weight = gate_inputs()
    batched = torch.vmap(lambda x: fastops.gate(x, weight))(x[:, None])
    assert_close(batched[:, 0], F.silu(x) * weight)
    (first,) = torch.autograd.grad(fastops.gate(x, weight).square().sum(), x, create_graph=True)
    with pytest.raises(RuntimeError, match="differentiate twice"):
        first.sum().backward()


def test_autocast_leaves_a_kernels_inputs_as_they_are(fastops, launches):
    x, weight, eps = norm_inputs(dtype=torch.float16)
    with torch.autocast(x.device.type, torch.bfloat16):
        results = [function(x, weight, eps) for function in (fastops.rms_norm, torch.ops.fastops.rms_norm)]
    assert_close(results, [norm(x, weight, eps)] * 2)
    assert launches.total() == 2


@pytest.mark.gpu
@pytest.mark.parametrize("earlier_calls", [1, 3])
def test_a_cuda_graph_replays_a_call_on_new_values(fastops, launches, earlier_calls):
    inputs, graph = norm_inputs(), torch.cuda.CUDAGraph()
    for _ in range(earlier_calls):
        fastops.rms_norm(*inputs)
    with torch.cuda.graph(graph):  # on a side stream, so a launch on any other would not be captured
        result = fastops.rms_norm(*inputs)
    inputs[0].normal_()
    graph.replay()
    assert_close(result, norm(*inputs))
    assert launches.total() == earlier_calls + 1


@pytest.mark.gpu
def test_a_call_never_synchronizes(fastops, launches):
    inputs = norm_inputs()
    fastops.rms_norm.warmup(*inputs)
    torch.cuda.set_sync_debug_mode("error")
    try:
        result = fastops.rms_norm(*inputs)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert_close(result, norm(*inputs))


@pytest.mark.gpu
@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
def test_a_call_runs_on_its_tensors_device(fastops, launches):
    with torch.device("cuda", 1):
        inputs = norm_inputs()
    assert_close([fastops.rms_norm(*inputs) for _ in range(3)], [norm(*inputs)] * 3)
    assert (torch.cuda.current_device(), launches.total()) == (0, 3)
