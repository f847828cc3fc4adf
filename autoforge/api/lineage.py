"""`show TASK --kernel ID`: where a kernel came from. Like the rest of `show`, it imports nothing heavy."""

import difflib
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass
from typing import Any

from autoforge.agents.notebook import Exchange, Notebook
from autoforge.api.showing import show
from autoforge.errors import UsageError, suggest
from autoforge.kernel import Kernel
from autoforge.results import KernelSummary
from autoforge.sources import PathLike
from autoforge.store.reader import locate, read_history, read_journal


@dataclass(frozen=True)
class Step:
    """How one kernel was made. A kernel that no model wrote has only the first four."""

    kernel: str
    name: str
    origin: str
    parents: list[str]
    role: str | None = None
    model: str | None = None
    change: str | None = None  # in the model's words
    idea: dict[str, Any] | None = None  # with its `fate`
    speedup: float | None = None  # over the kernel that it set out to improve, after a short tuning
    input_tokens: int = 0
    output_tokens: int = 0
    tokens_estimated: bool = False
    usd: float | None = None  # None where the price is unknown


@dataclass(frozen=True)
class Lineage:
    """Of `show TASK --kernel ID`."""

    ok: bool
    task: str
    kernel: KernelSummary
    steps: list[Step]  # its ancestors, each after its parents, and then itself
    diff: str | None  # against its first parent
    prompt: str | None
    reply: str | None

    def to_json(self) -> dict[str, Any]:
        return asdict(self)


def lineage(task: PathLike, kernel: str, *, store: PathLike | None = None) -> Lineage:
    """A stored kernel's ancestors, idea, diff, prompt and cost. `kernel` is its file's name, or its id's start."""
    summary, path = show(task, store=store), locate(store)
    subject = kernel_named(kernel, summary.kernels)
    kernels = read_history(path, summary.task, with_skipped=False).kernels
    notebook = Notebook(read_journal(path, summary.task))
    author = notebook.authors.get(subject.id)
    parent = next((kernels[key] for key in kernels[subject.id].parents if key in kernels), None)
    return Lineage(
        ok=True,
        task=summary.task,
        kernel=subject,
        steps=[step_of(each, notebook) for each in ancestry(subject.id, kernels)],
        diff=diff_of(parent, kernels[subject.id]) if parent else None,
        prompt=(author.request.text or None) if author else None,
        reply=author.reply.text if author and author.reply else None,
    )


def ancestry(key: str, kernels: Mapping[str, Kernel]) -> list[Kernel]:
    """A kernel and its ancestors, in the order of `kernels`, which the store gives oldest first."""
    found, waiting = set[str](), [key]
    while waiting:
        if (key := waiting.pop()) in kernels and key not in found:
            found.add(key)
            waiting += kernels[key].parents
    return [kernel for key, kernel in kernels.items() if key in found]


def step_of(kernel: Kernel, notebook: Notebook) -> Step:
    known = kernel.id, kernel.name, kernel.origin, list(kernel.parents)
    author = notebook.authors.get(kernel.id)
    if author is None or author.attempt is None:
        return Step(*known)
    idea = notebook.ideas.get(author.brief.idea or "")
    replies = [each.reply for each in _calls_for(author) if each.reply]
    costs = [reply.usd for reply in replies if reply.usd is not None]
    return Step(
        *known,
        role=author.brief.role,
        model=author.request.model,
        change=author.attempt.summary or None,
        idea=asdict(idea) | {"fate": notebook.fate(idea)} if idea else None,
        speedup=author.appraisal.speedup if author.appraisal else None,
        input_tokens=sum(reply.usage.input for reply in replies),
        output_tokens=sum(reply.usage.output for reply in replies),
        tokens_estimated=any(reply.usage.estimated for reply in replies),
        usd=sum(costs) if costs and len(costs) == len(replies) else None,
    )


def diff_of(parent: Kernel, child: Kernel) -> str:
    before, after = parent.source.splitlines(), child.source.splitlines()
    return "\n".join(difflib.unified_diff(before, after, parent.name, child.name, lineterm=""))


def _calls_for(author: Exchange) -> Iterable[Exchange]:
    """The call that wrote a kernel, and those before it whose replies held none."""
    yield author
    if author.earlier and not author.earlier.kernel:
        yield from _calls_for(author.earlier)


def kernel_named(written: str, kernels: list[KernelSummary]) -> KernelSummary:
    matches = [kernel for kernel in kernels if written and (kernel.id.startswith(written) or kernel.name == written)]
    if not matches:
        raise UsageError(
            f"the store has no kernel '{written}' for this task. {suggest(written, [k.id for k in kernels])}"
        )
    if len(matches) > 1:
        raise UsageError(f"'{written}' could be any of these kernels: {', '.join(kernel.id for kernel in matches)}.")
    return matches[0]
