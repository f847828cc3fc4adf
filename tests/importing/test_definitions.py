"""Definitions of our own, in the formats of FlashInfer-Bench and SOL-ExecBench."""

import json

import pytest
import torch
from safetensors.torch import save_file

from autoforge import UsageError
from tests.importing.reading import generated, relations, shapes

VARIES = {"type": "var"}
POOLING = {
    "name": "paged_sum_d16",
    "op_type": "pooling",
    "description": "Sums each sequence's pages.\nseeds: [x]",
    "axes": {"batch": VARIES, "bounds": VARIES, "used": VARIES, "pages": VARIES, "d": {"type": "const", "value": 16}},
    "constraints": ["bounds == batch + 1", "used == starts[-1].item()"],
    "inputs": {
        "bias": {"shape": ["batch", "d"], "dtype": "float16"},
        "cache": {"shape": ["pages", "d"], "dtype": "float16"},
        "starts": {"shape": ["bounds"], "dtype": "int32"},
        "page_indices": {"shape": ["used"], "dtype": "int32"},
        "scale": {"shape": None, "dtype": "float32"},
    },
    "outputs": {"sums": {"shape": ["batch", "d"], "dtype": "float16"}},
    "reference": """import torch

def run(bias, cache, starts, page_indices, scale):
    assert cache.shape[1] == 16 and starts[-1] == len(page_indices)
    rows = [cache[page_indices[a:b].long()].float().sum(0) for a, b in zip(starts[:-1], starts[1:])]
    return (torch.stack(rows) * scale + bias).to(bias.dtype)
""",
}
DOUBLING = {
    "name": "doubling",
    "axes": {"n": VARIES, "k": {"type": "const", "value": 48}, "wide": {"type": "expr", "expression": "2 * n"}},
    "constraints": ["n % 2 == 0"],
    "custom_inputs_entrypoint": "make",
    "inputs": {"x": {"shape": ["wide", "k"], "dtype": "float32"}, "gain": {"shape": None, "dtype": "float32"}},
    "outputs": {"y": {"shape": ["wide", "k"], "dtype": "float32"}},
    "reference": """import torch

def make(axes, device):
    return {"x": torch.rand(axes["wide"], axes["k"], device=device) + 7, "gain": 0.25}

def run(x, gain):
    return x * gain
""",
}


def trace(batch, used, pages, scale=1, definition=POOLING["name"], **inputs):
    axes = {"batch": batch, "bounds": batch + 1, "used": used, "pages": pages}
    inputs |= {"cache": {"type": "random"}, "scale": {"type": "scalar", "value": scale}}
    return {"definition": definition, "workload": {"uuid": "u", "axes": axes, "inputs": inputs}, "solution": None}


def recorded(key):
    return {"type": "safetensors", "path": "./blob/one.safetensors", "tensor_key": key}


