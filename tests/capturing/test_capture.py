import runpy
import sys

import pytest
import torch

import autoforge
from autoforge.api.capturing import summarize
from autoforge.capturing.domains import domain_of
from autoforge.capturing.drafting import draft_of
from autoforge.capturing.findings import Findings, Subject, Use
from autoforge.capturing.ranking import rank
from autoforge.cli.capturing import print_capture
from autoforge.export.describing import domain_of as runtime_domain
from autoforge.export.runtime.samples import draw
from autoforge.harness.cases import Cases, Recipe
from autoforge.harness.functions import resolve
from autoforge.harness.sizes import INTERPRETER, Sampler
from autoforge.task.load import load_task
from autoforge.task.model import TensorSpec
from tests.capturing.conftest import ENVIRON, PROGRAM

CPU = torch.device("cpu")


@pytest.fixture(autouse=True)
def _own_imports(monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))


def named(captured, start):
    return [each for each in captured.found["operations"] if each["name"].startswith(start)]


def task_of(captured, start):
    (operation,) = named(captured, start)
    return load_task(captured.project.folder / operation["task"])


def test_operations_are_ranked_by_cpu_time_with_their_forms(captured):
    found = captured.found
    assert (found["device"], found["launch_bound"]) == (None, None)
    shares = [each["share"] for each in found["operations"]]
    assert shares == sorted(shares, reverse=True)
    assert sum(shares) == pytest.approx(1)
    (gain,) = named(captured, "Gain")  # two instances, which differ only in what `forward` doesn't read
    assert (gain["calls"], gain["launches"]) == (8, 24)
    assert {tuple(form["tensors"][0]["shape"]): form["calls"] for form in gain["forms"]} == {
        (2, 5, 32): 6,
        (2, 7, 32): 2,
    }
    (chain,) = named(captured, "add sigmoid mul sum at program.py:14")
    assert chain["forms"][0]["tensors"][0] == {"shape": [6, 7], "strides": [1, 6], "dtype": "float32"}
    assert {each["kind"] for each in named(captured, "cos,")} == {"backward"}
    assert not named(captured, "randn")


def test_the_program_computes_what_it_would_unwatched(captured, monkeypatch, tmp_path):
    (script := tmp_path / "program.py").write_text(PROGRAM.replace('"cuda"', '"cpu"'))
    monkeypatch.syspath_prepend(captured.project.folder)
    monkeypatch.setattr(sys, "argv", ["program.py", str(tmp_path / "alone.pt")])
    runpy.run_path(str(script))
    torch.testing.assert_close(torch.load(captured.project.folder / "watched.pt"), torch.load(tmp_path / "alone.pt"))


def test_the_judge_can_use_every_task(captured):
    tasks = [load_task(folder) for folder in captured.folder.iterdir()]
    assert len(tasks) == sum(each["reason"] is None for each in captured.found["operations"]) >= 10
    for task in tasks:
        assert sum(workload.weight for workload in task.workloads) == pytest.approx(1, abs=0.01)
        for size in [Sampler(task, task.region(), INTERPRETER, seed=0).small()[0], task.workloads[0].size]:
            Cases(task, CPU, max_bytes=0).get(Recipe(size), seed=0)


def test_seeds_go_by_behaviour(captured):
    norms = {each["matches"]: load_task(captured.project.folder / each["task"]) for each in named(captured, "Norm")}
    assert {match: len(task.seeds) for match, task in norms.items()} == {"rms_norm": 2, None: 0}
    assert {(each.size.dims["M"], each.size.scalars["eps"]) for each in norms["rms_norm"].workloads} == {
        (10, 1e-5),
        (14, 1e-5),
    }
    assert all(tensor.finite for tensor in load_task(captured.folder / "attention").tensors.values())
    attention = {each["matches"]: each["reason"] for each in named(captured, "scaled_dot")}
    assert attention == {"attention": None, None: "unlike the bundled attention, it has another scale"}


def test_a_module_is_the_reference_by_name(captured):
    task = task_of(captured, "Block")
    source = task.reference.file.read_text()
    assert "from layers import Block" in source
    assert "self.up" not in source
    reference = resolve(task.reference)
    block, x = sys.modules["layers"].Block(), torch.randn(3, 32)
    assert torch.equal(reference(x, block.up.weight, block.up.bias), block(x))


def test_only_a_module_that_works_by_rows_gets_any_leading_dims(captured):
    assert task_of(captured, "Block").tensors["x"].leading
    cumulative = task_of(captured, "Cumulative")
    assert [str(dim) for dim in cumulative.dims.values()] == ["2", "from 5 to 7", "32"]
    ids = task_of(captured, "Embedding").tensors["input"]
    assert (ids.min.text, ids.max.text) == ("2", "9")


