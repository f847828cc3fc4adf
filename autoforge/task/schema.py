"""The keys of a task file, and the form of each value."""

import keyword
import re
import unicodedata
from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainValidator,
    ValidationError,
    model_validator,
)

from autoforge.errors import suggest
from autoforge.task.document import Document, Location
from autoforge.task.dtypes import dtype_name
from autoforge.task.expr import Expr

T = TypeVar("T")
M = TypeVar("M", bound=BaseModel)


def _as_list(value: Any) -> Any:
    return value if isinstance(value, list) else [] if value is None else [value]


def _expressions(value: Any) -> list[Any]:
    """Rejoin an unquoted `cdiv(K, 128)`, which YAML splits at its comma."""
    items: list[Any] = []
    for item in _as_list(value):
        if items and str(items[-1]).count("(") > str(items[-1]).count(")"):
            items[-1] = f"{items[-1]}, {item}"
        else:
            items.append(item)
    return items


def _layouts(value: Any) -> list[Any]:
    """One list of strides, or several layouts."""
    items = _as_list(value)
    if not any(isinstance(item, list) or item == "contiguous" for item in items):
        items = [items]
    return [[] if item == "contiguous" else _expressions(item) for item in items]


def whole_number(value: Any) -> int:
    """An integer, which may be written as a constant expression such as `2**16`."""
    try:
        expr = Expr.parse(value)
        if not expr.names and not isinstance(value, bool):
            return expr.count({})
    except ValueError:
        pass
    raise ValueError(f"expected a whole number that is not negative, and found {value!r}")


def _identifier(value: Any) -> str:
    if not isinstance(value, str) or not value.isidentifier() or keyword.iskeyword(value):
        raise ValueError(f"{value!r} can't be a name: use letters, digits and underscores, as in Python")
    return value


def _task_name(value: Any) -> str:
    name = unicodedata.normalize("NFC", value).strip() if isinstance(value, str) else ""
    if not re.fullmatch(r"\w[\w .-]{0,99}", name):
        raise ValueError(f"{value!r} can't be a task's name: use up to 100 letters, digits, spaces, '_', '-' and '.'")
    return name


def _text(value: Any) -> Any:
    return str(value) if isinstance(value, int | float) else value


Listed = Annotated[list[T], BeforeValidator(_as_list)]
Table = Annotated[dict[str, T], BeforeValidator(lambda value: {} if value is None else value)]
Expression = Annotated[Expr, PlainValidator(Expr.parse)]
Dtype = Annotated[str, PlainValidator(dtype_name)]
Whole = Annotated[int, PlainValidator(whole_number)]
Name = Annotated[str, PlainValidator(_identifier)]


class Form(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True)

    @classmethod
    def expand(cls, written: Any) -> Any:
        """The mapping that a short form stands for."""
        return written

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, written: Any) -> Any:
        written = cls.expand(written)
        for key in written if isinstance(written, dict) else ():
            if key not in cls.model_fields:
                raise _UnknownKey(key, suggest(key, cls.model_fields))
        return written


class _UnknownKey(ValueError):
    def __init__(self, key: str, advice: str) -> None:
        if ":" in key:
            advice = "Put a space after the colon."
        elif key.endswith(")"):
            advice = "Write a list in square brackets, as in [M, N]."
        super().__init__(f"unknown key '{key}'. {advice}")
        self.key = key


class TensorForm(Form):
    shape: Annotated[list[str | int], BeforeValidator(_expressions)]
    dtype: Dtype | None = None
    strides: Annotated[list[list[Expression]], BeforeValidator(_layouts)] = [[]]
    min: Expression | None = None
    max: Expression | None = None
    finite: bool = False


class ScalarForm(Form):
    values: Annotated[Listed[Any], Field(min_length=1)]


