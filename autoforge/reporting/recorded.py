"""A task as its results show it, for a store that has outlived the task's file or left its machine."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from autoforge.records import Climb, Race, Record, Trial
from autoforge.task.model import Dim, Function, Size, Task, Workload


def recorded_task(name: str, path: Path, key: str, records: Sequence[Record]) -> Task:
    """Enough of one to rebuild the standings. It has no inputs, and its scalars pass for dims."""
    whole: dict[str, list[Any]] = {}
    for climb in (record for record in records if isinstance(record, Climb)):
        for dim, values in climb.region.items():
            whole[dim] = [*whole.get(dim, []), *(value for value in values if value not in whole.get(dim, []))]
    dtypes = tuple(whole.pop("dtype", []))
    keys = dict.fromkeys(record.workload for record in records if isinstance(record, Trial | Race))
    return Task(
        name,
        path,
        inputs={},
        dims={dim: Dim(values=tuple(values)) for dim, values in whole.items()},
        dtypes=dtypes,
        where=(),
        reference=Function("", None, "", (), path, 0),
        workloads=tuple(_workload(each, len(dtypes) > 1) for each in keys),
        key=key,
        rivals_key=next((r.rivals_key for r in reversed(records) if isinstance(r, Race) and r.peers), ""),
    )


def _workload(key: str, names_dtype: bool) -> Workload:
    values, phase, layout, leading_rank = json.loads(key)
    dtype = values.pop("dtype")
    return Workload(
        Size(values, {}, dtype, phase, layout, leading_rank), values | ({"dtype": dtype} if names_dtype else {})
    )
