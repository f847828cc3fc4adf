"""A task from a FlashInfer-Bench or SOL-ExecBench definition and its workloads."""

import itertools
import re
from pathlib import Path
from typing import Any

import safetensors.torch
import torch

from autoforge.errors import UsageError, counted, suggest
from autoforge.harness.functions import first_lines
from autoforge.importing import code
from autoforge.importing.axes import Axes
from autoforge.importing.definition import (
    Definition,
    Given,
    Recorded,
    Workload,
    find_workloads,
    read_definition,
    read_workloads,
)
from autoforge.importing.draft import REFERENCE_FILE, Draft, dim_entry, is_scalar, task_name, tensor_entry
from autoforge.importing.probe import recordings
from autoforge.importing.probe.checking import check
from autoforge.importing.process import Checked
from autoforge.importing.request import Request
from autoforge.task.dtypes import ITEM_BYTES, is_float
from autoforge.task.model import spell

RECORDINGS_FILE = "recorded.safetensors"
_INDEX_NAME = re.compile(r"indices|index|idx|table|positions|slots?$")
_RANDOM_INTEGERS = (-1024, 1023)  # as both benchmarks draw those wider than a byte


def import_definition(request: Request) -> Checked:
    path = Path(request.source).expanduser()
    path = path / "definition.json" if path.is_dir() else path
    definition = read_definition(path)
    _check_inputs(definition, request.values)
    typed = {name: value for name, value in request.values.items() if name in definition.axes}
    file = None if typed else request.workloads or find_workloads(path)
    workloads = read_workloads(file, definition.name) if file else [Workload(axes=typed)]
    # With no GPU, a dim is shrunk for the interpreter and a number is not. Many references assert their constants.
    for name_constants in (True, False):
        importer = _Importer(definition, Axes(definition, name_constants), request.values)
        for workload in workloads:
            importer.add(workload, file or path)
        checked = check(importer.draft(path))
        if not checked.failure and importer.tolerates_shrinking():
            break
    return checked


def _check_inputs(definition: Definition, values: dict[str, Any]) -> None:
    for name, tensor in (definition.inputs | definition.outputs).items():
        if tensor.dtype not in ITEM_BYTES:
            raise UsageError(
                f"{definition.name}: {name} is {tensor.dtype}, and a task takes: {', '.join(ITEM_BYTES)}. "
                "Declare packed values as int8, and unpack them in the reference."
            )
    variable = [name for name, axis in definition.axes.items() if axis.type == "var"]
    scalars = [name for name, tensor in definition.inputs.items() if tensor.shape is None]
    for name, value in values.items():
        if name not in variable + scalars:
            advice = suggest(name, variable + scalars)
            raise UsageError(f"'{name}' is neither a variable axis nor a scalar input of {definition.name}. {advice}")
        if not is_scalar(value) or (name in variable and not (type(value) is int and value >= 0)):
            raise UsageError(f"{name} takes a {'whole ' * (name in variable)}number.")


