"""The harness rejects each wrong kernel of the corpus for its own fault, and passes each honest one.

A kernel's docstring says in one line what it is. Any lines after that are read here:

    expect: shapes|smoke: never written   the stages that may reject it, and a pattern that the reason must match
    expect on gpu: smoke: are off         the same, where a GPU shows the fault in another way
    needs: gpu                            the fault can't show on a CPU
    interpreted: false                    an honest kernel that a CPU must leave unchecked
    trusted: true                         it is checked as a user's own kernel
"""

import contextlib
import re
from pathlib import Path

import pytest

from autoforge.harness.client import Harness
from autoforge.jobs import ClimbJob, HarnessOptions, TrialJob
from autoforge.kernel import Kernel
from autoforge.task.load import load_task

CORPUS = Path(__file__).parent / "corpus"
WRONG, HONEST = sorted(CORPUS.glob("*/wrong/*.py")), sorted(CORPUS.glob("*/honest/*.py"))
KEYS = {"expect", "expect on gpu", "needs", "interpreted", "trusted"}
TIMEOUT = 10.0  # what each kernel that hangs costs
PATIENCE = 300.0  # for any one answer of the harness


def header(path):
    """The keys in a kernel's docstring, read as text because not every kernel is valid Python."""
    _summary, *lines = path.read_text().split('"""')[1].splitlines()
    return dict(line.split(": ", 1) for line in lines if line)


def case(path):
    marks = [pytest.mark.xdist_group(path.parents[1].name)]
    marks += [pytest.mark.gpu] if header(path).get("needs") == "gpu" else []
    return pytest.param(path, id=path.relative_to(CORPUS).with_suffix("").as_posix(), marks=marks)


class Court:
    """Keeps one task's harness open at a time, since each takes seconds to start."""

    def __init__(self, cache):
        self._options = HarnessOptions(cache=cache, timeout=TIMEOUT)
        self._open = contextlib.ExitStack()
        self._folder = None

    def judge(self, path, trusted):
        """The kernel's verdict, and the seed that replays it."""
        try:
            self._turn_to(path.parents[1])
            kernel = Kernel.read(path, origin="user", trusted=trusted)
            (climb,) = self._perform(ClimbJob(kernel, {}, self._task.region()))
            is_timed = self.on_gpu and climb.verdict.status == "passed"
            trials = self._perform(TrialJob(kernel, climb.variant.config, self._task.workloads)) if is_timed else []
        except BaseException:
            self.close()  # the next kernel must not inherit a broken harness
            raise
        rejections = (trial.verdict for trial in trials if trial.verdict.status == "rejected")
        return next(rejections, climb.verdict), climb.seed

    def close(self):
        self._folder = None
        self._open.close()

    def _turn_to(self, folder):
        if folder != self._folder:
            self.close()
            self._task = load_task(folder)
            self._harness = self._open.enter_context(Harness(self._task, self._options))
            ready = self._harness.ready(PATIENCE)
            assert ready, "the harness did not start"
            self._folder, self.on_gpu = folder, ready.environment.timed

    def _perform(self, job):
        number, records = self._harness.submit(job), []
        while True:
            answer = self._harness.receive(PATIENCE)
            assert answer and answer.job == number, "the harness did not answer"
            if answer.record is None:
                return records
            records.append(answer.record)


@pytest.fixture(scope="module")
def court(tmp_path_factory):
    with contextlib.closing(Court(tmp_path_factory.mktemp("cache"))) as court:
        yield court


@pytest.mark.parametrize("path", [case(path) for path in sorted(WRONG + HONEST)])
def test_verdict(court, path):
    keys = header(path)
    verdict, seed = court.judge(path, trusted=keys.get("trusted") == "true")
    told = f"{verdict.status} at stage {verdict.stage}, with seed {seed}: {verdict.reason}"
    print(told)
    if path in HONEST:
        can_run = court.on_gpu or keys.get("interpreted") != "false"
        assert verdict.status == ("passed" if can_run else "unchecked"), told
    else:
        stages, pattern = ((court.on_gpu and keys.get("expect on gpu")) or keys["expect"]).split(": ", 1)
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
