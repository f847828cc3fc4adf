"""Why one of the compiler's passes failed. Its exception says nothing, and the cause goes to standard error."""

import os
import re
from pathlib import Path

FAILED = "PassManager::run failed"
_TAIL_BYTES = 8 << 20  # the whole module is printed between the cause and the pass's name
_ENDING = re.compile(r"Pipeline failed while executing \[(?:`(\w+)`)?")
_CAUSE = re.compile(
    r"(?:: error: (?!Failures have been detected)|(?=Assertion `))(.+)(?:\n(.+)\n *\^$)?",  # a caret marks source
    re.MULTILINE,
)


def failed_pass(log: Path) -> str:
    """The latest failure in a process's output, which may hold those of earlier configs too."""
    parts = _ENDING.split(_tail(log))
    output, name = parts[-3:-1] or (parts[0], None)
    words = f"the compiler's pass {name} failed" if name else "one of the compiler's passes failed"
    if not (cause := _CAUSE.search(output)):
        return words
    return f"{words}: {cause[1].strip()[:600]}" + (f", in `{cause[2].strip()}`" if cause[2] else "")


def _tail(log: Path) -> str:
    try:
        with log.open("rb") as file:
            file.seek(max(file.seek(0, os.SEEK_END) - _TAIL_BYTES, 0))
            return file.read().decode(errors="replace")
    except OSError:
        return ""
