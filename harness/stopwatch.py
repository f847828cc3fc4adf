"""Times recorded calls in turns, on inputs that the judge refills before each one, and checks what it timed."""

import math
import random
import re
import statistics
import time
from collections.abc import Sequence
from dataclasses import dataclass, field

from autoforge.harness.bench import Bench
from autoforge.harness.cases import Case, Recipe
from autoforge.harness.judge import Judge, check_conduct
from autoforge.harness.protocol import Capture, Fault, Medium, Publish, Release, Replay, Spans, StartClock, StopClock
from autoforge.harness.turns import stop_if_cancelled
from autoforge.harness.workers import Worker
from autoforge.kernel import Kernel
from autoforge.records import Config, Timing
from autoforge.task.model import Rival, Size

RIVAL_TIMEOUT = 180.0  # a rival may compile on its first call
NOISE_FLOOR, TICK_US = 0.005, 0.032  # the same code differs this much between processes, and by one tick
_PLUMBING = re.compile(r"Memset|Memcpy|FillFunctor|copy_kernel|direct_copy|arange|elementwise_kernel_with_index|^mem")


@dataclass
class Runner:
    """One side of a measurement: a kernel at a config, or a rival."""

    worker: Worker
    subject: Config | Rival
    kernel: Kernel | None
    medium: Medium
    timeout: float
    timing: Timing | None = None
    host_us: float | None = None
    launches: Sequence[str] = ()
    spans: list[float] = field(default_factory=list)
    walls: list[float] = field(default_factory=list)

    @property
    def name(self) -> str:
        return str(id(self))


class Stumble(Exception):
    """A runner's fault, which spoils the measurement for all who shared it."""

    def __init__(self, runner: Runner, fault: Fault) -> None:
        self.runner, self.fault = runner, fault


class Stopwatch:
    """Kernels are recorded on one set of inputs and checked on another. Between checks they get values that
    they have never seen, so that there is nothing to remember, and no telling when the next check comes."""

    def __init__(self, judge: Judge, bench: Bench, size: Size) -> None:
        self._judge, self._bench, self._size = judge, bench, size
        self._checked = judge.cases.get(Recipe(size), judge.seed)

    def measure(self, runners: Sequence[Runner], rounds: int, surprise: bool = False) -> None:
        """Give each runner its timing. With `surprise`, a late round is checked on inputs that are new to all."""
        other = self._judge.cases.get(Recipe(self._size, draw=1), self._judge.seed, judged=surprise)
        checks = {random.randrange(rounds): self._checked}
        if surprise:
            checks[random.choice([n for n in range(rounds // 2, rounds) if n not in checks])] = other
        workers = {runner.worker: runner for runner in runners}
        current, order = runners[0], list[Runner]()
        try:
            for current in runners:
                self._record(current, other)
            for worker, current in workers.items():
                worker.ask(StartClock(), current.timeout, "being timed")
            for number in range(rounds):
                for current in random.sample(list(runners), len(runners)):
                    self._step(current, checks.get(number), random.choice([self._checked, other]))
                    order.append(current)
            for worker, current in workers.items():
                spans = worker.ask(StopClock(), current.timeout, "being timed").spans
                for current in (runner for runner in runners if runner.worker is worker):
                    self._conclude(current, spans, [runner for runner in order if runner.worker is worker], runners)
        except Fault as fault:
            if fault.stage in ("edges", "integrity"):
                current.worker.end()
            raise Stumble(current, fault) from None
        finally:
            for worker, runner in workers.items():
                _release(worker, runner.timeout)

    def _record(self, runner: Runner, other: Case) -> None:
        bench, signature = self._bench, self._checked.signature
        bench.load(self._checked)
        if runner.kernel:
            bench.refill(other, _fresh_scale())
        request = Capture(runner.name, bench.arena.handle, signature, runner.subject, runner.medium)
        reply = runner.worker.ask(request, runner.timeout, "running", bench.arena.descriptors)
        runner.host_us, runner.spans, runner.walls = reply.host_us, [], []
        if runner.kernel and reply.conduct:
            if reply.conduct.trespass:
                raise Fault(reply.conduct.trespass, "edges")
            runner.launches = reply.conduct.launches
        if runner.kernel:
            check_conduct(runner.kernel, reply.conduct, self._checked)

    def _step(self, runner: Runner, checked: Case | None, unchecked: Case) -> None:
        stop_if_cancelled()
        if isinstance(runner.subject, Rival):  # it keeps the inputs that its `prepare` saw
            checked = checked if checked is self._checked and runner.subject.role == "baseline" else None
            self._bench.refill(self._checked, None if checked else _fresh_scale())
        else:
            self._bench.refill(checked or unchecked, None if checked else _fresh_scale())
        began = time.perf_counter()
        runner.worker.ask(Replay(runner.name), runner.timeout, "being timed")
        runner.walls.append((time.perf_counter() - began) * 1e6)
        if checked:
            self._bench.inspect(checked, runner.worker.ask(Publish(runner.name), runner.timeout, "running").outputs)

    def _conclude(self, runner: Runner, spans: Spans | None, order: list[Runner], runners: Sequence[Runner]) -> None:
        if spans is None or len(spans.us) != len(order) or not all(0 <= us < math.inf for us in spans.us):
            raise Fault("its worker's times don't match the calls that were made", "integrity")
        runner.spans = [us for us, who in zip(spans.us, order, strict=True) if who is runner]
        low, median, high = interval(runner.spans)
        runner.timing = Timing(
            median, low, high, len(runner.spans), spans.timer, runner.medium == "graph", runner.host_us
        )
        if runner.kernel and not runner.kernel.trusted:
            self._cross_check(runner, spans, {name for each in runners for name in each.launches})

    def _cross_check(self, runner: Runner, spans: Spans, launches: set[str]) -> None:
        foreign = [name for name in spans.device_work if name not in launches and not _PLUMBING.search(name)]
        if foreign and not self._judge.task.allow - {"tf32"}:
            raise Fault(f"its graph runs {foreign[0][:120]}, which is none of its Triton launches", "integrity")
        result_bytes = self._checked.end - len(self._checked.image)
        around = 1500 + result_bytes / 2e5  # microseconds to ask, poison the results and clear L2, generously
        claimed, seen = statistics.median(runner.spans), min(runner.walls)
        if self._size.phase == "forward" and seen > 2 * claimed + around and runner.medium == "graph":
            words = f"its worker reports {claimed:.1f} us, and by the judge's clock no replay took under {seen:.0f} us"
            raise Fault(words, "timing")


def interval(samples: Sequence[float]) -> tuple[float, float, float]:
    """The median, between order statistics that hold it 95% of the time and never closer than the noise floor."""
    ordered, count = sorted(samples), len(samples)
    outside, chance = 0, 1 / 2**count
    while (chance := chance + math.comb(count, outside + 1) / 2**count) <= 0.025:
        outside += 1
    median = statistics.median(ordered)
    margin = max(median * NOISE_FLOOR, TICK_US)
    low, high = min(ordered[outside], median - margin), max(ordered[-1 - outside], median + margin)
    return round(low, 3), round(median, 3), round(high, 3)


def _fresh_scale() -> float:
    return random.choice([random.uniform(0.7, 0.97), random.uniform(1.03, 1.3)])


def _release(worker: Worker, timeout: float) -> None:
    try:
        if worker.alive:
            worker.ask(Release(), timeout, "being released")
    except Fault:
        worker.end()
