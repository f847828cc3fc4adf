"""The errors that autoforge raises. A bad kernel is never one of them: it is a verdict."""

import difflib
import re
from collections.abc import Iterable
from pathlib import Path


class UsageError(Exception):
    """A mistake in a call, or in a file that it names."""


class TaskError(UsageError):
    """A mistake in a task, with the place where it was made."""

    def __init__(self, path: Path, line: int | None, cause: str) -> None:
        super().__init__(path, line, cause)
        self.path, self.line, self.cause = path, line, cause

    def __str__(self) -> str:
        return f"{self.path}:{self.line}: {self.cause}" if self.line else f"{self.path}: {self.cause}"


class HarnessError(Exception):
    """A fault of autoforge or of the machine, which says nothing about any kernel."""


class MachineError(HarnessError):
    """A judge or its card has failed. Its jobs may succeed with another."""


def suggest(word: object, known: Iterable[str]) -> str:
    """A sentence with the nearest right word, or with all of them where none is near."""
    by_folded = {name.casefold(): name for name in known}
    if near := difflib.get_close_matches(str(word).casefold(), by_folded, n=1, cutoff=0.5):
        return f"Did you mean '{by_folded[near[0]]}'?"
    return f"Choose from: {', '.join(by_folded.values())}." if by_folded else "There are none to choose from."


def without_passwords(text: str) -> str:
    """Of URLs, also where one was taken for a path and lost a slash."""
    text = re.sub(r"(\b[a-zA-Z][\w+]*:/+[^\s:/@]*):[^\s/]*@", r"\1@", text)
    return re.sub(r"(?<=[?&])(?:ssl)?password=[^\s&]*&|[?&](?:ssl)?password=[^\s&]*", "", text)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"
