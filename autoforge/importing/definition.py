"""Reads the definitions and workloads of FlashInfer-Bench and SOL-ExecBench, whose formats are close relatives."""

import json
import keyword
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

from pydantic import AfterValidator, BaseModel, Field, NonNegativeInt, ValidationError

from autoforge.errors import UsageError
from autoforge.sources import read_text

M = TypeVar("M", bound=BaseModel)


def _identifier(name: str) -> str:
    if not name.isidentifier() or keyword.iskeyword(name):
        raise ValueError(f"{name!r} can't be a name in Python")
    return name


Name = Annotated[str, AfterValidator(_identifier)]


class ConstantAxis(BaseModel):
    type: Literal["const"]
    value: NonNegativeInt


class VariableAxis(BaseModel):
    type: Literal["var"]


class DerivedAxis(BaseModel):
    type: Literal["expr"]
    expression: str


class Tensor(BaseModel):
    shape: list[str | int] | None = None  # None is a Python scalar
    dtype: str


class Definition(BaseModel):
    name: str
    op_type: str | None = None
    description: str | None = None
    axes: dict[Name, Annotated[ConstantAxis | VariableAxis | DerivedAxis, Field(discriminator="type")]]
    inputs: dict[Name, Tensor]
    outputs: dict[str, Tensor]
    constraints: list[str] | None = None
    reference: str
    custom_inputs_entrypoint: Name | None = None

    @property
    def suits_flashinfer(self) -> bool:
        """Whether it does without all that only SOL-ExecBench allows."""
        has_derived_axes = any(isinstance(axis, DerivedAxis) for axis in self.axes.values())
        return bool(self.op_type) and not has_derived_axes and not self.custom_inputs_entrypoint


class Drawn(BaseModel):
    type: Literal["random", "custom"]


class Given(BaseModel):
    type: Literal["scalar"]
    value: bool | int | float


class Recorded(BaseModel):
    type: Literal["safetensors"]
    path: str
    tensor_key: str


class Workload(BaseModel):
    axes: dict[str, NonNegativeInt]
    inputs: dict[str, Annotated[Drawn | Given | Recorded, Field(discriminator="type")]] = {}
    tolerance: dict[str, Any] | None = None


def read_definition(path: Path) -> Definition:
    return _validate(Definition, _parse(read_text(path), path, 0), f"{path}")


def find_workloads(definition: Path) -> Path | None:
    """Beside the definition, as SOL-ExecBench has them, or in the tree that mirrors `definitions`."""
    path = definition.absolute()
    places = [path.with_suffix(".jsonl"), path.with_name("workload.jsonl")]
    for folder in path.parents:
        if folder.name == "definitions":
            mirrored = path.relative_to(folder).with_suffix(".jsonl")
            places += [folder.parent / tree / mirrored for tree in ("workloads", "traces/workloads")]
    return next((place for place in places if place.is_file()), None)


def read_workloads(path: Path, definition: str) -> list[Workload]:
    """Each line is a workload, or a trace that holds one. Traces of other definitions are passed over."""
    workloads = []
    for before, line in enumerate(read_text(path).split("\n")):
        if line.strip(" \t\x1a"):
            written = _parse(line, path, before)
            is_trace = isinstance(written, dict) and "workload" in written
            if not is_trace or written.get("definition", definition) == definition:
                workloads.append(
                    _validate(Workload, written["workload"] if is_trace else written, f"{path}:{before + 1}")
                )
    if not workloads:
        raise UsageError(f"{path} has no workload for {definition}.")
    return workloads


def _parse(text: str, path: Path, lines_before: int) -> Any:
    try:
        return json.loads(text.rstrip("\x1a"))
    except json.JSONDecodeError as error:
        is_pointer = text.startswith("version https://git-lfs")
        cause = "this is a Git LFS pointer. Run `git lfs pull`" if is_pointer else f"this is not JSON: {error.msg}"
        raise UsageError(f"{path}:{lines_before + error.lineno}: {cause}.") from None


def _validate(form: type[M], written: Any, place: str) -> M:
    try:
        return form.model_validate(written)
    except ValidationError as error:
        first = error.errors()[0]
    at = ".".join(str(part) for part in first["loc"] if part != "[key]")
    words = first["msg"].removeprefix("Value error, ")
    cause = f"the key '{at}' is missing" if first["type"] == "missing" else f"{at or 'it'}: {words}"
    raise UsageError(f"{place}: this is not a {form.__name__.lower()} of FlashInfer-Bench or SOL-ExecBench: {cause}.")
