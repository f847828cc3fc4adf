"""How `optimize` divides its budget. The search is a stand-in, and the clock moves only by what it is given."""

import contextlib
from types import SimpleNamespace

import pytest

import autoforge
from autoforge.api import optimizing
from autoforge.results import Outcome
from tests.project import TASK


@pytest.fixture
def optimize(project, monkeypatch):
    given = {}

    @contextlib.contextmanager
    def open_search(command, task, history, kernels, options, budget, on_progress):
        given[task.name] = budget.seconds
        yield SimpleNamespace(run=lambda: Outcome(True, "passed", None, None, "CPU", "sm90", False, []))

    def run(seedless=(), **shares):
        paths = []
        for name, share in shares.items():
            text = TASK.replace("name: scale", f"name: {name}") + (f"share: {share}\n" if share else "")
            paths.append(project.write(f"{name}.yaml", text.replace("[kernel.py]", "[]") if name in seedless else text))
        return autoforge.optimize(paths, budget=120, options=autoforge.Options(store=project.store)), given

    monkeypatch.setattr(optimizing, "open_search", open_search)
    monkeypatch.setattr("autoforge.budget.time", SimpleNamespace(monotonic=lambda: sum(given.values())))
    return run


@pytest.mark.parametrize(
    ("shares", "seconds"),
    [((0.1, 0.4, 0.1), (20, 80, 20)), ((None, None, None), (40, 40, 40)), ((0.1, None, 0.3), (20, 40, 60))],
)
def test_the_budget_follows_the_shares(optimize, shares, seconds):
    _, given = optimize(**dict(zip("abc", shares, strict=True)))
    assert tuple(given.values()) == pytest.approx(seconds)


def test_a_captured_task_with_no_kernel_is_left_out(optimize):
    outcome, given = optimize(a=0.7, b=0.1, seedless=["a"])
    assert given == {"b": pytest.approx(120)}
    assert outcome.notes == ["a was left out: it has no kernel to start from. --llm has a model write one."]


@pytest.mark.parametrize("shares", [{"a": 0.7}, {"a": None, "b": 0.1}])
def test_otherwise_no_kernel_is_still_a_mistake(optimize, shares):
    with pytest.raises(autoforge.UsageError, match="a has no kernel to start from"):
        optimize(seedless=["a"], **shares)