class DimForm(Form):
    min: Whole = 1
    max: Whole | None = None
    multiple_of: Annotated[Whole, Field(gt=0)] = 1
    values: Annotated[list[Whole], Field(min_length=1)] | None = None

    @classmethod
    def expand(cls, written: Any) -> Any:
        if written is None:
            return {}
        return written if isinstance(written, dict) else {"values": _as_list(written)}

    @model_validator(mode="after")
    def _not_empty(self) -> Self:
        if self.max is not None and self.max // self.multiple_of * self.multiple_of < self.min:
            raise ValueError(f"no multiple of {self.multiple_of} lies between min {self.min} and max {self.max}")
        return self


class RivalForm(Form):
    function: str
    prepare: str | None = None

    @classmethod
    def expand(cls, written: Any) -> Any:
        return {"function": written} if isinstance(written, str) else written


class ToleranceForm(Form):
    rel_rms: Annotated[float, Field(gt=0, lt=1)] | None = None
    compare: str | None = None

    @classmethod
    def expand(cls, written: Any) -> Any:
        return {"compare": written} if isinstance(written, str) else written

    @model_validator(mode="after")
    def _one_rule(self) -> Self:
        if (self.rel_rms is None) == (self.compare is None):
            raise ValueError("give either rel_rms or compare")
        return self


class WorkloadForm(Form):
    """The keys of a workload that are neither dims nor scalar inputs."""

    dtype: Dtype | None = None
    weight: Annotated[float, Field(gt=0, allow_inf_nan=False)] = 1.0
    phase: Literal["forward", "backward"] = "forward"
    label: Annotated[str | None, BeforeValidator(_text)] = None


class SolvesForm(Form):
    kernelbench: str | None = None
    flashinfer: str | None = None


class TaskForm(Form):
    name: Annotated[str, PlainValidator(_task_name)]
    description: str = ""
    solves: SolvesForm | None = None
    reference: str
    inputs: Annotated[dict[Name, Any], Field(min_length=1)]
    dims: Table[DimForm] = {}
    dtypes: Listed[Dtype] = []
    where: Annotated[list[Expression], BeforeValidator(_expressions)] = []
    workloads: Annotated[Listed[dict[str, Any]], Field(min_length=1)]
    cases: Table[dict[str, Any]] = {}
    seeds: Listed[str] = []
    pythonpath: Listed[str] = []
    data: Listed[str] = []
    generator: str | None = None
    oracle: str | None = None
    mutates: Listed[str] = []
    grad: Listed[str] = []
    baselines: Table[RivalForm] = {}
    yardsticks: Table[RivalForm] = {}
    flops: Expression | None = None
    bytes: Expression | None = None
    allow: Listed[str] = []
    tolerance: ToleranceForm | None = None
    deterministic: bool = False
    share: Annotated[float, Field(gt=0, le=1)] | None = None


def validate(form: type[M], written: Any, document: Document, at: Location = ()) -> M:
    """The value as a form, or the first mistake in it with its line."""
    try:
        return form.model_validate(written)
    except ValidationError as error:
        first = error.errors()[0]
    location = [*at, *first["loc"]]
    raised = first.get("ctx", {}).get("error")
    cause = str(raised or first["msg"].replace("Input should be", "expected"))
    if first["type"] == "missing":
        cause = f"the key '{location.pop()}' is missing"
    elif first["type"] in ("model_type", "dict_type"):
        cause = f"expected keys and values, as in {{key: value}}, and found {_brief(first['input'])}"
    elif first["type"] == "too_short":
        cause = "at least one entry is needed"
    elif not raised:
        cause += f", and found {_brief(first['input'])}"
    path = ".".join(step for step in location if isinstance(step, str) and step not in ("[key]", "str"))
    if isinstance(raised, _UnknownKey):
        location.append(raised.key)
    raise document.error(location, f"{path}: {cause}" if path else cause)


def _brief(value: object) -> str:
    text = "nothing" if value is None else repr(value)
    return text if len(text) <= 60 else text[:57] + "..."
