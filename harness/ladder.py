"""A kernel's climb: static, compile, then the stages that run it, stopping at the first failure."""

import logging
from collections.abc import Iterator, Sequence
from typing import Any

from autoforge.errors import UsageError, suggest
from autoforge.harness import nvidia_tools
from autoforge.harness.examination import Examination
from autoforge.harness.judge import Judge
from autoforge.harness.lifting import lifted
from autoforge.harness.mismatch import UNWRITTEN_HINT
from autoforge.harness.plan import Plan, make_plan
from autoforge.harness.protocol import Build, Fault, Mismatch
from autoforge.harness.sizes import tiles_among
from autoforge.harness.stages import RUNNING_STAGES
from autoforge.harness.static import check_text, constants_of
from autoforge.harness.workers import Lost
from autoforge.jobs import ClimbJob
from autoforge.records import Climb, Interface, Variant, Verdict
from autoforge.task.model import Size

_LOG = logging.getLogger(__name__)
_TF32_HINT = "Its tl.dot uses TF32: pass input_precision='ieee', or put `allow: [tf32]` in the task"
MAX_TILES = 10
LEFT_FOR_GPU = ("full sizes", "races between warps", "graph capture", "timing")


def climb(judge: Judge, job: ClimbJob) -> Iterator[Interface | Climb]:
    ladder = _Ladder(judge, job)
    try:
        interface = ladder.static()
        if job.announces:
            yield interface
        ladder.run(plan := ladder.compile())
        if job.sanitize:
            ladder.sanitize(plan)
        verdict = Verdict()
    except Fault as fault:
        verdict = fault.verdict(ladder.stage)
        if verdict.status == "skipped":
            verdict = Verdict("unchecked", verdict.stage, verdict.reason)
    not_reached = [stage.__name__ for stage in RUNNING_STAGES if stage.__name__ not in ladder.passed]
    yield Climb(
        variant=Variant(job.kernel.id, ladder.config),
        verdict=verdict,
        region=job.region,
        trusted=job.kernel.trusted,
        interface=ladder.interface,
        stages=tuple(ladder.passed),
        left_for_gpu=() if judge.on_gpu or verdict.status == "rejected" else (*not_reached, *LEFT_FOR_GPU),
        notes=tuple(ladder.notes)[:8],
        seed=ladder.seed,
        tolerance_used=round(ladder.tolerance_used, 3),
    )


