import re

import pytest
import yaml

from autoforge import TaskError, UsageError
from autoforge.task.load import load_task
from autoforge.task.model import Dim
from tests.importing.reading import bounds, relations, shapes
from tests.project import ROOT

OPS = '''\
import os

import torch
import torch.nn.functional as F


def product(a, b):
    """Multiplies: "a" #by b."""
    return a @ b


def gated(x, weight, eps=1e-6):
    gate, up = x.chunk(2, -1)
    return gate * up * weight + eps


def halves(x):
    return torch.mul(*x.chunk(2, -1))


def top(x, k=8):
    return x.topk(k).values


def grouped(q, kv):
    return F.scaled_dot_product_attention(q, kv, kv, enable_gqa=True)


def positioned(x, table):
    return x + table[: len(x)]


def rotated(x, cos, sin):
    return x * cos[: len(x)] + sin[: len(x)]


def late_rows(x, y):
    return x[299] + y


def look_up(ids, table):
    return table[ids]


def accumulate(x, total):
    total += x


def logarithm(x, y):
    return x.log() + y


def positives(x):
    return x[x > 0].sum()


def shifted(x, *, by=1.0, mode="up"):
    return x + by + torch.zeros(len(x), device="cuda")


def noisy(x):
    return F.dropout(x)


def dies(x):
    os._exit(9)


def needs_a_small_sum(x):
    assert x.is_meta or (x == 0.5).all(), "too wild"
    return x * 2


def transposed_inputs():
    return torch.randn(8, 16, device="cuda").half(), torch.randn(32, 16).half().t()


def object_inputs():
    return {"a": torch.ones(2, 2), "b": object()}
'''


@pytest.fixture
def ops(tmp_path):
    (tmp_path / "my ops").mkdir()
    (path := tmp_path / "my ops" / f"ops_{tmp_path.name}.py").write_text(OPS)
    return path


@pytest.mark.parametrize(
    ("function", "inputs", "expected", "where"),
    [
        ("product", "a=4096x4096:fp16 b=4096x4096:fp16", {"a": "M x K", "b": "K x N"}, []),
        ("product", "a=1000000x1000000:fp32 b=1000000x8:fp32", {"a": "M x K", "b": "K x N"}, []),
        ("gated", "x=512x512:bf16 weight=256:bf16", {"x": "M x 2 * N", "weight": "N"}, []),
        ("gated", "x=[64,64]:bf16 weight=1:bf16", {"x": "M x N", "weight": "1"}, []),
        ("positioned", "x=128x64:fp32 table=4096x64:fp32", {"x": "M x K", "table": "N x K"}, ["M <= N"]),
        (
            "grouped",
            "q=2x32x1x64:fp32 kv=2x8x512x64:fp32",
            {"q": "B x H x 1 x N", "kv": "B x K x M x N"},
            ["H % K == 0"],
        ),
        ("positives", "x=64:fp32", {"x": "N"}, []),
    ],
)
def test_dims_go_together_by_behaviour_and_not_by_equal_extents(init, ops, function, inputs, expected, where):
    task, _ = init(f"{ops}:{function}", inputs)
    assert (shapes(task), relations(task)) == (expected, where)


def test_a_dim_is_bounded_by_what_the_function_takes(init, ops):
    assert init(f"{ops}:halves", "x=512:fp16", out="a")[0].dims == {"N": Dim(2, 512, 2)}
    task, _ = init(f"{ops}:top", "x=512:fp32 k=5", out="b")
    assert (task.dims, task.workloads[0].size.scalars) == ({"N": Dim(5, 512)}, {"k": 5})


def test_a_sequence_fits_in_each_of_its_tables(init, ops):
    task, _ = init(f"{ops}:rotated", "x=128x64:fp32 cos=4096x64:fp32 sin=4096x64:fp32")
    rows = {name: tensor.shape[0].text for name, tensor in task.tensors.items()}
    assert relations(task) == sorted(f"{rows['x']} <= {rows[table]}" for table in ("cos", "sin"))


def test_a_floor_that_is_large_for_the_interpreter_still_holds(init, ops):
    task, _ = init(f"{ops}:late_rows", "x=4096x64:fp32 y=64:fp32")
    assert (task.dims["M"].min, relations(task)) == (300, ["M >= 300"])


def test_an_index_follows_the_dim_that_it_indexes(init, ops):
    task, _ = init(f"{ops}:look_up", "ids=512:int64 table=32000x64:fp16")
    assert bounds(task, "ids") == ("0", f"{task.tensors['table'].shape[0].text} - 1")


