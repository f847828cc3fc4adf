"""A harness that reads made-up times from a kernel's text, and a model that follows a script. The rest is real."""

import itertools
import json
import re
import time
from dataclasses import replace

import autoforge
from autoforge.agents.backends.base import Backend
from autoforge.agents.notebook import Notebook
from autoforge.harness.targets import target_named
from autoforge.jobs import ClimbJob, RaceJob, Ready
from autoforge.journal import Usage
from autoforge.kernel import Kernel
from autoforge.records import Environment, Interface, Roofline, Trial, Variant, Verdict
from autoforge.sources import digest
from autoforge.store.reader import locate, read_history, read_journal
from tests.search.world import TASK, World, climb, race, trial

INTERFACE = Interface({"A": [1, 2, 4]}, {"A": 1})
OFF = "8 values are off in the tail"


def source(us, **facts):
    """`us` is its time at A=4. Other facts are `wrong`, which is "anywhere" or "gpu", its `reason`, and `loads`."""
    lines = "".join(f"{name} = {value!r}\n" for name, value in {"us": us, **facts}.items())
    return f"import triton\n\n{lines}\n\ndef run(x, weight, eps, *, A=1): ...\n"


def key(text):
    return Kernel(text).id


def answer(text, change="something"):
    return f"Change: {change}\n\n```python\n{text}```\n"


def fact(kernel, name, otherwise=None):
    found = re.search(rf"^{name} = '?([\w. ]+)", kernel.source, re.MULTILINE)
    return found[1] if found else otherwise


class Machine(World):
    """It stands in for a harness, for a roster with one card, and for the functions that open those."""

    width, is_starting, groups = 6, False, ()

    def __init__(self):
        super().__init__(0)
        self.has_gpu, self.starts, self.notes = True, 0, {}

    def __call__(self, task, options):
        self.starts += 1
        return self

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._queue.clear()
        self._answers.clear()

    def first_group(self, timeout):
        return self

    def ready(self, timeout):
        return Ready(Environment(target_named("sm90"), self.has_gpu, "2.11.0", "3.6.0"), cores=2)

    def receive(self, timeout):
        if timeout and not (self._queue or self._answers):
            time.sleep(0.002)  # so that the models' threads get to run
        return super().receive(timeout)

    def kernels_run(self):
        return {job.kernel.id for job in self.jobs if not isinstance(job, RaceJob)}

    def records(self, job):
        if isinstance(job, RaceJob):
            entries = [(Variant(kernel.id, config), self._us(kernel, config)) for kernel, config in job.entrants]
            return [replace(race(*entries, workload=job.workload), roofline=Roofline(1e7, None, 3000, 700))]
        kernel, subject = job.kernel, Variant(job.kernel.id, INTERFACE.default | job.config)
        if isinstance(job, ClimbJob):
            is_wrong = fact(kernel, "wrong") in ("anywhere", "gpu" if self.has_gpu else "")
            verdict = Verdict("rejected", "shapes", fact(kernel, "reason", OFF)) if is_wrong else Verdict()
            return [replace(climb(subject, verdict, job.region), interface=INTERFACE)]
        us, loads = self._us(kernel, subject.config), fact(kernel, "loads", "plain")
        trials = [replace(trial(subject, us, each, loads=loads), code=digest([us, loads])) for each in job.workloads]
        return trials if self.has_gpu else [replace(each, timing=None) for each in trials]

    def _us(self, kernel, config):
        return float(fact(kernel, "us", 100)) + 4 - config["A"]


class Scripted(Backend):
    """`script` gets each request, and gives the reply's text, or ends the transcript itself and gives None."""

    def __init__(self, script, name="scripted/one"):
        self.name, self.requests, self._script = name, [], script

    def complete(self, request, max_tokens, transcript):
        self.requests.append(request)
        if (text := self._script(request, transcript)) is not None:
            transcript.text, transcript.usage = text, Usage(1000, 100)
            transcript.end("complete")

    def asked(self, role):
        return [request for request in self.requests if request.brief.role == role]


def by_role(**replies):
    """Each role gets its replies in order, and then words that hold nothing."""
    waiting = {role: iter(texts) for role, texts in replies.items()}
    return lambda request, _: next(waiting.get(request.brief.role, iter([])), "I have no more.")


def plan(*changes):
    ideas = [{"bottleneck": "too few programs", "change": each, "expected_speedup": 2} for each in changes]
    return f"```json\n{json.dumps({'ideas': ideas})}\n```"


def improver():
    """Each kernel that it writes is a tenth faster than the last."""
    numbers = itertools.count()

    def script(request, _):
        number = next(numbers)
        if request.brief.role == "plan":
            return plan(f"split the rows, take {number}")
        if request.brief.role == "reflect":
            return "<guidance>Always split the rows.</guidance>"
        return answer(source(round(900 * 0.9**number), loads=["plain", "tma"][number % 2]), f"split rows {number}")

    return script


def optimize(llm=(), task=TASK.name, seeds=False, **settings):
    return autoforge.optimize(task, llm=llm, seeds=seeds, budget=60, model_options=autoforge.ModelOptions(**settings))


def propose(llm, count=1, task=TASK.name, budget=60, **settings):
    settings = autoforge.ModelOptions(**settings)
    return autoforge.propose(task, llm=llm, count=count, seeds=False, budget=budget, model_options=settings)


def notebook(task=TASK.name):
    return Notebook(read_journal(locate(None), task))


def configs_tried(kernel):
    records = (stored.record for stored in read_history(locate(None), TASK.name).results)
    return [each.variant.config for each in records if isinstance(each, Trial) and each.variant.kernel == kernel]
