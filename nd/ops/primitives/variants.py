"""Public functions that share a signature and a body, as `max` and `min` do."""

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
Which = TypeVar("Which", bound=str | Operator | General)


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
        name = which.name if isinstance(which, Operator) else which.__name__
    # Unlike with `functools.partial`, a call with wrong arguments is reported under the public name.
    function = types.FunctionType(family.__code__, family.__globals__, argdefs=family.__defaults__)
    function.__kwdefaults__, function.__annotations__ = family.__kwdefaults__, family.__annotations__
    function.__name__ = function.__qualname__ = name
    # Pickle looks for it in the module that makes it, which need not be the family's.
    frame = sys._getframe(1)
    while frame.f_code.co_name != "<module>" and frame.f_back is not None:
        frame = frame.f_back
    function.__doc__, function.__module__ = doc or which.__doc__, frame.f_globals["__name__"]
    return cast(Callable[Arguments, Result], decorator(types.MethodType(function, which)))
