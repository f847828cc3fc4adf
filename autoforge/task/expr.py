"""The arithmetic of task files. An expression is parsed and walked, never evaluated by Python."""

import ast
import operator
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from autoforge.errors import suggest

MAX_LENGTH = 500
MAX_BITS = 256


def _power(base: int, exponent: int) -> Any:
    if abs(exponent) * int(abs(base)).bit_length() > MAX_BITS:
        raise OverflowError("the power is too large")
    return base**exponent


def _numeric(operation: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    def checked(left: Any, right: Any) -> Any:
        if not isinstance(left, int | float) or not isinstance(right, int | float):
            raise TypeError("arithmetic needs numbers")
        return operation(left, right)

    return checked


_OPERATORS: dict[type[ast.AST], Callable[..., Any]] = {
    ast.Add: _numeric(operator.add),
    ast.Sub: _numeric(operator.sub),
    ast.Mult: _numeric(operator.mul),
    ast.Div: _numeric(operator.truediv),
    ast.FloorDiv: _numeric(operator.floordiv),
    ast.Mod: _numeric(operator.mod),
    ast.Pow: _numeric(_power),
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
    ast.Not: operator.not_,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.In: lambda item, items: item in items,
    ast.NotIn: lambda item, items: item not in items,
}
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "cdiv": lambda a, b: -(-a // b),
    "min": min,
    "max": max,
    "next_power_of_2": lambda n: 1 << max(int(n) - 1, 0).bit_length(),
}
_SYNTAX = (
    *(ast.Constant, ast.Name, ast.Load, ast.Call, ast.Tuple, ast.List, ast.IfExp, ast.Compare),
    *(ast.BinOp, ast.UnaryOp, ast.BoolOp, ast.And, ast.Or, *_OPERATORS),
)


@dataclass(frozen=True)
class Expr:
    text: str
    names: frozenset[str] = field(compare=False, repr=False)
    tree: ast.expr = field(compare=False, repr=False)

    @classmethod
    def parse(cls, written: object) -> "Expr":
        text = str(written).strip()
        if len(text) > MAX_LENGTH:
            raise ValueError(f"an expression may have at most {MAX_LENGTH} characters")
        try:
            tree = ast.parse(text, mode="eval").body
            spelling = ast.unparse(tree)
        except (SyntaxError, ValueError, RecursionError, MemoryError):
            raise ValueError(f"'{text}' is not an expression") from None
        called = []
        for node in ast.walk(tree):
            if not isinstance(node, _SYNTAX):
                raise ValueError(f"'{text}' may only use numbers, names, arithmetic and comparisons")
            if isinstance(node, ast.Call):
                if (name := ast.unparse(node.func)) not in _FUNCTIONS:
                    raise ValueError(f"unknown function '{name}'. {suggest(name, _FUNCTIONS)}")
                called.append(node.func)
        names = frozenset(node.id for node in ast.walk(tree) if isinstance(node, ast.Name) and node not in called)
        return cls(spelling, names, tree)

    def value(self, values: Mapping[str, Any]) -> Any:
        try:
            return _walk(self.tree, values)
        except (ArithmeticError, TypeError, ValueError) as error:
            raise ValueError(f"'{self.text}' can't be worked out: {error}") from None

    def count(self, values: Mapping[str, Any]) -> int:
        """The value, which must be a size."""
        value = self.value(values)
        if not isinstance(value, int | float) or not 0 <= value < 1 << 63 or value != int(value):
            raise ValueError(f"'{self.text}' gives {value}, which is not a size")
        return int(value)


def _walk(node: ast.expr, values: Mapping[str, Any]) -> Any:
    match node:
        case ast.Constant(value):
            return value
        case ast.Name(name):
            return values[name]
        case ast.Tuple(items) | ast.List(items):
            return [_walk(item, values) for item in items]
        case ast.BinOp(left, op, right):
            return _OPERATORS[type(op)](_walk(left, values), _walk(right, values))
        case ast.UnaryOp(op, operand):
            return _OPERATORS[type(op)](_walk(operand, values))
        case ast.BoolOp(op, operands):
            return (all if isinstance(op, ast.And) else any)(_walk(operand, values) for operand in operands)
        case ast.IfExp(test, body, otherwise):
            return _walk(body if _walk(test, values) else otherwise, values)
        case ast.Compare(first, ops, rest):
            terms = [_walk(term, values) for term in (first, *rest)]
            return all(_OPERATORS[type(op)](a, b) for op, a, b in zip(ops, terms, terms[1:], strict=False))
        case ast.Call(ast.Name(name), arguments):
            return _FUNCTIONS[name](*(_walk(argument, values) for argument in arguments))
    raise AssertionError(f"parse let {ast.dump(node)} through")