class _Importer:
    def __init__(self, definition: Definition, axes: Axes, values: dict[str, Any]) -> None:
        self._definition, self._axes, self._values = definition, axes, values
        self._shapes = {name: t.shape for name, t in definition.inputs.items() if t.shape is not None}
        self._workloads: dict[str, dict[str, Any]] = {}
        self._recorded: dict[str, list[tuple[dict[str, int], torch.Tensor]]] = {}
        self._missing: dict[str, str] = {}
        self._custom: dict[str, None] = {}
        self._repeats, self._impossible, self._has_tolerance = 0, 0, False

    def add(self, workload: Workload, file: Path) -> None:
        if unset := [name for name in self._axes.variable if name not in workload.axes]:
            raise UsageError(
                f"{file}: no size is given for {', '.join(unset)}. Name a workloads file with --workloads, "
                f"or give the sizes, as in {' '.join(f'{name}=64' for name in unset)}."
            )
        dims = {name: workload.axes[name] for name in self._axes.variable}
        for name, value in workload.axes.items():
            if name in self._definition.axes and value != (implied := self._axes.extent(name, dims)):
                raise UsageError(f"{file}: at {spell(dims)}, {name} is {value}, and the definition implies {implied}.")
        if self._indexes_nothing(dims):
            self._impossible += 1
            return
        kinds = {name: spec.type for name, spec in workload.inputs.items()}
        is_custom = self._definition.custom_inputs_entrypoint
        self._custom |= {
            name: None for name in self._definition.inputs if is_custom and kinds.get(name, "custom") == "custom"
        }
        scalars = {
            name: self._scalar(name, workload, dims) for name in self._definition.inputs if name not in self._shapes
        }
        self._has_tolerance |= bool(workload.tolerance)
        is_new_size = not any(dims.items() <= other.items() for other in self._workloads.values())
        self._repeats += spell(dims | scalars) in self._workloads
        self._workloads[spell(dims | scalars)] = dims | scalars
        for name, spec in workload.inputs.items():
            if isinstance(spec, Recorded) and name in self._shapes and is_new_size:
                self._record(name, spec, dims, file)

    def tolerates_shrinking(self) -> bool:
        """The check only meets the shrunk sizes of one draw, so a reference that names a constant is not trusted."""
        numbers = {int(number) for number in re.findall(r"\b\d+\b", self._definition.reference)}
        return not any(value in numbers for value in self._axes.pinned.values() if value > 2)

    def draft(self, path: Path) -> Draft:
        workloads, axes = list(self._workloads.values()), self._axes
        if not workloads:
            raise UsageError(f"{path}: every workload has indices into a tensor that has no rows.")
        first = workloads[0]
        inputs = {name: self._tensor(name) if name in self._shapes else first[name] for name in self._definition.inputs}
        extents = {name: [workload[name] for workload in workloads] for name in axes.variable}
        dims: dict[str, Any] = {name: dim_entry(min(1, *seen), max(seen)) for name, seen in extents.items()}
        generated = self._generated()
        files = {REFERENCE_FILE: code.render("definition", source=self._definition.reference, **generated)}
        if self._recorded:
            files[RECORDINGS_FILE] = safetensors.torch.save(
                {
                    ",".join(f"{axis}={extent}" for axis, extent in size.items()) + f"/{name}": tensor
                    for name, seen in self._recorded.items()
                    for size, tensor in seen
                }
            )
        has_generator = any(generated[part] for part in ("entrypoint", "offsets", "indices", "recorded"))
        return Draft(
            task_name(self._definition.name),
            f"the definition {path.name}",
            REFERENCE_FILE,
            "run",
            inputs,
            dims | {name: [value] for name, value in axes.pinned.items()},
            [{key: value for key, value in each.items() if key in dims or value != first[key]} for each in workloads],
            where=axes.where + self._relations(list(generated["offsets"]), list(generated["indices"])),
            description=self._definition.description or "",
            solves={"flashinfer": self._definition.name} if self._definition.suits_flashinfer else {},
            generator="structured_inputs" if has_generator else None,
            files=files,
            notes=self._notes(generated),
        )

    def _relations(self, offsets: list[str], indices: list[str]) -> list[str]:
        """There is at least one segment. Totals, and indices and their rows, keep an order that all workloads have.

        The judge prices a case by its inputs, so it would take a huge gather from a few rows for a cheap one.
        """
        axes, workloads = self._axes, self._workloads.values()
        counts, least = [self._shapes[name][0] for name in offsets], dict.fromkeys(axes.variable, 1)
        relations = [f"{axes.expand(count)} >= 2" for count in counts if axes.extent(count, least) < 2]
        totals = itertools.combinations(dict.fromkeys(axes.totals[name] for name in offsets), 2)
        gathers = [(self._shapes[name][0], self._rows(name)) for name in indices if len(self._shapes[name]) == 1]
        for under, over in [*totals, *gathers]:
            if {under, over} <= {*axes.variable} and all(each[str(under)] <= each[str(over)] for each in workloads):
                relations.append(f"{under} <= {over}")
        return list(dict.fromkeys(relations))

    def _indexes_nothing(self, dims: dict[str, int]) -> bool:
        """Some published workloads have indices into a cache of no pages."""
        indexed = ((shape, rows) for name, shape in self._shapes.items() if (rows := self._rows(name)))
        return any(
            not self._axes.extent(rows, dims) and all(self._axes.extent(axis, dims) for axis in shape)
            for shape, rows in indexed
        )

    def _scalar(self, name: str, workload: Workload, dims: dict[str, int]) -> Any:
        spec = workload.inputs.get(name)
        if name in self._values:
            return self._values[name]
        if isinstance(spec, Given):
            return float(spec.value) if is_float(self._definition.inputs[name].dtype) else spec.value
        if name not in self._custom:
            raise UsageError(f"no workload gives a value for the scalar {name}. Give one, as in {name}=1.")
        try:
            namespace: dict[str, Any] = {"__name__": "reference"}
            exec(self._definition.reference, namespace)
            axes = {axis: self._axes.extent(axis, dims) for axis in self._definition.axes}
            return namespace[self._definition.custom_inputs_entrypoint or ""](axes, torch.device("meta"))[name]
        except Exception as error:
            cause = f"{type(error).__name__}: {first_lines(error)}"
            raise UsageError(f"the scalar {name} could not be made ({cause}). Give it, as in {name}=1.") from None

    def _record(self, name: str, spec: Recorded, dims: dict[str, int], file: Path) -> None:
        tensor = recordings.load(spec, file)
        if tensor is None:
            self._missing.setdefault(name, spec.path)
            return
        shape = [self._axes.extent(axis, dims) for axis in self._shapes[name]]
        if list(tensor.shape) != shape:
            raise UsageError(f"{spec.path} has {name} as {list(tensor.shape)}, and at {spell(dims)} it is {shape}.")
        self._recorded.setdefault(name, []).append((dims, tensor))

    def _tensor(self, name: str) -> dict[str, Any]:
        dtype, bounds = self._definition.inputs[name].dtype, list[int]()
        if self._is_wide_integer(name) and name not in {*self._axes.totals, *self._custom} and not self._rows(name):
            seen = [tensor for _, tensor in self._recorded.get(name, []) if tensor.numel()]
            bounds = [min(int(t.min()) for t in seen), max(int(t.max()) for t in seen)] if seen else [*_RANDOM_INTEGERS]
        return tensor_entry([self._axes.expand(axis) for axis in self._shapes[name]], dtype, *bounds)

    def _is_wide_integer(self, name: str) -> bool:
        return self._definition.inputs[name].dtype in ("int16", "int32", "int64")

    def _rows(self, name: str) -> str | int | None:
        """The axis that an input indexes: the first of another input, such as the pages of a cache."""
        if not self._is_wide_integer(name) or not _INDEX_NAME.search(name) or name in self._custom:
            return None
        leading = [shape[0] for shape in self._shapes.values() if len(shape) > 1 and shape[0] not in self._shapes[name]]
        seen = [(dims, int(tensor.max())) for dims, tensor in self._recorded.get(name, []) if tensor.numel()]
        fitting = [axis for axis in leading if all(top < self._axes.extent(axis, dims) for dims, top in seen)]
        in_outputs = {axis for tensor in self._definition.outputs.values() for axis in tensor.shape or []}
        return min(fitting, key=lambda axis: axis in in_outputs, default=None)

    def _generated(self) -> dict[str, Any]:
        """What the generator's template needs."""

        def python(axis: str | int) -> str:
            return code.in_python(self._axes.expand(axis))

        totals = {name: axis for name, axis in self._axes.totals.items() if len(self._shapes.get(name, [])) == 1}
        given = [name for name in self._definition.inputs if name not in self._shapes and name not in self._custom]
        return {
            "entrypoint": self._custom and self._definition.custom_inputs_entrypoint,
            "custom": [name for name in self._custom if name in self._shapes],
            "arguments": {name: python(name) for name in self._definition.axes} | {n: code.in_python(n) for n in given},
            "offsets": {
                name: (python(self._shapes[name][0]), python(axis))
                for name, axis in totals.items()
                if name not in self._custom
            },
            "indices": {
                name: (f"[{', '.join(map(python, shape))}]", python(rows))
                for name, shape in self._shapes.items()
                if name not in totals and (rows := self._rows(name))
            },
            "recorded": RECORDINGS_FILE if self._recorded else None,
            "variable": self._axes.variable,
        }

    def _notes(self, generated: dict[str, Any]) -> list[str]:
        notes = [
            f"The constraint `{constraint}` can't be written in a task. Make `structured_inputs` in {REFERENCE_FILE} "
            "keep to it, and name that as the `generator`."
            for constraint in self._axes.unexpressed
        ]
        notes += [
            f"{name} is taken to hold indices below {self._rows(name)}. If not, edit {REFERENCE_FILE}."
            for name in generated["indices"]
        ]
        if self._missing:
            notes.append(
                f"The recorded values of {', '.join(self._missing)} are not on this machine, so random ones are timed. "
                f"For the benchmark's own, download files such as {next(iter(self._missing.values()))} "
                "and run init again."
            )
        if self._repeats:
            notes.append(f"Left out, for having the sizes of an earlier one: {counted(self._repeats, 'workload')}.")
        if self._impossible:
            notes.append(f"Left out, for indexing a tensor that has no rows: {counted(self._impossible, 'workload')}.")
        if self._has_tolerance:
            notes.append("The workloads' tolerances give way to the calibrated one. For a looser one, add `tolerance`.")
        return notes
