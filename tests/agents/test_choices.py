"""The bandit, the draw of parents, and retrieval."""

import random
from collections import Counter

from autoforge.agents import retrieval, selection
from autoforge.agents.bandit import Pull, choose
from autoforge.agents.evidence import Evidence
from autoforge.agents.notebook import Notebook
from autoforge.agents.turns import CONFIGS_PER_TURN, TuningTurns
from autoforge.journal import Appraisal, Brief, Lesson, Request
from autoforge.kernel import Kernel
from autoforge.search.archive import Archive
from autoforge.task.load import load_task
from tests.search.world import TASK, climb, trial, variant

FAST, NEAR, SLOW, BEATEN = (Kernel(f"# {name}") for name in ("fast", "near", "slow", "beaten"))


def play(arms, rounds=100):
    """`arms` gives each one's reward and cost in a round."""
    pulls = []
    for number in range(rounds):
        arm = choose(list(arms), pulls)
        pulls.append(Pull(arm, *arms[arm](number)))
    return [pull.arm for pull in pulls]


def test_the_bandit_goes_by_gain_for_cost_and_keeps_exploring():
    counts = Counter(play({"dear": lambda _: (0.8, 10), "cheap": lambda _: (0.4, 1), "useless": lambda _: (0, 1)}))
    assert counts["cheap"] > 80
    assert min(counts.values()) > 1


def test_the_bandit_leaves_an_arm_that_has_dried_up():
    arms = play({"early": lambda number: (float(number < 40), 1), "steady": lambda _: (0.3, 1)})
    assert (arms[:40].count("early") > 30, arms[-30:].count("steady") > 25) == (True, True)


def test_a_pull_under_way_counts_as_a_try():
    assert choose(["a", "b"], [Pull("a", None)]) == "b"


def test_the_tuner_is_credited_only_with_its_own_gains():
    turns = TuningTurns(TASK.workloads, [trial(variant(), 100)])
    for us, is_own in [(50, False), (25, True)]:
        turns.begin()
        turns.hear([trial(variant(), us)], is_own)
        for _ in range(CONFIGS_PER_TURN):
            turns.hear([trial(variant(), 100)], is_own=True)
    assert [pull.reward for pull in turns.pulls] == [0, 1]


def evidence():
    cells = [(FAST, 10, {"occupancy": share}) for share in (0.1, 0.3, 1.0)]
    cells += [(NEAR, 10.1, {"loads": "tma"}), (SLOW, 20, {"loads": "async"}), (BEATEN, 11, {})]
    records = [climb(variant(kernel)) for kernel in (FAST, NEAR, SLOW, BEATEN)]
    records += [trial(variant(kernel, B=at), us, **behaviour) for at, (kernel, us, behaviour) in enumerate(cells)]
    return Evidence(Archive(TASK, [FAST, NEAR, SLOW, BEATEN], records), TASK.workloads)


def draws(notebook):
    known, rng = evidence(), random.Random(0)
    return Counter(selection.draw_parent(known.elites(), known, notebook, [], rng).source for _ in range(1000))


def test_parents_are_drawn_by_source_and_speed_however_many_cells_they_hold():
    counts = draws(Notebook())
    assert 400 < counts["# near"] < counts["# fast"] < 600
    assert (0 < counts["# slow"] < 30, counts["# beaten"]) == (True, 0)


def test_a_parent_with_many_children_gives_way():
    counts = draws(Notebook(Request(str(number), "m", Brief("edit", (FAST.id,))) for number in range(4)))
    assert counts["# near"] > 3 * counts["# fast"]


def test_mates_come_from_other_cells():
    assert selection.contrasting(FAST, evidence().elites(), evidence()) == [NEAR, SLOW]


def test_lessons_are_found_by_their_words_and_ranked_by_their_results():
    lessons = [Lesson("bad", "split long rows"), Lesson("new", "split rows evenly"), Lesson("good", "split by heads")]
    uses = [Appraisal(name, "passed", None, True, 1, reward, (name,)) for name, reward in {"bad": 0, "good": 1}.items()]
    notebook = Notebook([*lessons, Lesson("far", "use descriptors"), *uses])
    assert [each.id for each in retrieval.best_lessons(notebook, "split long rows", 9)] == ["good", "new", "bad"]


def test_the_nearest_seed_is_of_a_like_task_and_never_the_tasks_own():
    own = {path.read_text() for path in TASK.bundled_seeds}
    assert retrieval.nearest_seeds(load_task("add_rms_norm_quantize"), 1)[0] in own
    assert own.isdisjoint(retrieval.nearest_seeds(TASK, 9))
