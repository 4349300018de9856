"""What `x.shape` holds in a trace: numbers that remember how they follow from the arguments' sizes."""

import itertools
import math
import operator
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, cast

import numpy

from glueball.pyx import formulas
from glueball.pyx.formulas import FUNCTIONS, RELATIONS, Formula
from glueball.pyx.symbols import Symbols

_MOST_PARTS = 200  # of a formula, which a loop could otherwise grow without end
_MOST_FACTORS = 4  # that a power is multiplied out to
_NOMINAL_SIZE = 64
_plain_sqrt = math.sqrt


class Size:
    """It stands for an int, or for a float that was computed from one, and `isinstance` says that it is that.

    Arithmetic gives another Size, and a comparison adds a condition to its `symbols`. It is no subclass of int, so all
    other uses have to ask for its value, and that adds the condition that it has just this value.
    """

    __slots__ = ("_formula", "_version", "symbols")

    def __init__(self, symbols: Symbols, formula: Formula) -> None:
        self.symbols, self._formula, self._version = symbols, formula, symbols.version

    @property
    def formula(self) -> Formula:
        if self.symbols.is_suspended:
            return formulas.constant(formulas.evaluate(self._formula, self.symbols.examples))
        if self._version != self.symbols.version:
            self._formula, self._version = self.symbols.simplified(self._formula), self.symbols.version
        return self._formula

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return float if formulas.is_float(self._formula) else int

    def _value(self) -> Any:
        formula = self.formula
        return formulas.evaluate(formula, ()) if formulas.is_constant(formula) else self.symbols.fixed(formula)

    def __hash__(self) -> int:
        return hash(self._value() if self.symbols.is_open or formulas.is_constant(self.formula) else self.formula)

    def __repr__(self) -> str:
        return repr(self._value()) if self.symbols.is_open else formulas.text_of(self.formula, self.symbols.names)

    def __format__(self, specification: str) -> str:
        return format(self._value(), specification) if specification else repr(self)

    def __reduce__(self) -> tuple[type, tuple[Any]]:
        return self.__class__, (self._value(),)

    def __getattr__(self, name: str) -> Any:
        getattr(self.__class__, name)  # so that asking for what no number has fixes nothing
        return getattr(self._value(), name)

    def __bool__(self) -> bool:
        return bool(_compare("!=", self, 0))

    def __index__(self) -> int:
        return operator.index(self._value())

    def __int__(self) -> int:
        return int(self._value())

    def __float__(self) -> float:
        return float(self._value())

    def __neg__(self) -> Any:
        return _compute("*", self, -1)

    def __pos__(self) -> Any:
        return self

    def __abs__(self) -> Any:
        return (self if _compare(">=", self, 0) else -self) if self.__class__ is int else abs(self._value())

    def __invert__(self) -> Any:
        return ~self._value()

    def __floor__(self) -> Any:
        return _compute("floor", self)

    def __ceil__(self) -> Any:
        return _compute("ceil", self)

    def __trunc__(self) -> Any:
        return self if self.__class__ is int else int(self)

    def __round__(self, *digits: Any) -> Any:
        return round(self._value(), *digits)

    def __divmod__(self, other: Any) -> tuple[Any, Any]:
        return _compute("//", self, other), _compute("%", self, other)

    def __rdivmod__(self, other: Any) -> tuple[Any, Any]:
        return _compute("//", other, self), _compute("%", other, self)

    # NumPy treats Python's numbers as weak, so it gets those and not an array.
    def __array_ufunc__(self, ufunc: Any, method: str, *args: Any, **kwargs: Any) -> Any:
        return getattr(ufunc, method)(*fixed(args), **{name: fixed(value) for name, value in kwargs.items()})

    def __array_function__(self, function: Any, types: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        return function(*fixed(args), **{name: fixed(value) for name, value in kwargs.items()})

    @property
    def __array_interface__(self) -> dict[str, Any]:
        """Not `__array__`, by which code tells arrays from Python's numbers."""
        value = numpy.array(self._value())
        return {"shape": (), "typestr": value.dtype.str, "data": bytearray(value.tobytes()), "version": 3}


def _formula_of(value: Any, symbols: Symbols) -> Formula | None:
    kind = type(value)
    if kind is int:
        return value
    if kind is Size:
        return value.formula if value.symbols is symbols or formulas.is_constant(value.formula) else None
    return formulas.constant(value) if kind is bool or (kind is float and math.isfinite(value)) else None


def _takes_sizes(value: Any) -> bool:
    """As Glueball's arrays do, whose reflected operator is then left to do the work."""
    return hasattr(type(value), "_symbolic")


def _compute(name: str, *operands: Any) -> Any:
    symbols = operands[0].symbols if type(operands[0]) is Size else operands[1].symbols
    given = [_formula_of(operand, symbols) for operand in operands]
    if None in given:
        return NotImplemented if _takes_sizes(operands[-1]) else FUNCTIONS[name](*fixed(operands))
    if name == "**" and type(given[1]) is int and 0 <= given[1] <= _MOST_FACTORS and not formulas.is_float(given[0]):
        return math.prod([operands[0]] * given[1])
    if not _has_formula(name, operands, given):
        return FUNCTIONS[name](*fixed(operands))
    result = formulas.combined(name, *given)
    if formulas.is_constant(result):
        return formulas.evaluate(result, ())
    if symbols.is_open and next(itertools.islice(formulas.parts_of(result), _MOST_PARTS, None), None) is not None:
        return symbols.fixed(result)
    return settled(Size(symbols, symbols.simplified(result) if name in ("//", "%") else result))


def _has_formula(name: str, operands: Sequence[Any], given: Sequence[Formula]) -> bool:
    """Whether the result has the same type at all sizes that meet the conditions, and is no error."""
    if name in ("//", "%"):
        return not any(map(formulas.is_float, given)) and operands[1] != 0
    if name == "**":
        return bool(operands[0] > 0 and (any(map(formulas.is_float, given)) or operands[1] < 0))
    return bool(operands[1] != 0 if name == "/" else name != "sqrt" or operands[0] >= 0)


def _compare(relation: str, size: Size, other: Any) -> Any:
    left, right = size.formula, _formula_of(other, size.symbols)
    if right is not None and not (formulas.is_constant(left) and formulas.is_constant(right)):
        return size.symbols.decide(left, relation, right)
    if _takes_sizes(other) or other is None or isinstance(other, str | tuple | type(...)):
        return NotImplemented
    return RELATIONS[relation](size._value(), fixed(other))


def _add_operators() -> None:
    def define(name: str, function: Callable[..., Any], *first: Any) -> None:
        setattr(Size, f"__{name}__", lambda self, other: function(*first, self, other))
        if first not in [(relation,) for relation in RELATIONS]:
            setattr(Size, f"__r{name}__", lambda self, other: function(*first, other, self))

    def on_values(function: Callable[..., Any], a: Any, b: Any) -> Any:
        return function(fixed(a), fixed(b))

    for symbol in ("+", "-", "*", "/", "//", "%", "**"):
        define(FUNCTIONS[symbol].__name__, _compute, symbol)
    for symbol, relation in RELATIONS.items():
        define(relation.__name__, _compare, symbol)
    for function in (operator.and_, operator.or_, operator.xor, operator.lshift, operator.rshift):
        define(function.__name__.rstrip("_"), on_values, function)


_add_operators()


def sqrt(number: Any, /) -> Any:
    """`math.sqrt` that keeps a Size one."""
    return _compute("sqrt", number) if type(number) is Size else _plain_sqrt(number)


def mapped(function: Callable[[Size], Any], tree: Any) -> Any:
    """With `function(size)` for each Size in tuples, named tuples, lists and slices, or for the tree if it is one."""
    kind = type(tree)
    if kind is Size:
        return function(tree)
    if kind is slice:
        return slice(*mapped(function, (tree.start, tree.stop, tree.step)))
    if kind is not list and not issubclass(kind, tuple):
        return tree
    items = [item if type(item) is int else mapped(function, item) for item in tree]
    if all(map(operator.is_, items, tree)):
        return tree
    return items if isinstance(tree, list) else tuple.__new__(kind, items)


def settled(size: Any) -> Any:
    """A plain number if it has only one value left, or else the Size itself."""
    if type(size) is Size and formulas.is_constant(formula := size.formula):
        return formulas.evaluate(formula, ())
    return size


def fixed(tree: Any) -> Any:
    """With plain numbers, which become conditions."""
    return mapped(Size._value, tree)


def example(tree: Any) -> Any:
    """With the example's numbers, and no condition. Nothing that stays in the trace may depend on them."""
    return mapped(lambda size: formulas.evaluate(size.formula, size.symbols.examples), tree)


def nominal(size: Any) -> Any:
    """A number to weigh costs by. It is not the example's, so that a graph does not depend on which call came first."""
    if type(size) is not Size:
        return size
    return formulas.evaluate(size.formula, [_NOMINAL_SIZE] * len(size.symbols.names))


def is_certainly(left: Any, relation: str, right: Any) -> bool:
    """Whether two integers are so related at all sizes that meet the conditions. It adds none."""
    size = left if type(left) is Size else right
    if type(size) is not Size:
        return RELATIONS[relation](left, right)
    return bool(size.symbols.known(_formula_of(left, size.symbols), relation, _formula_of(right, size.symbols)))


def happens_to_equal(left: Any, right: Any) -> bool:
    """For a short cut. Sizes that differ in the example get no condition, so the long way must suit equal ones too."""
    if type(left) is not Size and type(right) is not Size:
        return bool(left == right)
    return bool(example(left) == example(right) and left == right)


def structure(tree: Any) -> Hashable:
    """A key that is equal where the formulas are, and whose hash fixes nothing."""
    key: Hashable = mapped(lambda size: size.formula, tree)
    return key


def holds_sizes(tree: Any) -> bool:
    return structure(tree) is not tree


def symbols_of(tree: Any) -> Symbols | None:
    """Those of the first Size in it that has several values left."""
    found: list[Size] = []
    mapped(found.append, tree)
    return next((size.symbols for size in found if not formulas.is_constant(size.formula)), None)


def index(value: Any) -> int:
    """`operator.index` that keeps a Size one."""
    if type(value) is Size and not formulas.is_float(value.formula):
        return cast(int, settled(value))
    return operator.index(value)


class Valuation:
    """A value for each symbol. Calling it gives a tree with the numbers that its Sizes then have."""

    def __init__(self, values: Sequence[int] | Mapping[int, int] = ()) -> None:
        self.values = values
        self.calls: dict[Any, Any] = {}  # what `Call.at` has made
        self._known: dict[Formula, Any] = {}

    def __call__(self, tree: Any) -> Any:
        return tree if tree is None else mapped(self._value, tree)

    def numbers(self, shape: Sequence[Any]) -> tuple[Any, ...]:
        """The quick way, for ints and Sizes alone."""
        return tuple([self._value(size) if type(size) is Size else size for size in shape])

    def _value(self, size: Size) -> Any:
        formula = size.formula
        if (value := self._known.get(formula)) is None:
            value = self._known[formula] = formulas.evaluate(formula, self.values)
        return value
