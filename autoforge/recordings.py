"""What a recorded program leaves on disk: a folder for each distinct launch.

launch.json        a `Recorded`
before, after      the memory of its tensors, as raw bytes
kernel, call       pickles, which only trusted workers load
"""

import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from autoforge.sources import digest

WORD = 8  # bytes in an element of a recording's memory
IDS_PER_SIZE = 10**6
LAUNCHES_FILE = "launches.json"  # beside a program's task: each number's kernel, code and signature


@dataclass(frozen=True)
class Span:
    """Where one storage lies in a recording's memory, in bytes."""

    start: int
    stop: int
    name: str  # of the first argument that uses it
    dtype: str | None  # None if the launch reads it as several


@dataclass(frozen=True)
class Recorded:
    kernel: str
    code: str  # a hash of the kernel's source
    signature: str  # all that decides the launch, except its floats and the values in its tensors
    label: str
    spans: tuple[Span, ...]
    bytes: int
    rough_us: float  # of the first call, which is good enough to rank by
    uses_dot: bool
    chosen: dict[str, Any]  # by `@triton.autotune`, as launch keys
    pythonpath: tuple[str, ...]

    @property
    def number(self) -> int:
        """The same in every run. It holds the memory's size, which a task's expressions can thus work out."""
        return self.bytes // WORD * IDS_PER_SIZE + int(digest([self.code, self.signature]), 16) % IDS_PER_SIZE

    def write(self, folder: Path) -> None:
        (folder / "launch.json").write_text(json.dumps(asdict(self)))

    @classmethod
    def read(cls, folder: Path) -> "Recorded":
        fields = json.loads((folder / "launch.json").read_text())
        spans = tuple(Span(**span) for span in fields["spans"])
        return cls(**fields | {"spans": spans, "pythonpath": tuple(fields["pythonpath"])})
