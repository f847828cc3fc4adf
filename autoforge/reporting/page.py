"""Puts the page together, within a size that a browser opens and a mail server takes."""

import base64
import hashlib
import itertools
import json
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jinja2
from markupsafe import Markup
from plotly.offline import get_plotlyjs

from autoforge.errors import counted
from autoforge.reporting import winners, words
from autoforge.reporting.course import Course
from autoforge.reporting.lineage import Family
from autoforge.reporting.subject import Subject

MARK = '<meta name="generator" content="autoforge report">'
MAX_CARDS = 24  # workloads of one task with a chart of their own
MAX_COURSES, MAX_KERNELS = 48, 250  # of one task
# The tasks share these. Plotly takes 5 MB more.
COURSE_BYTES, LINEAGE_BYTES, TABLE_ROWS = 3_000_000, 7_000_000, 5000

_FOLDER = Path(__file__).with_name("templates")
_TEMPLATES = jinja2.Environment(
    loader=jinja2.FileSystemLoader(_FOLDER),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
_TEMPLATES.globals["counted"] = counted
_TEMPLATES.filters |= {
    spell.__name__: spell
    for spell in (
        words.clipped,
        words.dollars,
        words.duration,
        words.interval,
        words.micros,
        words.pairs,
        words.percent,
        words.times,
        words.workload_name,
    )
}


def render(store: str, subjects: Sequence[Subject]) -> bytes:
    sections = [_section(f"s{number}", subject, 1 / len(subjects)) for number, subject in enumerate(subjects)]
    scripts = [get_plotlyjs(), _asset("charts.js") + _asset("page.js")] if sections else []
    page = _TEMPLATES.get_template("page.html.jinja").render(
        mark=Markup(MARK),
        store=store,
        sections=sections,
        style=Markup(_asset("page.css")),
        scripts=list(map(Markup, scripts)),
        allowed_scripts=" ".join(map(_fingerprint, scripts)) or "'none'",
    )
    return page.encode(errors="replace")  # a model's text may hold half of a surrogate pair


def _section(anchor: str, subject: Subject, share: float) -> dict[str, Any]:
    cards = [(result, bars) for result in subject.results if (bars := winners.bars(result))][:MAX_CARDS]
    family = Family(subject)
    entries = _entries(anchor, subject, family, share * LINEAGE_BYTES)
    shown = family.in_tree_order(entries)
    stages = Counter[str]()
    for failure in subject.failures:
        stages[words.chart_label(failure.stage or "unknown")] += failure.count
    replies = [reply for _, reply in subject.replies]
    prices = [reply.usd for reply in replies if reply.usd is not None or reply.usage.input]
    return {
        "anchor": anchor,
        "subject": subject,
        "task": subject.standings.archive.task,
        "speedup": winners.mean_speedup(subject.results),
        "usd": None if None in prices else sum(filter(None, prices)),
        "rows": subject.results[: max(MAX_CARDS, int(share * TABLE_ROWS))],
        "cards": [result for result, _ in cards],
        "entries": {member.kernel.id: entries[member.kernel.id] for member in shown},
        "charts": {
            "bars": [bars for _, bars in cards],
            **winners.rooflines(subject),
            "courses": _courses(subject, share * COURSE_BYTES),
            "lineage": family.chart(shown),
            "failures": stages.most_common(),
        },
    }


def _courses(subject: Subject, room: float) -> list[dict[str, Any]]:
    course, archive = Course(subject), subject.standings.archive
    courses = (course.at(*pair) for pair in zip(archive.task.workloads, subject.results, strict=True))
    drawn = itertools.islice((each for each in courses if each["cells"]), MAX_COURSES)
    kept = []
    for each in drawn:
        kept.append(each)
        if (room := room - len(json.dumps(each))) < 0:
            break
    return kept


def _entries(anchor: str, subject: Subject, family: Family, room: float) -> dict[str, Markup]:
    """Each kernel's part of the page, for as many as there is room for. The first always has room."""
    template, entries = _TEMPLATES.get_template("kernel.html.jinja"), dict[str, Markup]()
    for member in itertools.islice(family.by_interest(), MAX_KERNELS):
        story, parents = subject.story(member.kernel), family.parents(member)
        entry = template.render(anchor=anchor, member=member, story=story, parents=parents)
        if (room := room - len(entry.encode(errors="replace"))) < 0 and entries:
            break
        entries[member.kernel.id] = Markup(entry)
    return entries


def _asset(name: str) -> str:
    return (_FOLDER / name).read_text(encoding="utf-8")


def _fingerprint(script: str) -> str:
    """The page's policy lets no other script run, and lets nothing be fetched."""
    return f"'sha256-{base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()}'"
