"""Lets Glueball's own code, which knows one kind of array, work for callers that use the legacy kind."""

import functools
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

from glueball.compat.legacy.array import NDArray
from glueball.compat.legacy.dialect import Legacy, Marked, holds_legacy, is_np_array, mapped, plain
from glueball.pyx.array import ndarray
from glueball.pyx.state import Setting

# None while old code runs. While Glueball's own does, whether the old code that called it uses legacy arrays.
serves_legacy: ContextVar[bool | None] = ContextVar("serves_legacy", default=None)


def _legacy_leaf(x: Any) -> Any:
    if isinstance(x, ndarray):
        return NDArray(x)
    return NDArray(x.array) if type(x) is Marked else x


def legacy(tree: Any) -> Any:
    return mapped(_legacy_leaf, tree)


def in_dialect(tree: Any) -> Any:
    """For arrays that come from no other, such as those of a data set."""
    return plain(tree) if is_np_array() else legacy(tree)


def marked(tree: Any) -> Any:
    return mapped(lambda x: Marked(x._array) if isinstance(x, Legacy) else x, tree)


def revived(tree: Any) -> Any:
    return mapped(lambda x: NDArray(x.array) if type(x) is Marked else x, tree)


def serving(is_legacy: bool | None) -> Setting:
    return Setting(serves_legacy, is_legacy)


def through_core(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Call one of Glueball's functions. If it is given legacy arrays, it gives such."""
    is_legacy = holds_legacy((args, kwargs))
    with serving(is_legacy or bool(serves_legacy.get())):
        result = function(*plain(args), **plain(kwargs))
    return legacy(result) if is_legacy else result


def back_from_core(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Call old code from Glueball's, with the kind of arrays that it expects."""
    convert = legacy if serves_legacy.get() else revived
    args, kwargs = convert((args, kwargs))
    with serving(None):
        return plain(function(*args, **kwargs))


def bridged(function: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(function)
    def for_both_kinds(*args: Any, **kwargs: Any) -> Any:
        return through_core(function, *args, **kwargs)

    return for_both_kinds
