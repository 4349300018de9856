"""The functions of `mx.sym` and a symbol's arithmetic, which add nodes to a graph, such as a new head."""

import collections
import inspect
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy

from glueball.compat.operators.outputs import LABELLED
from glueball.compat.operators.table import METHODS, OPERATORS, TUNING, LegacyOperator
from glueball.compat.symbols.document import SymbolNode
from glueball.compat.symbols.symbol import Symbol, var

_counts: collections.Counter[str] = collections.Counter()


def _inputs_left_out(op: LegacyOperator, given: Mapping[str, Any]) -> Iterator[str]:
    """The arrays that MXNet makes variables for."""
    parameters = inspect.signature(op.function).parameters
    settings = {name: x.default for name, x in parameters.items()} | dict(given)
    optional = {
        "bias": not settings.get("no_bias"),
        "label": op.name in LABELLED,
        "gamma": settings.get("act_type") == "prelu",
        "weight": settings.get("sample_type") == "bilinear",
        "state_cell": settings.get("mode") == "lstm",
    }
    for name, parameter in parameters.items():
        is_required = (
            op.shapes and parameter.default is parameter.empty and parameter.kind is parameter.POSITIONAL_OR_KEYWORD
        )
        if name not in given and (is_required or optional.get(name)):
            yield name


def _text(value: Any) -> str:
    return numpy.dtype(value).name if isinstance(value, type | numpy.dtype) else str(value)


def composed(op: LegacyOperator, /, *args: Any, name: str | None = None, attr: Any = None, **kwargs: Any) -> Symbol:
    if name is None:
        name = f"{op.name.lower()}{_counts[op.name]}"
        _counts[op.name] += 1
    tuning = {key: kwargs.pop(key) for key in list(kwargs) if key in TUNING}
    try:
        given = dict(inspect.signature(op.function).bind_partial(*args, **kwargs).arguments)
    except TypeError as error:
        raise TypeError(f"{op.name}: {error}") from None
    given |= {key: var(f"{name}_{key}") for key in _inputs_left_out(op, given)}
    inputs, attrs = [], {key: _text(value) for key, value in (dict(attr or {}) | tuning).items()}
    for key in filter(given.__contains__, inspect.signature(op.function).parameters):
        values = given[key] if isinstance(given[key], tuple) else (given[key],)
        if values and all(isinstance(x, Symbol) for x in values):
            inputs += [output for symbol in values for output in symbol._outputs]
        elif hasattr(given[key], "asnumpy"):
            raise TypeError(f"sym.{op.name} takes symbols, not arrays; use nd.{op.name}, or F in hybrid_forward")
        else:
            settings = given[key] if isinstance(given[key], dict) else {key: given[key]}
            attrs |= {each: _text(x) for each, x in settings.items()}
    node = SymbolNode(name, op, attrs, tuple(inputs))
    node.arguments()
    return Symbol([(node, at) for at in range(len(node.output_names))])


def function_of(op: LegacyOperator) -> Callable[..., Symbol]:
    def add_node(*args: Any, **kwargs: Any) -> Symbol:
        return composed(op, *args, **kwargs)

    add_node.__name__, add_node.__doc__ = op.name, f"A node for MXNet's operator {op.name}."
    return add_node


def _arithmetic(name: str, is_reflected: bool) -> Callable[[Symbol, Any], Symbol]:
    def method(self: Symbol, other: Any) -> Symbol:
        if isinstance(other, Symbol):
            return composed(OPERATORS[f"_{name}"], self, other)
        prefix = "_r" if is_reflected and name not in ("plus", "mul") else "_"
        return composed(OPERATORS[f"{prefix}{name}_scalar"], self, scalar=float(other))

    return method


for _method, _name in {"add": "plus", "sub": "minus", "mul": "mul", "truediv": "div", "pow": "power"}.items():
    setattr(Symbol, f"__{_method}__", _arithmetic(_name, False))
    setattr(Symbol, f"__r{_method}__", _arithmetic(_name, True))
for _method, _name in {"lt": "lesser", "le": "lesser_equal", "gt": "greater", "ge": "greater_equal"}.items():
    setattr(Symbol, f"__{_method}__", _arithmetic(_name, False))
for _name in METHODS:
    setattr(Symbol, _name, function_of(OPERATORS[_name]))