class _Ladder:
    def __init__(self, judge: Judge, job: ClimbJob) -> None:
        self._judge, self._kernel, self._region = judge, job.kernel, job.region
        self.config, self.seed = job.config, judge.seed if job.seed is None else job.seed
        self.interface: Interface | None = None
        self.stage, self.passed = "static", list[str]()
        self.notes: dict[str, None] = {}
        self.tolerance_used, self._has_stray_tf32 = 0.0, False
        self._not_compiled: set[str] = set()
        self._sampler = judge.sampler(job.region, self.seed)

    def static(self) -> Interface:
        check_text(self._kernel)
        self.interface = lifted(self._judge, self._kernel, self._judge.compiler.interface(self._kernel))
        for name in self.config.keys() - self.interface.default.keys():
            raise UsageError(f"{self._kernel.name} has no parameter '{name}'. {suggest(name, self.interface.default)}")
        self.config = self.interface.default | self.config
        self.passed.append("static")
        return self.interface

    def compile(self) -> Plan:
        """The true workloads, and on a GPU every case too, so that the card never waits for the compiler."""
        judge, task = self._judge, self._judge.task
        self.stage = "compile"
        judge.crew.warm_runner(self._kernel)
        plan = make_plan(task, self._region, self._parameters(), self._sampler, judge.environment, self._offered)
        sizes = [w.size for w in task.workloads if w.size.within(self._region) and w.key not in judge.too_large]
        sizes += plan.sizes if plan and judge.on_gpu else []
        sizes += [self._sampler.smallest_inside()] * bool(sizes)  # where an argument of 1 turns into a constant
        builds = judge.compiler.build(self._kernel, self.config, sizes, urgent=True)
        self._refuse_failures(sizes, builds)
        self._has_stray_tf32 = "tf32" not in task.allow and any(each.tf32 for b in builds for each in b.launches)
        self._not_compiled = {size.key for size, b in zip(sizes, builds, strict=True) if b.verdict.status != "passed"}
        if sizes and all(build.verdict.status == "skipped" for build in builds) and plan is None:
            raise Fault(f"it serves none of the task's sizes: {builds[0].verdict.reason}", status="unchecked")
        self.passed.append("compile")
        _LOG.info("compiled %d sizes", len(sizes))
        self.stage = "smoke"
        if plan is None:
            raise Fault("it serves no size that is small enough for the interpreter", status="unchecked")
        if not judge.on_gpu and any(launch.gluon for build in builds for launch in build.launches):
            raise Fault("it compiles, and the interpreter can't run Gluon", status="unchecked")
        if plan.declined:
            self.notes[f"{self._kernel.name} is not judged at sizes that its `valid` or `serves` declines."] = None
        return plan

    def run(self, plan: Plan) -> None:
        judge = self._judge
        with judge.crew.runner(self._kernel, urgent=True) as worker:
            worker.started()
            with judge.bench(urgent=True) as bench:
                exam = Examination(
                    judge, self._kernel, self.config, self.seed, bench, worker, self._not_compiled, self.notes
                )
                try:
                    for stage in RUNNING_STAGES:
                        self.stage = stage.__name__
                        stage(exam, plan)
                        self.passed.append(self.stage)
                        self.tolerance_used = exam.tolerance_used
                        _LOG.info("passed %s", self.stage)
                except Fault as fault:
                    if fault.status == "rejected" and exam.failed_at and judge.task.outside(exam.failed_at.size):
                        self._doubt_outside_domain(exam.failed_at.size, fault)
                    is_tf32 = self._has_stray_tf32 and isinstance(fault, Mismatch)
                    raise (fault.hinting(_TF32_HINT) if is_tf32 else fault) from None

    def sanitize(self, plan: Plan) -> None:
        self.stage = "sanitize"
        try:
            nvidia_tools.sanitize(self._judge, self._kernel, self.config, plan.small + plan.shapes, self.seed)
        except nvidia_tools.Unavailable as reason:
            self.notes = {f"Not sanitized: {reason}.": None} | self.notes
        else:
            self.passed.append(self.stage)

    def _doubt_outside_domain(self, failed: Size, fault: Fault) -> None:
        """At a size shrunk out of its domain, a kernel may fail because it relies on the pinned ones. That shows
        as an error, a stray access or values never written, unless one of those sizes is in its code."""
        if fault.stage == "integrity" or self.stage == "integrity" or isinstance(fault, Lost):
            return
        pinned = {n for name, n in self._sampler.smallest_inside().dims.items() if n != failed.dims[name]}
        is_plainly_wrong = isinstance(fault, Mismatch) and UNWRITTEN_HINT[:-1] not in fault.reason
        if not is_plainly_wrong or pinned & constants_of(self._kernel):
            cause = f"it fails outside its domain, at a size shrunk for the interpreter ({fault.reason})"
            raise Fault(f"{cause}. Check it on a GPU, or let `dims` allow small sizes", status="unchecked")

    def _parameters(self) -> list[Any]:
        """The values around which sizes are drawn. With the whole space's, a kernel's winners share their cases."""
        assert self.interface
        used = [*self.config.values(), *self.interface.own.values()]
        everything = [*used, *(value for values in self.interface.space.values() for value in values)]
        return everything if self._judge.on_gpu and len(tiles_among(everything)) <= MAX_TILES else used

    def _offered(self, sizes: Sequence[Size]) -> list[Size]:
        builds = self._judge.compiler.survey(self._kernel, self.config, sizes, urgent=True)
        all_failed = all(build.verdict.status == "rejected" for build in builds)
        if all_failed and builds[0].verdict.stage not in (None, "compile"):
            self._refuse_failures(sizes, builds)  # a launcher that hangs need not hang twice
        return [size for size, build in zip(sizes, builds, strict=True) if build.verdict.status != "skipped"]

    def _refuse_failures(self, sizes: Sequence[Size], builds: Sequence[Build]) -> None:
        for size, build in zip(sizes, builds, strict=True):
            if build.verdict.status == "rejected":
                raise Fault(build.verdict.reason or "", build.verdict.stage).at(self._judge.task.describe(size))
