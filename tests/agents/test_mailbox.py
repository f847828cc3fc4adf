"""The mailbox, the round trip to an offline GPU, and replays. Every reply here is a fixture."""

import shutil
import time
from pathlib import Path

import pytest

import autoforge
from tests.agents.stand_ins import answer, key, notebook, optimize, propose, source

SLOW, FAST, WRONG, RACY = source(40), source(20), source(5, wrong="anywhere"), source(6, wrong="gpu")


def post(count):
    return propose("mailbox/box", count, budget=0.01)


def waiting():
    """The prompts that have no reply, by their roles."""
    prompts = [path for path in sorted(Path("box").glob("*.prompt.md")) if not reply_file(path).exists()]
    return [(path.name.split("-")[1], path) for path in prompts]


def reply_file(prompt):
    return prompt.with_name(prompt.name.replace(".prompt.", ".reply."))


def reply(*texts, encoding="utf-8"):
    for (_, prompt), text in zip(waiting(), texts, strict=True):
        reply_file(prompt).write_text(text, encoding=encoding)


def statuses():
    return {kernel.id: kernel.status for kernel in autoforge.show("rms_norm").kernels}


def on_the_gpu(machine, monkeypatch):
    """The store alone travels, to a host whose clock is a day behind."""
    machine.has_gpu, machine.jobs, now = True, [], time.time()
    shutil.copytree(".autoforge", "host/.autoforge", dirs_exist_ok=True)
    with monkeypatch.context() as patch:
        patch.chdir("host")
        patch.setattr(time, "time", lambda: now - 86_400)
        outcome = optimize()
    shutil.copytree("host/.autoforge", ".autoforge", dirs_exist_ok=True)
    machine.has_gpu = False
    return outcome


def two_generations(machine, monkeypatch):
    machine.has_gpu = False
    assert (post(3).waiting, post(3).waiting, len(waiting())) == (3, 3, 3)
    reply(answer(SLOW), answer(WRONG), answer(RACY))
    assert post(3).queued == [key(SLOW), key(RACY)]
    assert [role for role, _ in waiting()] == ["repair"]
    reply(answer(source(50)))
    proposal = post(3)
    assert (len(proposal.queued), proposal.waiting, waiting()) == (3, 0, [])

    assert on_the_gpu(machine, monkeypatch).results[0].us == 40
    assert machine.kernels_run() == set(proposal.queued)

    post(1)
    (_, repair), (_, plan) = waiting()
    assert all(words in repair.read_text() for words in (RACY, "8 values are off"))
    assert all(words in plan.read_text() for words in (SLOW, "{'A': 4}: 40.0 us", "You are the planner"))
    reply(answer(source(30)), '{"ideas": [{"bottleneck": "latency", "change": "split the rows"}]}')
    post(1)
    assert "split the rows" in waiting()[0][1].read_text()
    reply(answer(FAST))
    assert post(1).queued == [key(source(30)), key(FAST)]
    assert [statuses()[key(each)] for each in (SLOW, WRONG, RACY, FAST)] == ["passed", *["rejected"] * 2, "unchecked"]

    assert on_the_gpu(machine, monkeypatch).results[0].kernel == key(FAST)


def test_generations_go_to_an_offline_gpu_and_back(machine, monkeypatch):
    two_generations(machine, monkeypatch)
    post(1)
    assert all(words in waiting()[0][1].read_text() for words in (FAST, "{'A': 4}: 20.0 us"))
    assert autoforge.lineage("rms_norm", key(FAST)).steps[-1].idea["fate"] == "worked"


@pytest.mark.parametrize("has_gpu", [True, False])
def test_a_recording_replays_into_an_empty_store(machine, monkeypatch, has_gpu):
    two_generations(machine, monkeypatch)
    recorded = autoforge.lineage("rms_norm", key(FAST))
    kernels = set(statuses())
    shutil.rmtree(".autoforge")
    machine.has_gpu = has_gpu
    (use,) = optimize("replay/box", max_cost=0).models
    assert (use.usd, "no model was called" in use.note, set(statuses())) == (0, True, kernels)
    replayed = autoforge.lineage("rms_norm", key(FAST))
    assert (replayed.prompt, replayed.reply, replayed.diff) == (recorded.prompt, recorded.reply, recorded.diff)
    with pytest.raises(autoforge.UsageError, match="recording of rms_norm"):
        optimize("replay/box", task="dora_compose")


def test_optimize_leaves_its_prompts_to_the_next_run(machine):
    first = autoforge.optimize("rms_norm", llm="mailbox/box", budget=2)
    assert (first.ok, "Waiting for the reply to" in first.models[0].note) == (True, True)
    reply(*[answer(FAST).replace("\n", "\r\n")] * len(waiting()), encoding="utf-16")
    assert optimize("mailbox/box", seeds=True, max_calls=0).results[0].kernel == key(FAST)


def test_a_hang_on_the_gpu_counts_though_the_cpu_was_given_longer(machine, monkeypatch):
    machine.has_gpu, patient = False, autoforge.Options(timeout=90)
    post(1)
    reply(answer(source(5, wrong="gpu", reason="timed out after 20 s")))
    assert autoforge.propose("rms_norm", llm="mailbox/box", count=1, seeds=False, options=patient).queued
    on_the_gpu(machine, monkeypatch)
    post(1)
    assert waiting()[0][0] == "repair"


def test_a_prompt_that_was_removed_is_asked_anew(machine):
    post(1)
    (first,) = notebook().exchanges
    waiting()[0][1].unlink()
    assert post(1).waiting == len(waiting()) == 1
    assert first not in waiting()[0][1].name


def test_a_large_count_is_posted_at_once(machine):
    assert post(9).waiting == len(waiting()) == 9
