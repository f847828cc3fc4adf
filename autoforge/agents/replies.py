"""Reads what a model wrote: a kernel file, edits to one, ideas or guidance. No reply makes anything here raise,
other than `Unusable`."""

import json
import math
import re
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

MAX_WORDS_LENGTH = 600
MAX_GUIDANCE_LENGTH = 2000

_FENCE = re.compile(r"( *)(`{3,}|~{3,})([^`]*)")
_RUN = re.compile(r"^(?:def run\s*\(|run\s*=)", re.MULTILINE)
_IMPORT = re.compile(r"^(?:import|from) \w", re.MULTILINE)
_SEARCH, _DIVIDER, _REPLACE = (re.compile(mark) for mark in (r"<{5,} ?SEARCH", r"={5,}", r">{5,} ?REPLACE"))
_CHANGE = re.compile(r"^[#*_> -]*change[*_]*:[*_ ]*(\S.*)$", re.MULTILINE | re.IGNORECASE)


class Unusable(Exception):
    """Why a reply gives no kernel, in words that can go back to the model."""


@dataclass(frozen=True)
class Suggestion:
    bottleneck: str
    change: str
    expected_speedup: float
    builds_on: str | None


def whole_file(reply: str) -> str | None:
    """The last fenced block that is a kernel file. A reply that is nothing but such a file counts too."""
    blocks = list(_blocks(reply))
    if not blocks and "```" not in reply and re.match(r'\s*("""|#|import |from )', reply):
        blocks = [_answer(reply)]
    files = [block for block in blocks if _RUN.search(block) and _IMPORT.search(block) and not _SEARCH.search(block)]
    return files[-1].strip("\n") + "\n" if files else None


def edited(reply: str, source: str | None) -> str:
    """The source with the reply's edits, each of which must match whole lines in one place."""
    edits = list(_edits(reply))
    if not edits or source is None:
        raise Unusable("the reply held no fenced block with a whole kernel file" + ", and no edit" * bool(source))
    lines = source.splitlines()
    for number, (old, new) in enumerate(edits, 1):
        wanted, bare = [line.rstrip() for line in old], [line.rstrip() for line in lines]
        places = [at for at in range(len(bare)) if wanted and bare[at : at + len(wanted)] == wanted]
        if len(places) != 1:
            first = next((line.strip() for line in old if line.strip()), "")[:120]
            raise Unusable(
                f"the SEARCH lines of edit {number}, from `{first}` on, match {len(places)} places and not one"
            )
        lines[places[0] : places[0] + len(old)] = new
    return "\n".join(lines) + "\n"


def summary(reply: str) -> str:
    found = _CHANGE.search(_answer(reply))
    return _words(found[1]) if found else ""


def plan(reply: str) -> tuple[list[Suggestion], dict[str, float]]:
    """New ideas, and new expected speed-ups by the ids of old ones. What is malformed is passed over."""
    for block in [*reversed(list(_blocks(reply))), _answer(reply)]:
        try:
            found = json.loads(block[block.index("{") : block.rindex("}") + 1], strict=False)
        except (ValueError, RecursionError):
            continue
        ideas, revised = found.get("ideas"), found.get("revise")
        if isinstance(ideas, list) or isinstance(revised, dict):
            gains = {key: _speedup(value) for key, value in revised.items()} if isinstance(revised, dict) else {}
            suggestions = map(_suggestion, ideas) if isinstance(ideas, list) else ()
            return list(filter(None, suggestions)), {key: gain for key, gain in gains.items() if gain is not None}
    return [], {}


def guidance(reply: str) -> str | None:
    found = re.search(r"<guidance>((?:(?!<guidance>).)*?)</guidance>", _answer(reply), re.DOTALL)
    return found[1].strip()[:MAX_GUIDANCE_LENGTH] or None if found else None


def _answer(reply: str) -> str:
    """Some servers leave a model's reasoning in its text, drafts and all."""
    return reply.replace("\r\n", "\n").rpartition("</think>")[2]


def _blocks(reply: str) -> Iterator[str]:
    """Fenced blocks that are closed. A fence indented deeper than its opening, as in a docstring, closes nothing."""
    opening: re.Match[str] | None = None
    body: list[str] = []
    for line in _answer(reply).split("\n"):
        fence = _FENCE.fullmatch(line.rstrip())
        if opening is None:
            opening, body = fence, []
        elif fence and fence[2].startswith(opening[2]) and not fence[3] and len(fence[1]) < len(opening[1]) + 4:
            yield textwrap.dedent("\n".join(body)) if opening[1] else "\n".join(body)
            opening = None
        else:
            body.append(line)


def _edits(reply: str) -> Iterator[tuple[list[str], list[str]]]:
    sides: list[list[str]] = []
    for line in _answer(reply).split("\n"):
        if _SEARCH.fullmatch(line.strip()):
            if sides:
                break
            sides = [[]]
        elif len(sides) == 1 and _DIVIDER.fullmatch(line.strip()):
            sides.append([])
        elif len(sides) == 2 and _REPLACE.fullmatch(line.strip()):
            yield sides[0], sides[1]
            sides = []
        elif sides:
            sides[-1].append(line)
    if sides:
        raise Unusable("an edit lacked its ======= line or its >>>>>>> REPLACE line")


def _suggestion(found: Any) -> Suggestion | None:
    if not isinstance(found, dict) or not isinstance(change := found.get("change"), str) or not change.strip():
        return None
    builds_on = found.get("builds_on")
    return Suggestion(
        _words(str(found.get("bottleneck") or "unnamed")),
        _words(change),
        _speedup(found.get("expected_speedup")) or 1.05,
        builds_on if isinstance(builds_on, str) else None,
    )


def _speedup(found: Any) -> float | None:
    try:
        value = float(str(found).removesuffix("x"))
    except ValueError:
        return None
    return value if 0 <= value < math.inf else None


def _words(text: str) -> str:
    return " ".join(text.encode(errors="replace").decode().split())[:MAX_WORDS_LENGTH]
