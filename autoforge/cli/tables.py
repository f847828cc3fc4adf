"""Results as tables. Every cell is `Text`, so that a name or a reason is never taken for markup."""

import re
from collections.abc import Iterable, Sequence
from typing import Any

from rich import box
from rich.table import Table
from rich.text import Text

from autoforge.errors import counted
from autoforge.records import is_launch_key
from autoforge.results import Card, ModelUse, Result


def text(words: object, style: str = "") -> Text:
    """A kernel's words may hold control codes, which must not reach the terminal."""
    return Text(re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", "?", str(words)), style)


def table(headings: Sequence[str], rows: Iterable[Sequence[object]], right: Sequence[str] = ()) -> Table:
    grid = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    for heading in headings:
        grid.add_column(text(heading), justify="right" if heading in right else "left", overflow="fold")
    for row in rows:
        grid.add_row(*(cell if isinstance(cell, Text) else text(cell) for cell in row))
    return grid


def pairs(values: dict[str, Any] | None) -> str:
    """A launch key that is None changes nothing, and is left out."""
    shown = {name: value for name, value in (values or {}).items() if value is not None or not is_launch_key(name)}
    return " ".join(f"{name}={value if value != '' else repr(value)}" for name, value in shown.items())


def micros(us: float | None) -> str:
    return "-" if us is None else f"{us:,.1f}" if us >= 10 else f"{us:.2f}"


def workload_name(result: Result) -> str:
    if result.calls is not None:
        return result.label or ""
    words = [pairs(result.workload), "backward" * (result.phase == "backward")]
    return " ".join(filter(None, words)) + (f" ({result.label})" if result.label else "")


def _row_names(results: Sequence[Result]) -> list[str]:
    """With the card and the task, where there are several."""
    by_card, by_task = (len({getattr(result, key) for result in results}) > 1 for key in ("device", "task"))
    return [f"{r.device}: " * by_card + f"{r.task} " * by_task + workload_name(r) for r in results]


def spending(use: ModelUse) -> str:
    cost = "cost unknown" if use.usd is None else f"${use.usd:,.2f}"
    tokens = f"{use.input_tokens:,} tokens in and {use.output_tokens:,} out"
    return f"{use.model}: {counted(use.calls, 'call')}, {tokens}, {cost}" + (f". {use.note}" if use.note else "")


def comparison(result: Result, us: float | None) -> tuple[str, float | None, float | None]:
    """What a time stands beside, that time, and the ratio: the fastest baseline, or else the default config."""
    name, theirs = (result.baseline, result.baseline_us) if result.baseline else ("default", result.default_us)
    return name if theirs else "-", theirs, theirs / us if theirs and us else None


def ratio(value: float | None) -> Text:
    return text("-") if value is None else text(f"{value:.2f}x", "green" if value >= 1 else "yellow")


def timed_table(results: Sequence[Result]) -> Table:
    rows = []
    for result, workload in zip(results, _row_names(results), strict=True):
        name, theirs, gain = comparison(result, result.us)
        low, high = result.interval_us or (0, 0)
        ours = f"{micros(result.us)} ±{(high - low) / 2 / result.us:.1%}" if result.us else "-"
        others = [
            f"{peer} {micros(us)}" + "*" * (peer in result.yardsticks)
            for peer, us in result.peers.items()
            if peer != name
        ]
        rows.append([workload, ours, f"{name} {micros(theirs)}", ratio(gain), ", ".join(others)])
    columns = 5 if any(row[4] for row in rows) else 4
    headings = ["workload", "us", "beside", "speed-up", "other peers"][:columns]
    return table(headings, (row[:columns] for row in rows), right=["us", "speed-up"])


def winners_table(results: Sequence[Result], timed: bool) -> Table:
    """Each workload's kernel and config, and without times, what the compiler made of them."""
    rows = []
    for result, workload in zip(results, _row_names(results), strict=True):
        kernel = f"{result.kernel_name} {result.kernel}" if result.kernel else "none"
        row = [
            workload,
            kernel,
            (pairs(result.config) or "as launched") if result.kernel else "-",
        ]
        usage = (
            ", ".join(f"{launch[key]:,}" for launch in result.launches) for key in ("registers", "spills", "shared")
        )
        rows.append(row if timed else [*row, *usage])
    usage_headings = [] if timed else ["registers", "spills", "shared"]
    return table(["workload", "kernel", "config", *usage_headings], rows, right=usage_headings)


def program_table(results: Sequence[Result]) -> Table:
    def row(result: Result) -> list[object]:
        gain = ratio(comparison(result, result.us)[2])
        config = "-" if result.us is None else "keep what you have" if result.is_default else pairs(result.config)
        return [result.label, f"{result.calls:,}", micros(result.default_us), micros(result.us), gain, config]

    numbers = ["calls", "before us", "after us", "speed-up"]
    return table(["launch", *numbers, "config"], map(row, results), numbers)


def cards_table(cards: Sequence[Card]) -> Table:
    def cell(result: Result) -> str:
        return f"{micros(result.us)} us  {pairs(result.config)}" if result.us else "-"

    rows = ([workload_name(row[0]), *map(cell, row)] for row in zip(*(card.results for card in cards), strict=True))
    return table(["workload", *(f"{card.device}, Triton {card.triton}" for card in cards)], rows)


def launches_table(launches: Sequence[dict[str, Any]]) -> Table:
    def percent(share: float | None) -> str:
        return "-" if share is None else f"{share:.0%}"

    rows = (
        [
            launch["name"],
            micros(launch.get("us")),
            *(f"{launch[key]:,}" for key in ("registers", "spills", "shared")),
            percent(launch["occupancy"]),
            *(launch[key] for key in ("waves", "loads", "matrix")),
            *(percent(launch.get(key)) for key in ("bandwidth_share", "compute_share")),
        ]
        for launch in launches
    )
    numbers = ["us", "registers", "spills", "shared", "occupancy", "waves"]
    return table(
        ["launch", *numbers, "loads", "matrix", "bandwidth", "compute"], rows, [*numbers, "bandwidth", "compute"]
    )