@pytest.fixture
def data_set(tmp_path):
    """Lays a definition and its traces out as FlashInfer-Bench does, saved as Windows would."""

    def write(traces, **changes):
        lines = "".join(f"{json.dumps(each)}\n\n" for each in traces)
        for name, text in {
            "workloads/pooling/a.jsonl": lines,
            "definitions/pooling/a.json": json.dumps(POOLING | changes),
        }.items():
            (path := tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
        return path

    return write


def test_axes_constraints_and_workloads_carry_over(init, data_set):
    traces = [trace(2, 9, 30), trace(8, 70, 90, scale=0.5), trace(2, 9, 30), trace(5, 5, 5, definition="other")]
    task, notes = init(data_set([*traces, trace(1, 2, 0)]))
    assert (shapes(task)["starts"], shapes(task)["cache"], relations(task)) == (
        "batch + 1",
        "pages x 16",
        ["used <= pages"],
    )
    assert [(w.size.dims, w.size.scalars) for w in task.workloads] == [
        ({"batch": 2, "used": 9, "pages": 30}, {"scale": 1.0}),
        ({"batch": 8, "used": 70, "pages": 90}, {"scale": 0.5}),
    ]
    assert (task.description, task.seeds) == (POOLING["description"], ())
    assert "sizes of an earlier one: 1 workload" in notes
    assert "no rows: 1 workload" in notes


def test_offsets_and_indices_are_drawn_to_fit(init, data_set):
    task, _ = init(data_set([trace(8, 70, 90)]))
    made = generated(task, batch=5, used=20, pages=23)
    starts, indices = made["starts"].tolist(), made["page_indices"].tolist()
    assert (len(starts), starts[0], starts[-1], sorted(starts)) == (6, 0, 20, starts)
    assert (len(set(indices)), set(indices) <= set(range(23))) == (20, True)


def test_a_sequence_never_has_more_queries_than_keys(init, data_set):
    inputs = POOLING["inputs"] | {"query_starts": POOLING["inputs"]["starts"]}
    constraints = ["queries == query_starts[-1].item()", *POOLING["constraints"]]
    workload = trace(8, 70, 90)
    workload["workload"]["axes"]["queries"] = 40
    reference = POOLING["reference"].replace("scale):", "scale, query_starts):")
    axes = POOLING["axes"] | {"queries": VARIES}
    task, _ = init(data_set([workload], axes=axes, inputs=inputs, constraints=constraints, reference=reference))
    assert relations(task) == ["queries <= used", "used <= pages"]
    for seed in range(5):
        made = generated(task, seed, batch=6, used=20, pages=23, queries=17)
        assert (made["query_starts"][-1], made["starts"][-1]) == (17, 20)
        assert (made["query_starts"].diff() <= made["starts"].diff()).all()


def test_recorded_inputs_are_used_at_their_workload_and_missing_ones_are_named(init, data_set, tmp_path):
    definition = data_set([trace(2, 3, 30, starts=recorded("s"), page_indices=recorded("p"))])
    assert "starts, page_indices are not on this machine" in init(definition, out="without")[1]
    (tmp_path / "blob").mkdir()
    save_file({"s": torch.tensor([0, 1, 3]), "p": torch.tensor([29, 29, 4])}, tmp_path / "blob/one.safetensors")
    task, notes = init(definition)
    (tmp_path / "blob/one.safetensors").write_text("damaged, and the task has its own copy")
    assert "not on this machine" not in notes
    assert generated(task, batch=2, used=3, pages=30)["page_indices"].tolist() == [29, 29, 4]
    assert len(set(generated(task, batch=2, used=3, pages=31)["page_indices"].tolist())) == 3
    with pytest.raises(UsageError, match="not a safetensors file"):
        init(definition, out="damaged")


def test_a_sol_folder_with_derived_axes_and_custom_inputs(init, tmp_path):
    (tmp_path / "definition.json").write_text(json.dumps(DOUBLING))
    workload = {
        "axes": {"n": 64},
        "inputs": {name: {"type": "custom"} for name in ("x", "gain")},
        "tolerance": {"max_atol": 1},
    }
    (tmp_path / "workload.jsonl").write_text(json.dumps(workload))
    task, notes = init(tmp_path)
    assert (shapes(task), relations(task), task.dims["k"].values) == ({"x": "2 * n x k"}, ["n % 2 == 0"], (48,))
    assert task.workloads[0].size.scalars == {"gain": 0.25}
    x = generated(task, n=4, k=48)["x"]
    assert (x.shape, bool((x >= 7).all()), "tolerances give way" in notes) == ((8, 48), True, True)


def test_sizes_may_be_typed_and_a_constraint_on_values_is_named(init, data_set):
    constraints = [*POOLING["constraints"], "cache.abs().max() < 4"]
    task, notes = init(data_set([], constraints=constraints), "batch=3 used=7 pages=9 scale=2.0")
    assert [w.size.dims for w in task.workloads] == [{"batch": 3, "used": 7, "pages": 9}]
    assert "`cache.abs().max() < 4` can't be written in a task" in notes


@pytest.mark.parametrize(
    ("traces", "changes", "cause"),
    [
        ([], {}, "has no workload for paged_sum_d16"),
        ([{"axes": {"batch": 2}}], {}, "no size is given for used, pages"),
        ([{"axes": {"batch": 2, "used": 2, "pages": 2}}], {}, "scale=1"),
        ([{"axes": {"batch": 2, "used": 2, "pages": 2, "bounds": 9}}], {}, "bounds is 9, and the definition implies 3"),
        ([trace(1, 1, 1), {"axes": {"batch": -1}}], {}, r"a\.jsonl:3: .*axes\.batch"),
        ([trace(1, 1, 1)], {"reference": None}, "not a definition .* reference"),
        ([trace(1, 1, 1)], {"inputs": {"x": {"shape": ["batch"], "dtype": "float4_e2m1"}}}, "Declare packed values"),
        ([trace(1, 1, 1)], {"inputs": {"x": {"shape": ["bacth"], "dtype": "float16"}}}, "Did you mean 'batch'"),
        ([trace(1, 1, 1)], {"inputs": {"x: 1\nseeds": {"shape": [], "dtype": "float16"}}}, "can't be a name"),
    ],
)
def test_a_mistake_is_named_and_nothing_is_written(init, data_set, tmp_path, traces, changes, cause):
    with pytest.raises(UsageError, match=cause):
        init(data_set(traces, **changes))
    assert not (tmp_path / "task").exists()


@pytest.mark.parametrize(
    ("text", "cause"), [('{"name":\n', ":2: this is not JSON"), ("version https://git-lfs", "git lfs pull")]
)
def test_a_file_that_is_not_json_says_what_it_is(init, tmp_path, text, cause):
    (tmp_path / "a.json").write_text(text)
    with pytest.raises(UsageError, match=cause):
        init(tmp_path / "a.json")
