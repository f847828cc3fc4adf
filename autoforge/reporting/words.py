"""Numbers and names as the page spells them."""

import html
from typing import Any

from autoforge.results import Result

MAX_LABEL = 160


def micros(us: float | None) -> str:
    return "\u2013" if us is None else f"{us:,.1f} \u00b5s" if us >= 10 else f"{us:.2f} \u00b5s"


def interval(bounds: tuple[float, float] | None) -> str:
    return "" if bounds is None else f"{micros(bounds[0]).split()[0]} to {micros(bounds[1])}"


def times(ratio: float | None) -> str:
    return "\u2013" if ratio is None else f"{ratio:.2f}\u00d7"


def percent(share: float | None) -> str:
    return "\u2013" if share is None else f"{share:.0%}"


def duration(seconds: float) -> str:
    return (
        f"{seconds:.0f} s"
        if seconds < 120
        else f"{seconds / 60:.0f} min"
        if seconds < 7200
        else f"{seconds / 3600:.1f} h"
    )


def dollars(usd: float | None) -> str:
    return "an unknown price" if usd is None else f"${usd:,.2f}" if usd >= 0.1 else f"${usd:.4f}"


def pairs(values: dict[str, Any] | None) -> str:
    return " ".join(f"{name}={value}" for name, value in (values or {}).items())


def workload_name(result: Result) -> str:
    parts = [pairs(result.workload), "backward" * (result.phase == "backward"), result.label and f"({result.label})"]
    return " ".join(filter(None, parts)) or "the only size"


def clipped(text: str, limit: int = MAX_LABEL) -> str:
    return text if len(text) <= limit else text[: limit - 1] + "\u2026"


def chart_label(*lines: str, limit: int = MAX_LABEL) -> str:
    """Plotly reads tags in its labels, links among them, so they are escaped for it as well as for the page."""
    return "<br>".join(html.escape(clipped(line, limit), quote=False) for line in lines if line)
