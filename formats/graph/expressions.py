"""Numbers that follow from the sizes of a graph's arrays, and conditions on them."""

import dataclasses
import functools
import math
from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

from glueball.pyx import formulas, sizes
from glueball.pyx.formulas import FUNCTIONS, RELATIONS

# With the number of operands, where None is two or more.
ARITIES = {"+": None, "*": None, "-": 2, "/": 2, "//": 2, "%": 2, "**": 2, "sqrt": 1, "floor": 1, "ceil": 1}


@dataclasses.dataclass(frozen=True)
class SizeOf:
    """The size of an array, by its number, along an axis."""

    array: int
    axis: int


@dataclasses.dataclass(frozen=True)
class Formula:
    """One of the `ARITIES`, with Python's meaning. A power is always a float."""

    function: str
    operands: tuple[Any, ...]


Expression: TypeAlias = int | float | SizeOf | Formula


@dataclasses.dataclass(frozen=True)
class Condition:
    """What the Python between a graph's calls relied on, at `line`."""

    left: Expression
    relation: str
    right: Expression
    line: str = ""

    def holds(self, size: Callable[[SizeOf], Any]) -> bool:
        try:
            return RELATIONS[self.relation](evaluate(self.left, size), evaluate(self.right, size))
        except ValueError:  # which another condition rules out
            return False

    def text(self, name: Callable[[SizeOf], str]) -> str:
        return f"{text_of(self.left, name)} {self.relation} {text_of(self.right, name)}"


def evaluate(expression: Expression, size: Callable[[SizeOf], Any]) -> Any:
    """In a trace the sizes are Sizes, and so is the result."""
    if isinstance(expression, SizeOf):
        return size(expression)
    if not isinstance(expression, Formula):
        return expression
    name, operands = expression.function, [evaluate(operand, size) for operand in expression.operands]
    try:
        if name == "**":
            return _power(*operands)
        return FUNCTIONS[name](*operands) if len(operands) == 1 else functools.reduce(FUNCTIONS[name], operands)
    except (ArithmeticError, ValueError) as error:
        shown = ", ".join(str(x)[:24] for x in sizes.example(operands))
        raise ValueError(f"the graph computes '{name}' of {shown} from its sizes, which fails: {error}") from None


def _power(base: Any, exponent: Any) -> Any:
    """No integer, whose length a file could make grow without bound."""
    if not base > 0:
        return math.pow(base, exponent)
    return base ** (exponent * 1.0)


def sizes_in(value: object) -> Iterator[SizeOf]:
    if isinstance(value, SizeOf):
        yield value
    elif isinstance(value, Formula | Condition):
        for operand in value.operands if isinstance(value, Formula) else (value.left, value.right):
            yield from sizes_in(operand)


def is_whole(value: object) -> bool:
    if not isinstance(value, Formula):
        return type(value) in (int, SizeOf)
    if value.function in ("floor", "ceil"):
        return True
    return value.function not in ("/", "**", "sqrt") and all(map(is_whole, value.operands))


def of_formula(formula: formulas.Formula, source: Callable[[int], SizeOf]) -> Expression:
    """From a trace's formula. `source` says what a symbol stands for."""
    if formulas.is_constant(formula):
        number: float = formulas.evaluate(formula, ())
        return number
    if formula[0] == "symbol":
        return source(formula[1])
    if formula[0] != "sum":
        return Formula(formula[0], tuple(of_formula(operand, source) for operand in formula[1:]))
    terms = [
        _joined("*", [count] * (count != 1 or not factors) + [of_formula(factor, source) for factor in factors])
        for factors, count in formula[1]
    ]
    return _joined("+", terms)


def _joined(function: str, operands: list[Expression]) -> Expression:
    return operands[0] if len(operands) == 1 else Formula(function, tuple(operands))


def text_of(expression: Expression, name: Callable[[SizeOf], str]) -> str:
    """As Python would spell it."""
    if not isinstance(expression, Formula):
        return name(expression) if isinstance(expression, SizeOf) else repr(expression)
    if expression.function.isalpha():
        return f"{expression.function}({text_of(expression.operands[0], name)})"

    def operand(inner: Expression) -> str:
        is_bare = not isinstance(inner, Formula) or inner.function.isalpha()
        is_term = isinstance(inner, Formula) and (expression.function, inner.function) == ("+", "*")
        return text_of(inner, name) if is_bare or is_term else f"({text_of(inner, name)})"

    return f" {expression.function} ".join(map(operand, expression.operands)).replace("+ -", "- ")
