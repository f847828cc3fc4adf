"""Sets workers up for a task: each kernel's folder, its compile cache, and the pools that hold them."""

import contextlib
import os
import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from autoforge.harness import caches
from autoforge.harness.parents import Parent, Tool, Zygote
from autoforge.harness.protocol import MAIN_FILE, KernelFiles, Role, Start
from autoforge.harness.workers import Pool, Worker
from autoforge.jobs import HarnessOptions
from autoforge.kernel import Kernel
from autoforge.records import Environment
from autoforge.task.model import Task

Lease = contextlib.AbstractContextManager[Worker]
IDLE_ON_DEVICE = 4  # each holds a CUDA context


class Crew:
    def __init__(
        self, zygote: Zygote, task: Task, environment: Environment, options: HarnessOptions, scratch: Path, cores: int
    ) -> None:
        self._zygote, self._task, self._environment = zygote, task, environment
        self._options, self._scratch = options, scratch
        self._compilers = Pool(keep=cores + 2, per_key=cores)
        self._runners = Pool(keep=IDLE_ON_DEVICE, per_key=1 if environment.timed else cores)
        self._rivals = Pool(keep=cores + 1, per_key=1)

    def compiler(self, kernel: Kernel) -> Lease:
        return self._compilers.lease(_key(kernel), self._starter("compile", kernel))

    def runner(self, kernel: Kernel, urgent: bool = False) -> Lease:
        return self._runners.lease(_key(kernel), self._starter("run", kernel), urgent)

    def warm_runner(self, kernel: Kernel) -> None:
        self._runners.warm(_key(kernel), self._starter("run", kernel))

    def rival(self, key: str) -> Lease:
        return self._rivals.lease(key, self._starter("rivals", None))

    @contextlib.contextmanager
    def inside_tool(self, kernel: Kernel, command: Callable[[Path], Sequence[str]]) -> Iterator[tuple[Worker, Path]]:
        """A worker of its own, and the file where the tool's report is once the worker has retired."""
        report = Path(tempfile.mkdtemp(dir=self._scratch)) / "report"
        report.touch()
        worker = self._starter("probe", kernel, Tool(command(report)))()
        try:
            yield worker, report
        finally:
            worker.end()

    def _starter(self, role: Role, kernel: Kernel | None, parent: Parent | None = None) -> Callable[[], Worker]:
        def start() -> Worker:
            task, is_trusted = self._task, kernel is None or kernel.trusted
            home = self._options.cache / (f"kernels/{kernel.id}" if kernel else "rivals")
            os.close(caches.hold(home))  # as recently used, until its worker holds it
            (home / "compiled").mkdir(exist_ok=True)
            request = Start(
                role=role,
                environment=self._environment,
                scratch=Path(tempfile.mkdtemp(dir=self._scratch)),
                cache=home / "compiled",
                environ={k: v for k, v in os.environ.items() if is_trusted and k != "TRITON_INTERPRET"},
                input_names=tuple(task.inputs),
                grad_positions=tuple(map(list(task.inputs).index, task.grad)),
                allow=task.allow,
                kernel=_write_out(kernel, home / "source") if kernel else None,
            )
            interruptible = role == "compile" or not self._environment.timed
            return Worker(parent or self._zygote, request, self._options.timeout, interruptible)

        return start


def _key(kernel: Kernel) -> str:
    return f"{kernel.id} {kernel.trusted}"


def _write_out(kernel: Kernel, folder: Path) -> KernelFiles:
    """Workers run a copy, so that an edit in the middle of a run can't change what a result belongs to."""
    for name, text in {**kernel.imports.files, MAIN_FILE: kernel.source}.items():
        path = folder / name
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            with tempfile.NamedTemporaryFile("w", encoding="utf-8", dir=path.parent, delete=False) as file:
                file.write(text)
            Path(file.name).replace(path)
    roots = (kernel.path.parent, *kernel.pythonpath) if kernel.path else kernel.pythonpath
    return KernelFiles(folder, kernel.name, kernel.trusted, kernel.path, roots)