def test_a_chain_gets_a_reference_from_its_trace(captured):
    task = task_of(captured, "add sigmoid")
    x, bias = draw(runtime_domain(task), task.workloads[0].size.values, CPU, None)
    gate, up = (x + bias).chunk(2, 0)
    assert x.stride() == (1, 6)
    torch.testing.assert_close(resolve(task.reference)(x, bias), (gate.sigmoid() * up, up.sum(-1)))
    task = task_of(captured, "exp mul softmax")
    assert {task.specs(each.size)["x0"].strides for each in task.workloads} == {(1, 2, 8), (1, 2, 12)}


def test_sizes_in_a_trace_are_never_shrunk(captured):
    task = task_of(captured, "cosh amax")
    assert Sampler(task, task.region(), INTERPRETER, seed=0).small()[0].dims == {"D0": 512, "D1": 4096}


def test_what_can_have_no_task_is_named(captured):
    reasons = {name: named(captured, name)[0]["reason"] for name in ("Dropout", "Remembering", "BatchNorm1d")}
    changes = "it changes its inputs or its state"
    assert reasons == {"Dropout": "it draws random numbers", "Remembering": changes, "BatchNorm1d": changes}
    (note,) = captured.found["notes"]
    assert note.startswith("Unguarded is in a script that has no")
    assert named(captured, "erf")


def test_no_file_is_overwritten(captured):
    def contents():
        return {path: path.read_bytes() for path in captured.folder.rglob("*") if path.is_file()}

    before = contents()
    done = captured.project.run("capture", "--", sys.executable, "-c", "open('ran', 'w')")
    assert (done.returncode, "captured already exists" in done.stderr) == (2, True)
    assert contents() == before
    assert not (captured.project.folder / "ran").exists()


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["python", "model.py"], "after `--`"),
        (["--", "no-such-program"], "no-such-program can't be run"),
        (["--", sys.executable, "-c", "raise SystemExit('no weights')"], "status 1. Its output:\nno weights"),
        (["--", sys.executable, "-c", "pass"], "ran no PyTorch operation"),
        (["--top", "-1", "--", sys.executable], "--top takes"),
        (["--out", "task.yaml/inside", "--", sys.executable], "can't be written"),
    ],
)
def test_mistakes_are_named(project, words, cause):
    done = project.run("capture", *words, environ=ENVIRON)
    assert (done.returncode, cause in done.stderr, "Traceback" in done.stderr) == (2, True, False), done.stderr
    assert not (project.folder / "captured").exists()


def test_a_command_is_a_list():
    with pytest.raises(autoforge.UsageError, match="list of words"):
        autoforge.capture("python model.py")


def use(name, rows=4, kind="op", **figures):
    subject = Subject(kind, name, name, ("x",), "def reference(x):\n    return -x\n")
    return Use(subject, (TensorSpec.contiguous([rows], "float32"),), calls=1, **figures)


@pytest.mark.parametrize(("host_us", "verdict"), [(200, "try a CUDA graph"), (30, "is not bound by launches")])
def test_with_a_gpu_only_its_time_counts(capsys, host_us, verdict):
    uses = [use("small", us=25, host_us=host_us, gpu="G"), use("large", us=75, host_us=5, gpu="G")]
    uses += [use("on_cpu", us=1000), use("randn", kind="setup", us=9, gpu="G")]
    found = summarize(rank([Findings(uses, [])]), {})
    rows = [(each.name, each.max_speedup, each.launch_bound) for each in found.operations]
    assert rows == [("large", 4, False), ("small", pytest.approx(4 / 3), True)]
    assert (found.us, found.setup_us) == (100, 9)
    print_capture(found)
    assert verdict in capsys.readouterr().out


def test_workloads_are_weighted_by_use_across_processes(tmp_path):
    found = [Findings([use("neg", 8, us=10), use("neg", 16, us=20)], []), Findings([use("neg", 8, us=50)], [])]
    found.append(Findings([use("other", us=20)], []))
    task = load_task(draft_of(rank(found).operations[0], "neg", "python").write(tmp_path)[0])
    assert [(each.size.dims, each.weight) for each in task.workloads] == [({"D0": 8}, 0.75), ({"D0": 16}, 0.25)]
    assert task.share == 0.8


def test_forms_that_no_formula_covers_are_left_out():
    subject = Subject("op", "neg", "neg", ("x",))
    uses = [Use(subject, (TensorSpec((4, 4), strides, "float32"),)) for strides in [(8, 1), (1, 4)]]
    domain = domain_of(subject, uses)
    assert (domain.inputs["x"]["strides"], len(domain.sizes)) == ([8, 1], 1)
