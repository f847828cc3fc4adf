"""Writes a module out as a reference that names its classes, with the weights as inputs."""

import copy
import inspect
import string
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import torch

from autoforge.capturing.watching.naming import home_of
from autoforge.capturing.watching.tensors import Unfit, is_dense, literal
from autoforge.export.runtime.applying import held_by
from autoforge.importing.code import fresh_name

_TEMPLATE = Path(__file__).parent.parent / "templates" / "module.py.txt"
_RESERVED = ("torch", "reference", "weights", "dtype", "_with", "_INPUT", "_MODULE")
_BOOKKEEPING = frozenset(vars(torch.nn.Module())) - {"training"} | {"_compiled_call_impl"}


class Replica:
    """Making one calls the module's `forward` once more, to see which attributes it reads."""

    def __init__(self, module: torch.nn.Module, call: dict[str, Any]) -> None:
        self.weights: dict[str, torch.Tensor] = {}  # by path
        self.pythonpath: list[str] = []
        self.holds_sizes = False
        self._imports: dict[tuple[str, str], str] = {}
        self._classes: dict[str, str] = {}
        self._settings: dict[str, str] = {}
        self._read: set[str] = set()
        self._unset: list[str] = []
        double = self._spy_on(module, "")
        before = _state(double)
        double.forward(**call)
        if list(map(id, _state(double))) != list(map(id, before)):
            raise Unfit("it changes its inputs or its state")
        built = self._build(module, "", "    ")
        arguments = [name for name, value in call.items() if isinstance(value, torch.Tensor)]
        options = {name: literal(value) for name, value in call.items() if name not in arguments}
        self.inputs: list[str] = []
        for wanted in [*arguments, *self.weights]:
            self.inputs.append(fresh_name(wanted, {*self.inputs, *_RESERVED, *self._imports.values()}))
        self.source = string.Template(_TEMPLATE.read_text()).substitute(
            imports="\n".join(
                f"from {home} import {name}" + f" as {alias}" * (alias != name)
                for (home, name), alias in sorted(self._imports.items())
            ),
            module=built,
            inputs=", ".join(self.inputs),
            weights=_dict(zip(self.weights, self.inputs[len(arguments) :], strict=True)),
            call=_dict([*zip(arguments, self.inputs, strict=False), *options.items()]),
            classes=repr(self._classes),
            settings=_dict(self._settings.items()),
            unset=repr(self._unset),
            shapes=repr({path: tuple(weight.shape) for path, weight in self.weights.items()}),
            arguments=repr(arguments),
            options=_dict(options.items()),
        )

    def _spy_on(self, module: torch.nn.Module, prefix: str) -> Any:
        def spy(double: Any, name: str) -> Any:
            self._read.add(prefix + name)
            return object.__getattribute__(double, name)

        double: Any = object.__new__(type(type(module).__name__, (type(module),), {"__getattribute__": spy}))
        children = {name: self._spy_on(child, f"{prefix}{name}.") for name, child in _children(module).items()}
        # Its containers are copies, so that what it adds to them doesn't reach the program.
        own = {name: copy.copy(x) if isinstance(x, list | dict | set) else x for name, x in vars(module).items()}
        vars(double).update(own, _modules=module._modules | children)
        return double

    def _build(self, module: torch.nn.Module, prefix: str, indent: str) -> str:
        kind = self._import(type(module))
        self._classes[prefix.removesuffix(".")] = ":".join(home_of(type(module))[:2])
        children, attributes = _children(module), {}
        held = held_by(module)
        asked = sorted(path.removeprefix(prefix) for path in self._read if path.startswith(prefix))
        unset = [name for name in asked if name not in held and name not in _BOOKKEEPING and "." not in name]
        self._unset += [prefix + x for x in unset if x[:2] != "__" and not callable(getattr(type(module), x, None))]
        for name, value in held.items():
            if name in children:
                attributes[name] = self._build(value, f"{prefix}{name}.", indent + "    ")
            elif prefix + name not in self._read or name in _BOOKKEEPING:
                continue
            elif isinstance(value, torch.Tensor):
                if not is_dense(value):
                    raise Unfit(f"its {prefix}{name} is not a plain tensor")
                self.weights[prefix + name], attributes[name] = value, "_INPUT"
            else:
                spelt = self._import(value) if inspect.isroutine(value) else literal(value)
                self._settings[prefix + name] = attributes[name] = spelt
                self.holds_sizes |= type(value) in (int, tuple, list, torch.Size)
        if not children:
            return f"_with({kind}, {_dict(attributes.items())})"
        lines = "".join(f"{indent}{name!r}: {code},\n" for name, code in attributes.items())
        return f"_with({kind}, {{\n{lines}{indent[4:]}}})"

    def _import(self, thing: Any) -> str:
        name = getattr(thing, "__name__", "")
        home, name, root = ("torch", name, None) if getattr(torch, name, None) is thing else home_of(thing)
        self.pythonpath += [root] if root and root not in self.pythonpath else []
        return self._imports.setdefault((home, name), fresh_name(name, {*_RESERVED, *self._imports.values()}))


def _state(module: torch.nn.Module) -> list[Any]:
    """All that it and its children hold, and the items of their containers."""
    state = []
    for value in vars(module).values():
        items = value.values() if isinstance(value, dict) else value if isinstance(value, list | set) else ()
        state += [value, *items]
    return state + [each for child in _children(module).values() for each in _state(child)]


def _children(module: torch.nn.Module) -> dict[str, torch.nn.Module]:
    """`named_children` would leave out one that is held twice."""
    return {name: child for name, child in module._modules.items() if child is not None}


def _dict(items: Iterable[tuple[str, str]]) -> str:
    return "{" + ", ".join(f"{key!r}: {code}" for key, code in items) + "}"
