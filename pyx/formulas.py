"""Arithmetic on sizes that are not known yet.

A formula is an int or a tuple, so it can be hashed, compared and stored:

- `("symbol", number)`;
- `("sum", terms)`, a polynomial, where a term is its factors and an integer coefficient;
- `("//", a, b)`, `("%", a, b)`, `("floor", a)` and `("ceil", a)`, which are the other factors that a term can have;
- `("float", text)`, `("sqrt", a)` and `(operator, a, b)` for `+ - * / **`, which are floats.

Integers have one canonical form, so `2 * n + 2` equals `(n + 1) * 2`. Floats keep Python's order, and so its rounding.
"""

import functools
import math
import operator
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

Formula: TypeAlias = Any
Terms: TypeAlias = dict[tuple[Formula, ...], int]
Range: TypeAlias = tuple[float, float]

ANY: Range = (-math.inf, math.inf)
FLOAT_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
    "**": operator.pow,
    "sqrt": lambda number: math.sqrt(number),  # looked up late, since a trace replaces it by one that takes Sizes
}
FUNCTIONS: dict[str, Callable[..., Any]] = {
    **FLOAT_FUNCTIONS,
    "//": operator.floordiv,
    "%": operator.mod,
    "floor": math.floor,
    "ceil": math.ceil,
}
RELATIONS: dict[str, Callable[[Any, Any], bool]] = {
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
OPPOSITES = {"==": "!=", "!=": "==", "<": ">=", ">=": "<", ">": "<=", "<=": ">"}

_remembered = functools.lru_cache(maxsize=4096)


def constant(number: float) -> Formula:
    """The text tells 1.0 from 1, and 0.0 from -0.0."""
    return ("float", repr(number)) if type(number) is float else int(number)


def is_constant(formula: Formula) -> bool:
    return type(formula) is int or formula[0] == "float"


def is_float(formula: Formula) -> bool:
    return type(formula) is not int and (formula[0] == "float" or formula[0] in FLOAT_FUNCTIONS)


def terms_of(formula: Formula) -> Terms:
    """Of an integer."""
    if type(formula) is int:
        return {(): formula} if formula else {}
    return dict(formula[1]) if formula[0] == "sum" else {(formula,): 1}


def _rank(factors: tuple[Formula, ...]) -> tuple[int, list[str]]:
    """Orders terms as long division needs, the leading one first."""
    return -len(factors), list(map(repr, factors))


def polynomial(terms: Terms) -> Formula:
    kept = sorted(((factors, count) for factors, count in terms.items() if count), key=lambda term: _rank(term[0]))
    match kept:
        case []:
            return 0
        case [((), number)]:
            return number
        case [((factor,), 1)]:
            return factor
    return "sum", tuple(kept)


@_remembered
def add(a: Formula, b: Formula, sign: int = 1) -> Formula:
    terms = terms_of(a)
    for factors, count in terms_of(b).items():
        terms[factors] = terms.get(factors, 0) + sign * count
    return polynomial(terms)


@_remembered
def multiply(a: Formula, b: Formula) -> Formula:
    terms: Terms = {}
    for left, left_count in terms_of(a).items():
        for right, right_count in terms_of(b).items():
            factors = tuple(sorted(left + right, key=repr))
            terms[factors] = terms.get(factors, 0) + left_count * right_count
    return polynomial(terms)


def _exact_quotient(a: Formula, b: Formula) -> Formula | None:
    quotient, (leading, divisor) = 0, next(iter(terms_of(b).items()))
    while a != 0:
        factors, count = next(iter(terms_of(a).items()))
        if count % divisor or not Counter(leading) <= Counter(factors):
            return None
        term = polynomial({tuple((Counter(factors) - Counter(leading)).elements()): count // divisor})
        quotient, a = add(quotient, term), add(a, multiply(term, b), -1)
    return quotient


def _divided(a: Formula, b: Formula) -> tuple[Formula, Formula]:
    """A quotient that is exact, and what is left to divide."""
    if type(b) is not int or b < 0:
        quotient = _exact_quotient(a, b)
        return (0, a) if quotient is None else (quotient, 0)
    whole = {factors: count // b for factors, count in terms_of(a).items() if not (factors and count % b)}
    return polynomial(whole), add(a, multiply(polynomial(whole), b), -1)


@_remembered
def combined(name: str, *operands: Formula) -> Formula:
    """What one of the `FUNCTIONS` gives. `//` and `%` take integers, and `**` gives a float."""
    if all(map(is_constant, operands)):
        return constant(FUNCTIONS[name](*(evaluate(each, ()) for each in operands)))
    if any(map(is_float, operands)) or name in ("/", "**", "sqrt"):
        return name, *operands
    if name in ("floor", "ceil"):
        return operands[0]
    a, b = operands
    if name in ("+", "-", "*"):
        return multiply(a, b) if name == "*" else add(a, b, 1 if name == "+" else -1)
    quotient, rest = _divided(a, b)
    part = FUNCTIONS[name](rest, b) if type(rest) is int and type(b) is int else rest and (name, rest, b)
    return add(quotient, part) if name == "//" else part


def evaluate(formula: Formula, values: Sequence[int] | Mapping[int, int]) -> Any:
    """`values` are those of the symbols, by their numbers."""
    if type(formula) is int:
        return formula
    kind = formula[0]
    if kind == "symbol":
        return values[formula[1]]
    if kind == "sum":
        total = 0
        for factors, count in formula[1]:
            for factor in factors:
                count *= evaluate(factor, values)
            total += count
        return total
    if kind == "float":
        return float(formula[1])
    return FUNCTIONS[kind](*[evaluate(operand, values) for operand in formula[1:]])


def substituted(formula: Formula, replacements: Mapping[Formula, Formula]) -> Formula:
    """With other formulas in place of some factors."""
    if is_constant(formula):
        return formula
    if formula in replacements:
        return substituted(replacements[formula], replacements)
    if formula[0] == "symbol":
        return formula
    if formula[0] == "sum":
        terms = (
            functools.reduce(multiply, (substituted(factor, replacements) for factor in factors), count)
            for factors, count in formula[1]
        )
        return functools.reduce(add, terms)
    result = combined(formula[0], *(substituted(operand, replacements) for operand in formula[1:]))
    return result if result == formula else substituted(result, replacements)


def parts_of(formula: Formula) -> Iterator[Formula]:
    """The formula and all those in it, as often as they occur."""
    yield formula
    if not is_constant(formula) and formula[0] != "symbol":
        inner = [factor for factors, _ in formula[1] for factor in factors] if formula[0] == "sum" else formula[1:]
        for each in inner:
            yield from parts_of(each)


def symbols_in(formula: Formula) -> set[int]:
    return {part[1] for part in parts_of(formula) if type(part) is not int and part[0] == "symbol"}


def range_of(formula: Formula, known: Mapping[Formula, Range]) -> Range:
    """Bounds on an integer, from those that are `known` of some factors."""
    if type(formula) is int:
        return formula, formula
    if formula in known:
        return known[formula]
    if formula[0] == "sum":
        terms = [
            functools.reduce(_range_of_product, (range_of(factor, known) for factor in factors), (count, count))
            for factors, count in formula[1]
        ]
        return sum(low for low, _ in terms), sum(high for _, high in terms)
    if formula[0] not in ("//", "%"):
        return ANY
    (low, high), (least, most) = range_of(formula[1], known), range_of(formula[2], known)
    if least <= 0:
        return ANY
    if formula[0] == "%":
        return 0, most - 1
    if least == most:
        return low if math.isinf(low) else low // least, high if math.isinf(high) else high // least
    return min(low, 0), max(high, 0)


def _range_of_product(a: Range, b: Range) -> Range:
    corners = [x * y if x and y else 0 for x in a for y in b]  # zero times infinity is zero here
    return min(corners), max(corners)


def text_of(formula: Formula, names: Sequence[str] | Mapping[int, str]) -> str:
    """As Python would spell it."""

    def operand(inner: Formula) -> str:
        is_simple = is_constant(inner) or inner[0].isalpha()
        return text_of(inner, names) if is_simple and not _is_sum(inner) else f"({text_of(inner, names)})"

    if type(formula) is int:
        return str(formula)
    kind = formula[0]
    if kind in ("symbol", "float"):
        return names[formula[1]] if kind == "symbol" else str(formula[1])
    if kind != "sum":
        return (
            f"{kind}({text_of(formula[1], names)})" if kind.isalpha() else f" {kind} ".join(map(operand, formula[1:]))
        )
    text = ""
    for factors, count in formula[1]:
        shown = [str(abs(count))] * (abs(count) != 1 or not factors) + list(map(operand, factors))
        text += f" {'-' if count < 0 else '+'} {' * '.join(shown)}"
    return text[3:] if text[1] == "+" else f"-{text[3:]}"


def _is_sum(formula: Formula) -> bool:
    return type(formula) is not int and formula[0] == "sum"


class Condition(NamedTuple):
    """What a trace relies on. One that `is_about_layout` decided only whether an array is a view or a copy."""

    left: Formula
    relation: str
    right: Formula
    line: str = ""
    is_about_layout: bool = False

    @property
    def symbols(self) -> set[int]:
        return symbols_in(self.left) | symbols_in(self.right)

    def holds(self, values: Sequence[int] | Mapping[int, int]) -> bool:
        try:
            return RELATIONS[self.relation](evaluate(self.left, values), evaluate(self.right, values))
        except (ArithmeticError, ValueError, TypeError):  # which another condition rules out
            return False

    def text(self, names: Sequence[str] | Mapping[int, str]) -> str:
        return f"{text_of(self.left, names)} {self.relation} {text_of(self.right, names)}"
