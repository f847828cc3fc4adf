"""A task with its files, for a machine that shares no disk with this one."""

from dataclasses import dataclass, replace
from pathlib import Path

from autoforge.sources import Imports, read_text
from autoforge.task.model import Function, Task


@dataclass(frozen=True)
class Parcel:
    task: Task  # whose paths are relative to the folder that it is unpacked in
    files: dict[Path, bytes]

    @classmethod
    def of(cls, task: Task) -> "Parcel":
        files: dict[Path, str] = {}
        folders: dict[tuple[Path, ...], Path] = {}  # functions that import from the same places share one

        def packed(function: Function) -> Function:
            folder, imports = folders.setdefault(function.roots, Path(str(len(folders)))), Imports()
            if function.file:
                source = files[folder / function.file.name] = read_text(function.file)
                imports.add_source(source, function.roots)
            else:
                imports.add_module(function.module, function.roots)
            files.update({folder / name: text for name, text in imports.files.items()})
            return replace(function, file=function.file and folder / function.file.name, roots=(folder,))

        moved = task.with_functions(packed)
        data = {moved.reference.roots[0] / path.name: path.read_bytes() for path in task.data}
        return cls(moved, {name: text.encode() for name, text in files.items()} | data)

    def unpack(self, home: Path) -> Task:
        for name, content in self.files.items():
            (home / name).parent.mkdir(parents=True, exist_ok=True)
            (home / name).write_bytes(content)
        return self.task.with_functions(
            lambda each: replace(each, file=each.file and home / each.file, roots=(home / each.roots[0],))
        )
