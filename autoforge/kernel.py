"""A kernel file as text. Only the harness's workers ever run one."""

import os.path
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Literal

from autoforge.errors import UsageError
from autoforge.sources import Imports, digest, read_text, split_function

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
        """A path that ends in `package.module:function` or `file.py:function` gives a kernel that calls it."""
        named = None if os.path.exists(path) else split_function(path)  # noqa: PTH110 (Path raises on long names)
        source, imports = _calling(*named) if named else read_text(path), Imports()
        path = path.resolve()
        imports.add_source(source, [path.parent, *pythonpath])
        if named and not imports.files and not imports.packages:
            raise UsageError(f"{path.name}: {named[0]} is neither installed nor a file in {path.parent}.")
        return cls(source, imports, origin, trusted, path, tuple(pythonpath))

    @cached_property
    def id(self) -> str:
        """Changes with the source, the project files that it imports, and its packages' versions."""
        return digest([self.source, asdict(self.imports)])

    @property
    def name(self) -> str:
        return self.path.name if self.path else f"{self.id}.py"

    @property
    def function(self) -> str | None:
        """`module:function`, if it is a function that was named and not a file."""
        named = split_function(self.path) if self.path else None
        return ":".join(named) if named and self.source == _calling(*named) else None

    def was_edited(self) -> bool:
        """Whether its file now holds another kernel. A file that is gone, as on another machine, was not edited."""
        if self.path is None:
            return False
        try:
            return Kernel.read(self.path, self.pythonpath, origin=self.origin, trusted=self.trusted).id != self.id
        except UsageError:
            return False


def _calling(module: str, function: str) -> str:
    first, dot, rest = function.partition(".")
    return f"from {module} import {first} as _named\n\n\ndef run(*inputs):\n    return _named{dot}{rest}(*inputs)\n"
