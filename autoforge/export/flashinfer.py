"""Solutions for FlashInfer-Bench: a task's package, less its reference, inside that project's JSON."""

import json
import re
import tempfile
from dataclasses import replace
from pathlib import Path

from autoforge.errors import UsageError
from autoforge.export.names import module_name
from autoforge.export.order import Delivery, Order, Subject
from autoforge.export.package import build, render
from autoforge.export.solutions import BLANK_SEAL, Solution, deliver, vet
from autoforge.export.trying import try_out
from autoforge.export.writing import replace_file

_PACKAGE, _FUNCTION = "autoforged", "solve"
_UNUSED = ("README.md", "py.typed", "selftest.py", "_runtime/selftest.py")


def as_flashinfer(order: Order) -> Delivery:
    return deliver(order, [_solution(order, subject) for subject in order.subjects])


def _solution(order: Order, subject: Subject) -> Solution:
    task, definition = subject.task, subject.task.solves["flashinfer"]
    if task.reference.file is None:
        raise UsageError(f"{task.name}'s reference is not the file that `autoforge init` wrote. Run init again.")
    notes = [note for kernel in subject.kernels for note in vet(task, kernel)]
    alone = replace(order, name=_PACKAGE, subjects=(replace(subject, name=_FUNCTION),))
    package = build(alone)
    reference = f"_tasks/{_FUNCTION}/{module_name(task.reference.file.name)}.py"
    checks = [check | {"task": task.name} for check in _self_test(alone, package.files, task.reference.file, reference)]
    files = {name: text for name, text in package.files.items() if name not in _UNUSED}
    files[reference] = render("flashinfer_reference.py", function=task.reference.name.partition(".")[0])
    sources = {"main.py": render("flashinfer_main.py", package=_PACKAGE, function=_FUNCTION, inputs=list(task.inputs))}
    sources |= {f"{_PACKAGE}/{name}": text or "\n" for name, text in sorted(files.items())}  # none may be empty
    environments = [selection.environment for selection in subject.selections]
    cards = ", ".join(each.gpu.name + " (untimed)" * (not each.timed) for each in environments)
    solution = {
        "description": f"{BLANK_SEAL} Triton kernels for {cards}. A call that none of them serves raises.",
        "name": f"{order.name}_{definition}",
        "definition": definition,
        "author": order.name,
        "spec": {
            "language": "triton",
            "target_hardware": [each.gpu.name for each in environments],
            "entry_point": "main.py::run",
            "dependencies": package.requirements,
            "destination_passing_style": False,
        },
        "sources": [{"path": path, "content": text} for path, text in sources.items()],
    }
    file_name = re.sub(r"[^\w-]", "_", definition, flags=re.ASCII)[:200] + ".json"
    return Solution(file_name, json.dumps(solution, indent=1) + "\n", package.requirements, checks, notes)


def _self_test(order: Order, files: dict[str, str], original: Path, reference: str) -> list[dict[str, str]]:
    """While the package still has its reference, and beside that the recorded inputs that the generator reads."""
    with tempfile.TemporaryDirectory(prefix="autoforge-") as scratch:
        folder = Path(scratch, "site", order.name)
        for name, text in files.items():
            replace_file(folder / name, text.encode(errors="backslashreplace"))
        for recorded in original.parent.glob("*.safetensors"):
            (folder / reference).with_name(recorded.name).symlink_to(recorded)
        return try_out(order, folder, Path(scratch))
