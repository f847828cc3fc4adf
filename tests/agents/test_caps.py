import itertools
import threading

import pytest

import autoforge
from autoforge.agents.backends.base import Backend
from autoforge.journal import Usage
from tests.agents.stand_ins import answer, propose, source


class Spendthrift(Backend):
    """Every call uses all that it may, and none ends before the run has had time to place others."""

    name = "scripted/dear"

    def __init__(self, reports):
        self.usages, self._reports, self._numbers = [], reports, itertools.count(1)

    def complete(self, request, max_tokens, transcript):
        self.usages.append(usage := Usage(len(request.text.encode()), max_tokens))
        threading.Event().wait(0.05)
        transcript.text, transcript.billable = answer(source(next(self._numbers))), True
        if self._reports:
            transcript.usage = usage
            transcript.end("complete")


@pytest.fixture
def spend(machine, monkeypatch):
    monkeypatch.setattr("autoforge.agents.model.DOWN_AFTER", 99)  # so that only a cap ends the run

    def spend(reports=True, **caps):
        monkeypatch.setattr("autoforge.agents.team.open_backend", lambda _: model)
        model = Spendthrift(reports)
        (use,) = propose(model.name, count=50, prices={model.name: (3, 15)}, **caps).models
        return use, model.usages

    return spend


@pytest.mark.parametrize("reports", [True, False], ids=["counted", "broken off"])
@pytest.mark.parametrize("cap", [0.2, 1.3])
def test_the_cap_on_cost_counts_calls_in_flight(spend, cap, reports):
    use, usages = spend(reports, max_cost=cap)
    assert cap / 2 < sum(3 * each.input + 15 * each.output for each in usages) / 1e6 <= cap
    assert "--max-cost leaves no room" in use.note


def test_the_cap_on_tokens_holds(spend):
    use, usages = spend(max_tokens=120_000)
    assert 90_000 < use.input_tokens + use.output_tokens == sum(each.input + each.output for each in usages) <= 120_000


def test_a_cap_of_nothing_sends_nothing(spend):
    assert spend(max_cost=0)[1] == []


@pytest.mark.parametrize("cap", [-1, float("nan"), float("inf")])
def test_a_cap_must_be_a_number(spend, cap):
    with pytest.raises(autoforge.UsageError, match="--max-cost must be"):
        spend(max_cost=cap)
