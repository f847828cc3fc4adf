"""Turns a definition's axes and constraints into a task's dims, expressions and relations."""

import ast
import re
from collections.abc import Mapping

from autoforge.errors import UsageError, suggest
from autoforge.importing.definition import ConstantAxis, Definition, DerivedAxis
from autoforge.task.expr import Expr

_EXTENT = re.compile(r"(\w+)\.shape\[(-?\d+)\]")
_LAST_VALUE = re.compile(r"(\w+)\[-1\](?:\.item\(\))?")


class Axes:
    def __init__(self, definition: Definition, name_constants: bool) -> None:
        """Without `name_constants`, constant axes become numbers, which no check can shrink."""
        self._definition, axes = definition, definition.axes
        constants = {name: axis.value for name, axis in axes.items() if isinstance(axis, ConstantAxis)}
        self.pinned = constants if name_constants else {}
        self.variable = [name for name, axis in axes.items() if axis.type == "var"]
        self.where: list[str] = []
        self.totals: dict[str, str] = {}  # the inputs that are offsets, with the axis at which each one ends
        self.unexpressed: list[str] = []
        self._formulas = {name: str(value) for name, value in constants.items() if not name_constants}
        self._formulas |= {name: axis.expression for name, axis in axes.items() if isinstance(axis, DerivedAxis)}
        for constraint in definition.constraints or []:
            self._read(constraint)
        self.where = [relation for relation in map(self.expand, self.where) if isinstance(relation, str)]

    def expand(self, written: str | int) -> str | int:
        """An expression of axes in terms of the task's dims, or the number that it comes to."""
        try:
            expr = Expr.parse(written)
            for _ in range(len(self._formulas)):
                expr = Expr.parse(ast.unparse(_Substitution(self._formulas).visit(ast.parse(expr.text))))
            for name in sorted(expr.names - {*self.variable, *self.pinned}):
                known = self._definition.axes
                raise ValueError("it depends on itself" if name in known else f"no such axis. {suggest(name, known)}")
            return expr.text if expr.names else int(expr.value({}))
        except (ValueError, SyntaxError) as error:
            raise UsageError(f"{self._definition.name}: '{written}': {str(error).rstrip('.')}.") from None

    def extent(self, written: str | int, dims: Mapping[str, int]) -> int:
        try:
            return Expr.parse(self.expand(written)).count({**self.pinned, **dims})
        except ValueError as error:
            raise UsageError(f"{self._definition.name}: {error}.") from None

    def _read(self, constraint: str) -> None:
        text = _EXTENT.sub(self._axis_at, constraint)
        sides = [side.strip() for side in text.split("==")]
        pairs = [sides, sides[::-1]] if len(sides) == 2 else []
        for one, other in pairs:
            last = _LAST_VALUE.fullmatch(other)
            if last and last[1] in self._definition.inputs and one in self._definition.axes:
                self.totals[last[1]] = one
                return
        if not self._is_of_axes(text):
            self.unexpressed.append(constraint)
            return
        if len({Expr.parse(side).text for pair in pairs for side in pair if self._is_of_axes(side)}) == 1:
            return  # it repeats what a shape says
        for one, other in pairs:
            if one in self.variable and self._is_of_axes(other) and one not in Expr.parse(self.expand(other)).names:
                self.variable.remove(one)
                self._formulas[one] = other
                return
        self.where.append(text)

    def _is_of_axes(self, text: str) -> bool:
        try:
            return Expr.parse(text).names <= self._definition.axes.keys()
        except ValueError:
            return False

    def _axis_at(self, found: re.Match[str]) -> str:
        tensor = (self._definition.inputs | self._definition.outputs).get(found[1])
        shape, index = (tensor and tensor.shape) or [], int(found[2])
        return str(shape[index]) if -len(shape) <= index < len(shape) else found[0]


class _Substitution(ast.NodeTransformer):
    def __init__(self, formulas: Mapping[str, str]) -> None:
        self._formulas = formulas

    def visit_Name(self, node: ast.Name) -> ast.expr:
        return ast.parse(self._formulas.get(node.id, node.id).strip(), mode="eval").body