def test_changed_inputs_and_those_that_must_be_positive_are_found(init, ops):
    assert init(f"{ops}:accumulate", "x=64:fp32 total=64:fp32", out="a")[0].mutates == ("total",)
    task, notes = init(f"{ops}:logarithm", "x=64:fp32 y=64:fp32", out="b")
    assert (bounds(task, "x"), bounds(task, "y")) == (("0", None), (None, None))
    assert "NaN for negative values of x," in notes


def test_an_example_function_gives_dtypes_and_strides_with_no_gpu(init, ops):
    task, _ = init(f"{ops}:product", example=f"{ops}:transposed_inputs")
    b = task.specs(task.workloads[0].size)["b"]
    assert (b.shape, b.strides, b.dtype) == ((16, 32), (1, 16), "float16")
    assert task.description == 'Multiplies: "a" #by b.'


def test_keyword_inputs_get_an_adapter_and_their_text_stays_text(init, ops):
    task, _ = init(f"{ops}:shifted", "x=64:fp32 by=2.5 mode=a,#}'")
    assert task.workloads[0].size.scalars == {"by": 2.5, "mode": "a,#}'"}
    assert "_source.shifted(x, by=by, mode=mode)" in task.reference.file.read_text()


def test_a_file_saved_on_windows_reads_the_same(init, ops):
    ops.write_bytes(OPS.replace("\n", "\r\n").encode("utf-8-sig"))
    assert shapes(init(f"{ops}:product", "a=8x8:fp32 b=8x8:fp32")[0]) == {"a": "M x K", "b": "K x N"}


@pytest.mark.parametrize(
    ("function", "inputs", "cause"),
    [
        ("prodcut", "a=4:fp16", r"Did you mean 'product'\?$"),
        ("product", "a=4x4:fp16", "needs an example of b"),
        ("product", "a=4x4:fp16 bb=4x4:fp16", "no argument 'bb'"),
        ("product", "a=4x5:fp16 b=6x7:fp16", "RuntimeError on its example inputs"),
        ("product", "a=4x5 b=5x7", "SHAPE:DTYPE"),
        ("product", "a=4x5:fp61", "fp61"),
        ("product", "a=4:int32:9..1", "is empty"),
        ("product", "a=1 a=2", "given twice"),
        ("product", "a=1 b=2", "no input .* is a tensor"),
        ("noisy", "x=64:fp32", "different results for the same inputs"),
    ],
)
def test_a_mistake_is_named_and_nothing_is_written(init, ops, tmp_path, function, inputs, cause):
    with pytest.raises(UsageError, match=cause):
        init(f"{ops}:{function}", inputs)
    assert not (tmp_path / "task").exists()


def test_an_input_that_no_task_can_hold_is_named(init, ops):
    with pytest.raises(UsageError, match=r"b is a.* object that a task can't hold"):
        init(f"{ops}:product", example=f"{ops}:object_inputs")


def test_a_task_whose_reference_fails_is_kept_for_editing(init, ops, tmp_path):
    with pytest.raises(TaskError, match=r"was written, but ops_\w+\.py:needs_a_small_sum .*too wild.*`generator`"):
        init(f"{ops}:needs_a_small_sum", "x=64:fp32")
    assert shapes(load_task(tmp_path / "task")) == {"x": "N"}


def test_no_file_is_overwritten_and_none_is_left_half_done(init, ops, tmp_path):
    (tmp_path / "task").mkdir()
    (mine := tmp_path / "task/reference.py").write_text("mine")
    with pytest.raises(UsageError, match=r"reference\.py already exists"):
        init(f"{ops}:shifted", "x=64:fp32 by=2.0")
    assert [(path, path.read_text()) for path in mine.parent.iterdir()] == [(mine, "mine")]


def test_a_function_that_ends_python_is_a_mistake_in_the_call(project, ops):
    assert "ended Python with status 9" in project.json("init", f"{ops}:dies", "x=8:fp32", status=2)["error"]


def test_a_function_in_a_package_becomes_a_task_that_judges_kernels(project):
    project.write("mine/__init__.py", "")
    project.write("mine/ops.py", (project.folder / "reference.py").read_text())
    done = project.run("init", "mine.ops:scale", "x=4096:fp16", "factor=1.5")
    assert (done.returncode, "tune scale kernel.py" in done.stdout) == (0, True), done.stderr
    assert project.json("check", "scale", "kernel.py")["results"][0]["workload"] == {"N": 4096}


def test_the_manuals_example_is_what_init_writes(init, tmp_path):
    code, command, expected = re.findall(r"```\w+\n(.*?)```", (ROOT / "docs/importing.md").read_text(), re.DOTALL)[:3]
    (tmp_path / "ops.py").write_text(code)
    source, inputs = command.removeprefix("autoforge init ").split(maxsplit=1)
    task, _ = init(tmp_path / source, inputs, out="gated")
    assert yaml.safe_load(task.path.read_text()) == yaml.safe_load(expected)
