"""Solutions for FlashInfer-Bench: a task's package, less its reference, inside that project's JSON."""

import json
import re
from dataclasses import replace

from autoforge.errors import UsageError
from autoforge.export.names import module_name
from autoforge.export.order import Delivery, Order, Subject
from autoforge.export.package import build, render
from autoforge.export.solutions import BLANK_SEAL, Solution, deliver, vet
from autoforge.export.trying import try_files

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
    whole = {f"{_PACKAGE}/{name}": content for name, content in package.encoded.items()}  # still with its reference
    checks = [check | {"task": task.name} for check in try_files(alone, whole, _PACKAGE)]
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
