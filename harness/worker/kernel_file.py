"""Loads a kernel file and holds it to its contract."""

import ast
import contextlib
import inspect
import sys
from collections.abc import Callable
from typing import Annotated, Any

from pydantic import Field, StrictBool, StrictFloat, StrictInt, StrictStr, TypeAdapter, ValidationError

from autoforge.errors import suggest
from autoforge.harness.functions import leaves, run_as_module
from autoforge.harness.protocol import MAIN_FILE, Fault, Signature, Start
from autoforge.harness.triton_private.pins import pinned
from autoforge.harness.worker.program import Program
from autoforge.records import NO_BACKWARD, NOT_SERVED, RULED_OUT, Config, Interface, is_launch_key
from autoforge.sources import canonical

MAX_CHOICES = 10_000
_Scalar = StrictBool | StrictInt | Annotated[StrictFloat, Field(allow_inf_nan=False)] | StrictStr | None
_VALUE: TypeAdapter[Any] = TypeAdapter(_Scalar | Annotated[tuple[_Scalar, ...], Field(strict=True)])


class KernelFile:
    def __init__(self, start: Start) -> None:
        assert start.kernel
        self._start, self._files = start, start.kernel
        # A trusted kernel may need more of its project than the Python files that were copied.
        sys.path[:0] = map(str, [*(self._files.roots if self._files.trusted else ()), self._files.folder])
        self._module = run_as_module("__kernel__", self._files.folder / MAIN_FILE, self._files.original)
        self.interface = self._interface()

    def declines(self, config: Config, signature: Signature) -> str | None:
        """Why the kernel doesn't offer itself at this size, if it doesn't."""
        if signature.phase == "backward" and not self.interface.has_backward:
            return NO_BACKWARD
        serves, valid = getattr(self._module, "serves", None), getattr(self._module, "valid", None)
        if serves and not serves(dict(signature.values), self._start.environment.gpu):
            return NOT_SERVED
        if valid and not valid(self._keywords(config), dict(signature.values)):
            return RULED_OUT
        return None

    def program(self, config: Config, phase: str, inputs: list[Any], grad_outputs: Callable[[Any], Any]) -> Program:
        module, keywords = self._module, self._keywords(config)
        pins = {name: keywords.pop(name) for name in list(keywords) if is_launch_key(name)}

        def call(function: Callable[..., Any], *arguments: Any) -> Any:
            with pinned(pins) if pins else contextlib.nullcontext():
                return function(*arguments, *inputs, **keywords)

        if phase == "forward":
            return Program(lambda _: call(module.run))

        def backward(state: Any) -> Any:
            output, saved = state
            return [*leaves(output), *leaves(call(module.backward, grad_outputs(output), saved))]

        return Program(backward, setup=lambda: call(module.forward))

    def _keywords(self, config: Config) -> Config:
        merged = self.interface.default | config
        return {name: tuple(value) if isinstance(value, list) else value for name, value in merged.items()}

    def _interface(self) -> Interface:
        run, names = getattr(self._module, "run", None), self._start.input_names
        if not callable(run):
            raise self._mistake("run", "`run` is not a function")
        signature = inspect.signature(run)
        try:
            bound = signature.bind(*names)
        except TypeError as error:
            raise self._mistake(
                "run", f"`run` must take ({', '.join(names)}), and keywords with defaults: {error}"
            ) from None
        keywords = {name: param for name, param in signature.parameters.items() if name not in bound.arguments}
        default = {name: _plain(param.default) for name, param in keywords.items() if _is_value(param.default)}
        space = self._space()
        takes_any = any(param.kind is param.VAR_KEYWORD for param in keywords.values())
        for name, choices in space.items():
            if name not in keywords and not takes_any and not is_launch_key(name):
                raise self._mistake("SPACE", f"SPACE has '{name}', which `run` doesn't take. {suggest(name, keywords)}")
            default.setdefault(name, None if is_launch_key(name) else choices[0])
        for name in ("valid", "serves", "forward", "backward"):
            if hasattr(self._module, name) and not callable(getattr(self._module, name)):
                raise self._mistake(name, f"`{name}` must be a function")
        return Interface(space, default, hasattr(self._module, "forward") and hasattr(self._module, "backward"))

    def _space(self) -> dict[str, list[Any]]:
        space = getattr(self._module, "SPACE", {})
        if not isinstance(space, dict) or not all(isinstance(name, str) for name in space):
            raise self._mistake("SPACE", 'SPACE must map names to lists, as in {"BLOCK": [64, 128]}')
        for name, choices in space.items():
            if not isinstance(choices, list | tuple | range) or not 0 < len(choices) <= MAX_CHOICES:
                raise self._mistake("SPACE", f"SPACE['{name}'] must be a list of 1 to {MAX_CHOICES:,} values")
            if not all(map(_is_value, choices)):
                raise self._mistake("SPACE", f"SPACE['{name}'] may hold numbers, booleans, strings, None and tuples")
        return {name: list({canonical(v): _plain(v) for v in choices}.values()) for name, choices in space.items()}

    def _mistake(self, name: str, cause: str) -> Fault:
        lines = [
            node.lineno
            for node in ast.walk(ast.parse((self._files.folder / MAIN_FILE).read_text("utf-8")))
            if (isinstance(node, ast.FunctionDef) and node.name == name)
            or (isinstance(node, ast.Name) and node.id == name and isinstance(node.ctx, ast.Store))
        ]
        return Fault(f"{self._files.name}:{min(lines, default=1)}: {cause}", "static")


def _is_value(value: object) -> bool:
    try:
        _VALUE.validate_python(value)
    except ValidationError:
        return False
    return True


def _plain(value: Any) -> Any:
    return list(value) if isinstance(value, tuple) else value
