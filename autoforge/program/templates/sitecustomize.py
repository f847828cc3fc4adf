"""Python runs this at start-up when its folder is on PYTHONPATH. It imports `_after_torch` right after torch."""

import importlib.machinery
import importlib.util
import os.path
import sys
from typing import Any


class _Watcher:
    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name != "torch":
            return None
        others = (finder.find_spec(name, path, target) for finder in sys.meta_path if finder is not self)
        spec: Any = next(filter(None, others), None)
        if spec:
            load = spec.loader.exec_module

            def load_both(module: Any) -> None:
                load(module)
                sys.meta_path.remove(self)
                _run("_after_torch", [_HERE])

            spec.loader.exec_module = load_both
        return spec


def _run(name: str, folders: list[str]) -> None:
    spec = importlib.machinery.PathFinder.find_spec(name, folders)
    if spec and spec.loader:
        spec.loader.exec_module(importlib.util.module_from_spec(spec))


_HERE = os.path.dirname(os.path.abspath(__file__))  # noqa: PTH100, PTH120 (pathlib would slow every start)
sys.meta_path.insert(0, _Watcher())
_run("sitecustomize", sys.path[[os.path.abspath(entry) for entry in sys.path].index(_HERE) + 1 :])  # noqa: PTH100
