"""The comparison's bookkeeping, with scripted replies and made-up times."""

import itertools
from pathlib import Path

from benchmarks.evolution import GENERATION, STARTS, Experiment, main
from tests.agents.stand_ins import answer, improver, source

OPTIONS = ["home", "rms_norm", "--calls", "10"]


def notebooks():
    return [Experiment(Path("home"), arm, "rms_norm").notebook() for arm in ("loop", "samples")]


def rows(capsys):
    capsys.readouterr()
    main(["compare", *OPTIONS])
    return [[cell.strip() for cell in line.split("|")[1:-1]] for line in capsys.readouterr().out.splitlines()[2:4]]


def test_both_arms_get_equal_calls_through_a_mailbox(machine, capsys):
    times = itertools.count(90, -2)
    for _ in range(4):
        machine.has_gpu = False
        for _ in range(4):
            main(["ask", *OPTIONS])
            for prompt in Path("home").glob("*/rms_norm/*.prompt.md"):
                if not (reply := Path(str(prompt).replace(".prompt.", ".reply."))).exists():
                    reply.write_text('{"ideas": []}' if "-plan-" in prompt.name else answer(source(next(times))))
        machine.has_gpu = True
        main(["judge", *OPTIONS])
    loop, samples = notebooks()
    assert len(loop.asked("draft")) == GENERATION  # however often it was asked before the GPU had judged them
    assert len({each.request.text for each in samples.asked("draft")}) == 1
    loop, samples = rows(capsys)
    assert (loop[3], samples[3:6], int(loop[5]) > 1) == ("10", ["10", "10 of 10", "1"], True)


def test_samples_of_a_given_kernel_wait_for_its_profile(machine, monkeypatch):
    (start := Path("naive.py")).write_text(source(70))
    monkeypatch.setitem(STARTS, "rms_norm", start)
    for step in ("ask", "judge", "ask"):
        assert not notebooks()[1].exchanges
        machine.has_gpu = step == "judge"
        main([step, *OPTIONS])
    assert ["{'A': 4}: 70.0 us" in each.request.prompt for each in notebooks()[1].exchanges.values()] == [True] * 10


def test_samples_stay_independent_in_a_live_run(machine, hire, capsys):
    main(["live", *OPTIONS, "--llm", hire(improver()).name])
    samples = notebooks()[1]
    assert (len(samples.asked("draft")), len({each.request.text for each in samples.exchanges.values()})) == (10, 1)
    assert [row[3] for row in rows(capsys)] == ["10", "10"]


def test_the_published_run_replays_whole(machine, capsys):
    main(["replay", "home", "splade_head", "dora_compose"])
    assert "dora_compose, samples: was not recorded" in capsys.readouterr().out
    loop, samples = (Experiment(Path("home"), arm, "splade_head") for arm in ("loop", "samples"))
    assert [(each.calls(), len(each.notebook().authors)) for each in (loop, samples)] == [(8, 7), (8, 8)]
