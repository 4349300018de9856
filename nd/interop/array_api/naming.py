"""For the standard's functions that share a signature, and are therefore made by one factory."""

from collections.abc import Callable
from typing import Any, TypeVar

from glueball.pyx.operation import operation

Function = TypeVar("Function", bound=Callable[..., Any])


def published(function: Function, name: str, doc: str | None) -> Function:
    """An operation that is shown and pickled as if it had been defined under this name."""
    function.__name__ = function.__qualname__ = name
    function.__doc__ = doc
    return operation(function)
