"""The pieces of a task's public function, which has the reference's signature."""

from dataclasses import dataclass
from typing import Any

from autoforge.export.literals import one_line
from autoforge.export.runtime import table
from autoforge.export.runtime.domain import ScalarInput, TensorInput
from autoforge.export.runtime.findings import Findings, Parameter
from autoforge.task.model import Task

_TENSOR, _ANY = "torch.Tensor", "typing.Any"


@dataclass(frozen=True)
class Signature:
    exported: table.Task
    findings: Findings
    task: Task

    @property
    def name(self) -> str:
        return self.exported.name

    @property
    def layer_name(self) -> str:
        return self.name.title().replace("_", "")

    @property
    def operator(self) -> str:
        return f"_op_{self.name}"

    @property
    def description(self) -> str:
        return self.task.description or f"The reference {self.task.reference.name}, by the fastest verified kernel."

    @property
    def input_names(self) -> list[str]:
        return [parameter.name for parameter in self.findings.parameters[: len(self.task.inputs)]]

    @property
    def parameters(self) -> list[str]:
        own, specs, written = self.findings.parameters, list(self.exported.domain.inputs.values()), list[str]()
        kinds = [None, *(parameter.kind for parameter in own), None]
        for at, parameter in enumerate(own):
            written += ["*"] * (parameter.kind == "KEYWORD_ONLY" != kinds[at])
            written.append(self._declared(parameter, _annotation(specs[at]) if at < len(specs) else _ANY))
            written += ["/"] * (parameter.kind == "POSITIONAL_ONLY" != kinds[at + 2])
        return written

    @property
    def returns(self) -> str:
        return _result_annotation(self.exported.returns)

    @property
    def call(self) -> str:
        others = self.findings.parameters[len(self.task.inputs) :]
        options = [f"**{each.name}" if each.kind == "VAR_KEYWORD" else f"{each.name}={each.name}" for each in others]
        return f"{self.operator}{'.with_options' * bool(options)}({', '.join([*self.input_names, *options])})"

    def _declared(self, parameter: Parameter, annotation: str) -> str:
        if not parameter.has_default:
            return f"{'**' * (parameter.kind == 'VAR_KEYWORD')}{parameter.name}: {annotation}"
        default = parameter.default or f"{self.operator}.default({one_line(parameter.name)})"
        widened = " | None" * (default == "None" and annotation != _ANY and not annotation.endswith("None"))
        return f"{parameter.name}: {annotation}{widened} = {default}"


def _annotation(spec: TensorInput | ScalarInput) -> str:
    if isinstance(spec, TensorInput):
        return _TENSOR
    kind, is_list, _ = spec.schema.removesuffix("?").partition("[")
    return (f"typing.Sequence[{kind}]" if is_list else kind) + " | None" * spec.schema.endswith("?")


def _result_annotation(outline: Any) -> str:
    if isinstance(outline, tuple) and outline:
        return f"tuple[{', '.join(map(_result_annotation, outline))}]"
    return "None" if outline is None else _TENSOR if isinstance(outline, str | int) else _ANY
