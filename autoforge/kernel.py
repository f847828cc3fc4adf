"""A kernel file as text. Only the harness's workers ever run one."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Literal

from autoforge.errors import UsageError
from autoforge.sources import Imports, digest, read_text

Origin = Literal["seed", "user", "model"]


@dataclass(frozen=True)
class Kernel:
    source: str = field(repr=False)
    imports: Imports = field(default_factory=Imports, repr=False)
    origin: Origin = "user"
    trusted: bool = False
    path: Path | None = None
    pythonpath: tuple[Path, ...] = ()
    parents: tuple[str, ...] = ()  # the ids of the kernels that it was made from

    @classmethod
    def read(cls, path: Path, pythonpath: Sequence[Path] = (), *, origin: Origin, trusted: bool) -> "Kernel":
        source, imports = read_text(path), Imports()
        path = path.resolve()
        imports.add_source(source, [path.parent, *pythonpath])
        return cls(source, imports, origin, trusted, path, tuple(pythonpath))

    @cached_property
    def id(self) -> str:
        """Changes with the source, the project files that it imports, and its packages' versions."""
        return digest([self.source, asdict(self.imports)])

    @property
    def name(self) -> str:
        return self.path.name if self.path else f"{self.id}.py"

    def was_edited(self) -> bool:
        """Whether its file now holds another kernel. A file that is gone, as on another machine, was not edited."""
        if self.path is None:
            return False
        try:
            return Kernel.read(self.path, self.pythonpath, origin=self.origin, trusted=self.trusted).id != self.id
        except UsageError:
            return False
