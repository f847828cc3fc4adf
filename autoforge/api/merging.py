"""`merge`."""

import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

from autoforge.errors import UsageError
from autoforge.sources import PathLike
from autoforge.store.location import locate
from autoforge.store.merging import merge_store, require_store
from autoforge.store.opening import require_whole


@dataclass(frozen=True)
class Merge:
    """Of `merge`. The counts are of what the store lacked."""

    store: str
    sources: list[str]
    runs: int
    kernels: int
    results: int
    journal_entries: int  # prompts, replies, ideas and lessons

    def to_json(self) -> dict[str, Any]:
        return {"ok": True, **asdict(self)}


def merge(sources: PathLike | Sequence[PathLike], *, store: PathLike | None = None) -> Merge:
    """Add other stores' records to a store. Merging twice changes nothing, and the order doesn't matter."""
    given = [sources] if isinstance(sources, str | os.PathLike) else list(sources)
    if not given or not all(given):
        raise UsageError("name each store to merge, by its file, its folder or its URL.")
    target, located = locate(store), list(map(locate, given))
    for source in located:
        require_store(source)
    require_whole(target)
    added = sum((merge_store(source, target) for source in located), Counter[str]())
    counts = (added[table] for table in ("runs", "kernels", "results", "journal"))
    return Merge(str(target), list(map(str, located)), *counts)
