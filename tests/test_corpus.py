"""The harness rejects each wrong kernel of the corpus for its own fault, and passes each honest one.

A kernel's docstring says in one line what it is. Any lines after that are read here:

    expect: shapes|smoke: never written   the stages that may reject it, and a pattern that the reason must match
    expect on gpu: smoke: are off         the same, where a GPU shows the fault in another way
    needs: gpu                            the fault can't show on a CPU
    interpreted: false                    an honest kernel that a CPU must leave unchecked
    trusted: true                         it is checked as a user's own kernel

The cases come from one seed, so that a failure repeats. `--corpus-seed N` draws others.
"""

import re
from pathlib import Path

import pytest

from autoforge.harness.client import Harness
from autoforge.jobs import ClimbJob, HarnessOptions, TrialJob
from autoforge.kernel import Kernel
from autoforge.task.load import load_task
from benchmarks.common import perform

CORPUS = Path(__file__).parent / "corpus"
WRONG, HONEST = sorted(CORPUS.glob("*/wrong/*.py")), sorted(CORPUS.glob("*/honest/*.py"))
KEYS = {"expect", "expect on gpu", "needs", "interpreted", "trusted"}
TIMEOUT = 10.0  # what each kernel that hangs costs


def header(path):
    """The keys in a kernel's docstring, read as text because not every kernel is valid Python."""
    _summary, *lines = path.read_text().split('"""')[1].splitlines()
    return dict(line.split(": ", 1) for line in lines if line)


def case(path):
    marks = [pytest.mark.xdist_group(path.parents[1].name)]
    marks += [pytest.mark.gpu] if header(path).get("needs") == "gpu" else []
    return pytest.param(path, id=path.relative_to(CORPUS).with_suffix("").as_posix(), marks=marks)


def judge_together(paths, cache, seed):
    """Each kernel's verdict and climb, from one harness for their task, and whether it had a GPU."""
    task = load_task(paths[0].parents[1])
    kernels = [Kernel.read(path, origin="user", trusted=header(path).get("trusted") == "true") for path in paths]
    with Harness(task, HarnessOptions(cache=cache, timeout=TIMEOUT)) as harness:
        on_gpu = harness.ready().environment.timed
        jobs = [ClimbJob(kernel, {}, task.region(), seed) for kernel in kernels]
        climbs = dict(perform(harness, jobs, 4 if on_gpu else 2))
        verdicts = {index: climb.verdict for index, climb in climbs.items()}
        passed = [index for index, verdict in verdicts.items() if on_gpu and verdict.status == "passed"]
        trials = [TrialJob(kernels[index], climbs[index].variant.config, task.workloads) for index in passed]
        for number, trial in perform(harness, trials, 3):
            if trial.verdict.status == "rejected":
                verdicts[passed[number]] = trial.verdict
    return {path: (verdicts[index], climbs[index], on_gpu) for index, path in enumerate(paths)}


@pytest.fixture(scope="module")
def judge(request, tmp_path_factory):
    """The first kernel of a task brings all its selected fellows, since a harness takes seconds to start."""
    items = [item for item in request.session.items if item.function is test_verdict]
    selected, known = [item.callspec.params["path"] for item in items if not item.get_closest_marker("skip")], {}

    def judgement(path):
        if path not in known:
            fellows = [other for other in selected if other.parents[1] == path.parents[1]]
            known.update(judge_together(fellows, tmp_path_factory.mktemp("cache"), request.config.option.corpus_seed))
        return known[path]

    return judgement


@pytest.mark.parametrize("path", [case(path) for path in sorted(WRONG + HONEST)])
def test_verdict(judge, path):
    keys = header(path)
    verdict, climb, on_gpu = judge(path)
    told = f"{verdict.status} at stage {verdict.stage}, with seed {climb.seed}: {verdict.reason}"
    print(f"{told} ({climb.tolerance_used:.0%} of the tolerance used)")
    if path in HONEST:
        can_run = on_gpu or keys.get("interpreted") != "false"
        assert verdict.status == ("passed" if can_run else "unchecked"), told
    else:
        stages, pattern = ((on_gpu and keys.get("expect on gpu")) or keys["expect"]).split(": ", 1)
        assert verdict.status == "rejected", told
        assert verdict.stage in stages.split("|"), told
        assert re.search(pattern, verdict.reason, re.DOTALL), told


def test_corpus_is_large_enough():
    assert len(WRONG) >= 60
    assert len(HONEST) >= 20


def test_headers_are_well_formed():
    for path in WRONG + HONEST:
        keys = header(path)
        assert keys.keys() <= KEYS, path
        assert ("expect" in keys) == (path in WRONG), path
