"""Where each exported kernel came from, and what was measured of it. No path or date is in it."""

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

from autoforge.export.order import Subject
from autoforge.export.selection import Entry, Selection
from autoforge.export.tables import kernel_module
from autoforge.kernel import Kernel


def provenance_of(subject: Subject) -> dict[str, Any]:
    return {
        "task": subject.task.name,
        "definition": subject.task.key,
        "kernels": {kernel.id: _kernel(subject, kernel) for kernel in subject.kernels},
        "cards": [_card(selection) for selection in subject.selections],
    }


def _kernel(subject: Subject, kernel: Kernel) -> dict[str, Any]:
    return {
        "file": f"_tasks/{subject.name}/{kernel_module(kernel)}.py",
        "name": kernel.name,
        "origin": kernel.origin,
        "trusted": kernel.trusted,
        "lineage": _lineage(subject.known.get(kernel.id, kernel), subject.known),
        "packages": kernel.imports.packages,
    }


def _lineage(kernel: Kernel, known: Mapping[str, Kernel]) -> list[dict[str, Any]]:
    """The kernel, and then its ancestors, the nearest first."""
    found = [kernel.id]
    for key in found:
        found += [parent for parent in (known[key].parents if key in known else ()) if parent not in found]
    return [
        {"id": key, "origin": known[key].origin, "parents": list(known[key].parents)} if key in known else {"id": key}
        for key in found
    ]


def _card(selection: Selection) -> dict[str, Any]:
    environment = selection.environment
    return {
        "card": environment.gpu.name,
        "target": environment.gpu.target,
        "checked_on": environment.device,
        "timed": environment.timed,
        "warm_l2": environment.warm_l2,
        "versions": {"torch": environment.torch, "triton": environment.triton},
        "entries": [_entry(entry) for entry in selection.entries],
    }


def _entry(entry: Entry) -> dict[str, Any]:
    climb = entry.climb
    return {
        "size": entry.size.values if entry.size else None,
        "phase": entry.phase,
        "calls": entry.baseline.name if entry.baseline else entry.kernel.id,
        "kernel": entry.kernel.id,
        "config": climb.variant.config,
        "verdict": {
            "status": climb.verdict.status,
            "region": climb.region,
            "stages": climb.stages,
            "left_for_gpu": climb.left_for_gpu,
            "seed": climb.seed,
            "tolerance_used": climb.tolerance_used,
        },
        "timing": asdict(entry.timing) if entry.timing else None,
        "peers": {peer.name: {"role": peer.role, "timing": asdict(peer.timing)} for peer in entry.peers if peer.timing},
    }
