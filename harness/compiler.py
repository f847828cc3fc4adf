"""Compiles on all cores, with no GPU. Sizes that need the same binaries share one compile."""

import contextvars
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

from autoforge.harness.cases import signature_of
from autoforge.harness.crew import Crew
from autoforge.harness.protocol import Build, Compile, Fault
from autoforge.harness.turns import Turns
from autoforge.kernel import Kernel
from autoforge.records import Config, Interface
from autoforge.task.model import Size, Task


class Compiler:
    def __init__(self, task: Task, crew: Crew, cores: int, timeout: float) -> None:
        self._task, self._crew, self._cores, self._timeout = task, crew, cores, timeout
        self._turns = Turns(cores)

    def interface(self, kernel: Kernel) -> Interface:
        with self._turns.take(urgent=True), self._crew.compiler(kernel) as worker:
            interface = worker.started().interface
        if interface is None:
            raise Fault("its worker did not describe it", "integrity")
        return interface

    def survey(self, kernel: Kernel, config: Config, sizes: Sequence[Size], urgent: bool = False) -> list[Build]:
        """Which sizes the kernel declines, and which binaries the others need. Nothing is compiled."""
        return self._ask(kernel, config, sizes, True, urgent)

    def build(self, kernel: Kernel, config: Config, sizes: Sequence[Size], urgent: bool = False) -> list[Build]:
        builds = self.survey(kernel, config, sizes, urgent)
        groups: dict[tuple[str, ...], list[int]] = {}
        for index, build in enumerate(builds):
            if build.missing:
                groups.setdefault(build.missing, []).append(index)

        def compile_group(indices: list[int]) -> None:
            built = self._ask(kernel, config, [sizes[index] for index in indices], False, urgent)
            for index, build in zip(indices, built, strict=True):
                builds[index] = build

        with ThreadPoolExecutor(self._cores) as threads:
            for done in [threads.submit(contextvars.copy_context().run, compile_group, g) for g in groups.values()]:
                done.result()
        return builds

    def _ask(self, kernel: Kernel, config: Config, sizes: Sequence[Size], dry: bool, urgent: bool) -> list[Build]:
        request = Compile(config, tuple(signature_of(self._task, size)[0] for size in sizes), dry)
        doing = "running its launcher" if dry else "compiling"
        try:
            with self._turns.take(urgent), self._crew.compiler(kernel) as worker:
                builds = worker.ask(request, self._timeout * (1 if dry else 2), doing).builds
            if len(builds) != len(sizes):
                raise Fault("its worker's reply is incomplete", "integrity")
        except Fault as fault:
            return [Build(fault.verdict("smoke" if dry else "compile"))] * len(sizes)
        return list(builds)
