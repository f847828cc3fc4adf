"""What became of a model's kernel, and the lessons that can be drawn from that."""

from collections.abc import Collection

from autoforge.agents.evidence import Evidence
from autoforge.agents.notebook import Exchange, Notebook
from autoforge.journal import Appraisal, Entry, Lesson
from autoforge.records import Verdict
from autoforge.sources import digest

PASSING_REWARD = 0.05
FULL_ADVANCE = 0.3  # about 1.35 times as fast as the best before it
NOTABLE = 1.05  # a speed-up or a slow-down that is worth remembering


def reward_for(advance: float) -> float:
    return min(advance / FULL_ADVANCE, 1.0)


def appraise(
    exchange: Exchange, notebook: Notebook, evidence: Evidence, rivals: Collection[str], timed: bool
) -> list[Entry]:
    """An appraisal and its lessons. `rivals` are the kernels that it has to beat for its reward."""
    kernel, aim = exchange.kernel, exchange.chain[0].brief.parents[:1]
    assert kernel
    verdict = _verdict(kernel, evidence, timed)
    works = verdict.status != "rejected"
    twin = evidence.twins.get(kernel) if works else None  # its own times differ from the twin's only by noise
    speedup = evidence.speedup(twin or kernel, aim[0]) if works and aim else None
    reward = max(reward_for(evidence.advance(kernel, rivals)), PASSING_REWARD) if works and not twin else 0.0
    reason = f"{verdict.stage}: {verdict.reason}" if verdict.stage else verdict.reason
    reason = f"it compiles to the same code as {twin}" if twin else reason
    appraisal = Appraisal(
        exchange.request.id,
        verdict.status,
        reason,
        timed,
        speedup and round(speedup, 3),
        reward,
        exchange.brief.lessons,
    )
    task = evidence.archive.task.name
    texts = [
        _of_change(exchange, notebook, task, speedup),
        _of_repair(exchange) if verdict.status == "passed" else None,
    ]
    return [appraisal, *(Lesson(digest(text), text) for text in texts if text and digest(text) not in notebook.lessons)]


def _verdict(kernel: str, evidence: Evidence, timed: bool) -> Verdict:
    """On a GPU, a kernel that could not be timed is of no use, however right it is elsewhere."""
    verdict = evidence.archive.verdict(kernel)
    if not timed or verdict.status == "rejected" or evidence.best[kernel]:
        return verdict
    trials = (t for each in evidence.archive.trials.values() for t in each.values() if t.variant.kernel == kernel)
    cause = verdict.reason or next((trial.verdict.reason for trial in trials if trial.verdict.reason), None)
    return Verdict("rejected", "timing", "it ran at none of the workloads" + (f": {cause}" if cause else ""))


def _of_change(exchange: Exchange, notebook: Notebook, task: str, speedup: float | None) -> str | None:
    first, idea = exchange.chain[0].attempt, notebook.ideas.get(exchange.brief.idea or "")
    change = (first.summary if first else "") or (idea.change if idea else "")
    if not change or speedup is None or 1 / NOTABLE < speedup < NOTABLE:
        return None
    effect = f"{speedup:.2f}x faster" if speedup > 1 else f"{1 / speedup:.2f}x slower"
    return f"{task}{f' ({idea.bottleneck})' if idea else ''} got {effect} by this: {change}"


def _of_repair(exchange: Exchange) -> str | None:
    earlier, attempt = exchange.earlier, exchange.attempt
    if not (earlier and earlier.kernel and earlier.fault and attempt and attempt.summary):
        return None
    return f"A kernel was rejected at {' '.join(earlier.fault.split())[:300]} It passed after this: {attempt.summary}"
