"""Public functions that share a signature and a body, as `max` and `min` do."""

import inspect
import sys
import types
from collections.abc import Callable
from typing import Any, Concatenate, ParamSpec, TypeAlias, TypeVar, cast

from glueball.nd.core.operator import Operator
from glueball.pyx.array import ndarray
from glueball.pyx.operation import operation

General: TypeAlias = Callable[..., ndarray]
Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")
Function = TypeVar("Function", bound=Callable[..., Any])
Which = TypeVar("Which", bound=str | Operator | General)


def with_defaults(function: Function, name: str, doc: str | None = None, **defaults: object) -> Function:
    """An undecorated copy with another name and other positional defaults, which a wrapper would not show."""
    plain = inspect.unwrap(function)
    code, old = plain.__code__, plain.__defaults__ or ()
    optional = code.co_varnames[code.co_argcount - len(old) : code.co_argcount]
    copy = types.FunctionType(code, plain.__globals__, name, tuple(map(defaults.get, optional, old)), plain.__closure__)
    copy.__kwdefaults__, copy.__annotations__ = plain.__kwdefaults__, plain.__annotations__
    # Pickle looks for it in the module that makes it, which need not be the original's.
    frame = sys._getframe(1)
    while frame.f_code.co_name != "<module>" and frame.f_back is not None:
        frame = frame.f_back
    copy.__qualname__, copy.__doc__, copy.__module__ = name, doc, frame.f_globals["__name__"]
    return cast(Function, copy)


def variant(
    family: Callable[Concatenate[Which, Arguments], Result],
    which: Which,
    doc: str = "",
    decorator: Callable[[Any], Any] = operation,
    name: str = "",
) -> Callable[Arguments, Result]:
    """`family` with its first argument fixed to `which`: a name, an operator, or a more general function.

    The new function is named after `which`, unless it has a `name` of its own. A function also lends its `doc`.
    """
    if isinstance(which, str):
        name = which
    elif not name:
        name = which.name if isinstance(which, Operator) else which.__name__.lstrip("_")
    function = with_defaults(family, name, doc or which.__doc__)
    return cast(Callable[Arguments, Result], decorator(types.MethodType(function, which)))
