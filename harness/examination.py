"""One kernel at one config, under examination: the calls that the ladder's stages and a trial are made of."""

import contextlib
import logging
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import torch

from autoforge.harness import memory
from autoforge.harness.bench import Bench
from autoforge.harness.cases import Case, Recipe, Unusable
from autoforge.harness.judge import Judge, check_conduct
from autoforge.harness.protocol import CAPTURE, SLOW, Fault
from autoforge.harness.workers import Lost, Worker
from autoforge.kernel import Kernel
from autoforge.records import Config
from autoforge.task.model import Size

SLOW_SECONDS = 0.25  # worth a line in the log
_LOG = logging.getLogger(__name__)


@dataclass
class Examination:
    judge: Judge
    kernel: Kernel
    config: Config
    seed: int
    bench: Bench
    worker: Worker
    not_compiled: set[str] = field(default_factory=set)  # sizes whose launches must compile in the worker
    notes: dict[str, None] = field(default_factory=dict)
    failed_at: Recipe | None = None
    tolerance_used: float = 0.0
    _too_slow: dict[str, str] = field(default_factory=dict)  # the reason, by size

    def case(self, recipe: Recipe) -> Case:
        """A size that outlasted the interpreter is not tried again: a recording has no way to give up."""
        if reason := self._too_slow.get(recipe.size.key):
            raise Unusable(reason)
        return self.judge.cases.get(recipe, self.seed)

    def run(self, recipe: Recipe, *, watched: bool = True, second_look: bool = False) -> list[torch.Tensor]:
        """One call, checked in every way that one call can be. Gives its results' bits if the task cares for them."""
        with self.at(recipe):
            began = time.monotonic()
            case, compiled = self.case(recipe), recipe.size.key not in self.not_compiled
            built = time.monotonic()
            reply = self.judge.call(
                self.bench, self.worker, case, self.config, compiled=compiled, watched=watched, second_look=second_look
            )
            if (now := time.monotonic()) - began > SLOW_SECONDS:
                _LOG.info(
                    "oracle %.2f s, call %.2f s: %s", built - began, now - built, recipe.describe(self.judge.task)
                )
            kept = self.bench.results(case) if self.judge.task.deterministic else []
            bits = [memory.bits(tensor).clone() for tensor in kept if tensor is not None]
            try:
                self.tolerance_used = max(self.tolerance_used, self.bench.inspect(case, reply.outputs, reply.conduct))
            except Fault as fault:
                is_idle = reply.conduct and not reply.conduct.launches and not reply.conduct.torch_ops
                raise (fault.hinting("It launched nothing in this call: is it cached?") if is_idle else fault) from None
            if watched and (words := check_conduct(self.kernel, reply.conduct)):
                self.notes[f"{self.kernel.name} is trusted, and {words}."] = None
            return bits

    def run_each(self, recipes: Sequence[Recipe]) -> None:
        for recipe in recipes:
            try:
                self.run(recipe)
            except Fault as fault:
                if fault.status != "skipped":
                    raise
                if fault.stage == SLOW or not self.judge.cases.is_our_idea(recipe):
                    self.notes[f"Not checked {fault.reason}."] = None

    @contextlib.contextmanager
    def at(self, recipe: Recipe) -> Iterator[None]:
        """Faults name their case, and end a worker that they may have damaged."""
        try:
            yield
        except Unusable as fault:
            raise fault.at(recipe.describe(self.judge.task)) from None
        except Fault as fault:
            if fault.stage in ("integrity", CAPTURE) or (fault.stage == "edges" and self.judge.on_gpu):
                self.worker.end()
            if (fault.stage, fault.status) == (SLOW, "skipped"):
                self._too_slow[recipe.size.key] = fault.reason
            if fault.status == "unchecked" and not isinstance(fault, Lost):
                fault = self._compilers_word(recipe.size) or fault
            self.failed_at = recipe
            raise fault.at(recipe.describe(self.judge.task)) from None

    def _compilers_word(self, size: Size) -> Fault | None:
        """The interpreter also fails on what the compiler would refuse, and that is the kernel's fault."""
        (build,) = self.judge.compiler.build(self.kernel, self.config, [size], urgent=True)
        return Fault(build.verdict.reason or "", "compile") if build.verdict.status == "rejected" else None
