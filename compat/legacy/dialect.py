"""Which kind of array old code expects, and how Glueball's own is taken out of a legacy one."""

import functools
import inspect
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, NamedTuple

from glueball.pyx import pytree
from glueball.pyx.array import ndarray
from glueball.pyx.state import Setting


class Legacy:
    """Holds one of Glueball's arrays for good."""

    __slots__ = ("__weakref__", "_array")
    __glueball_reads__ = ("_array",)
    _array: ndarray


class Marked(NamedTuple):
    """Stands for a legacy array where only pytrees of Glueball's own are understood, as in the cache of graphs."""

    array: ndarray


def mapped(function: Callable[[Any], Any], tree: Any) -> Any:
    """Unlike in `pytree.map_leaves`, `Marked` is a leaf, and a container in which no leaf changes is not copied.

    Old code may append to a list that it passes through Glueball's.
    """
    if type(tree) is Marked or not pytree.is_container(tree):
        return function(tree)
    before = list(tree.values() if isinstance(tree, dict) else tree)
    after = [mapped(function, item) for item in before]
    if all(old is new for old, new in zip(before, after, strict=True)):
        return tree
    if isinstance(tree, dict):
        return dict(zip(tree, after, strict=True))
    return type(tree)(*after) if hasattr(tree, "_fields") else type(tree)(after)


def _plain_leaf(x: Any) -> Any:
    if isinstance(x, Legacy):
        return x._array
    return x.array if type(x) is Marked else x


def plain(tree: Any) -> Any:
    if isinstance(tree, Legacy):
        return tree._array
    return mapped(_plain_leaf, tree)


def _holds(tree: Any, kind: Any) -> bool:
    return mapped(lambda x: None if isinstance(x, kind) else x, tree) is not tree


def holds_legacy(tree: Any) -> bool:
    return _holds(tree, Legacy | Marked)


def require_one_kind(block: object, result: Any) -> None:
    if not isinstance(result, ndarray | Legacy) and holds_legacy(result) and _holds(result, ndarray):
        raise TypeError("it returns both legacy and NumPy arrays; convert with as_np_ndarray() or as_nd_ndarray()")


class Semantics(NamedTuple):
    shape: bool = False
    array: bool = False


everywhere = Semantics()
_in_scope: ContextVar[Semantics | None] = ContextVar("numpy_semantics", default=None)


def semantics() -> Semantics:
    return _in_scope.get() or everywhere


def is_np_array() -> bool:
    """Whether parameters and data come as NumPy's kind of array rather than the legacy one."""
    return semantics().array


def is_np_shape() -> bool:
    """Whether a shape may be empty, and -1 rather than 0 is an unknown size."""
    return semantics().shape


def set_np(shape: bool = True, array: bool = True, dtype: bool = False) -> None:
    """Choose between NumPy's semantics and the legacy ones."""
    global everywhere
    if dtype or (array and not shape):
        raise ValueError("set_np: NumPy's arrays need its shapes, and the default dtype is always float32")
    everywhere = Semantics(bool(shape), bool(array))


def reset_np() -> None:
    """Go back to the legacy semantics."""
    set_np(False, False)


def _scope(**changes: bool) -> Setting:
    return Setting(_in_scope, semantics()._replace(**changes))


def np_shape(active: bool = True) -> Any:
    """A scope with or without NumPy's shapes."""
    return _scope(shape=active)


def np_array(active: bool = True) -> Any:
    """A scope with or without NumPy's arrays."""
    return _scope(array=active)


def use_np(func: Any) -> Any:
    """Run a function, or the methods of a class, with NumPy's semantics."""
    if inspect.isclass(func):
        for name, member in list(vars(func).items()):
            if inspect.isfunction(member):
                setattr(func, name, use_np(member))
        return func

    @functools.wraps(func)
    def with_numpy(*args: Any, **kwargs: Any) -> Any:
        with _scope(shape=True, array=True):
            return func(*args, **kwargs)

    return with_numpy
