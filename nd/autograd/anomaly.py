"""Finds where a NaN comes from."""

from collections.abc import Callable
from typing import Any

import numpy

from glueball.backends.dtypes import is_inexact
from glueball.nd.autograd.row_sparse import coalesced
from glueball.nd.core.callsite import user_line
from glueball.nd.core.inspector import Inspector
from glueball.nd.core.modes import stop_tracing
from glueball.nd.core.tape import Flow, Node, Owned, Patch, Rows
from glueball.pyx import pytree
from glueball.pyx.array import ndarray
from glueball.pyx.state import Scope


def _values_in(gradient: ndarray | Patch | Rows | Owned | None) -> ndarray | None:
    if isinstance(gradient, Rows):
        return coalesced(gradient).values
    if isinstance(gradient, Patch):
        return gradient.values
    return gradient.array if isinstance(gradient, Owned) else gradient


def _holds_nan(tree: Any) -> bool:
    for leaf in pytree.leaves(tree):
        if isinstance(leaf, ndarray | numpy.ndarray | numpy.generic | float | complex):
            values = leaf._fetch() if isinstance(leaf, ndarray) else numpy.asarray(leaf)
            if is_inexact(values.dtype) and numpy.isnan(values).any():
                return True
    return False


class _Bystander(Inspector):
    """Takes the detector's place inside a call, whose own steps may make NaNs that never reach its result."""

    reads_values = True

    def origin(self) -> str:
        return user_line()


class _Detector(_Bystander):
    def intercept(self, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        name = getattr(function, "name", None) or function.__name__
        if name == "in_place":  # the operator inside has the better name
            return NotImplemented
        was_given_nan = _holds_nan((args, kwargs))
        with Scope(None, None, inspector=_Bystander()):
            result = function(*args, **kwargs)
        if not was_given_nan and not name.startswith("empty") and _holds_nan(result):
            raise RuntimeError(f"{name} made a NaN from operands that held none, at {user_line()}")
        return result

    def backward(self, node: Node, gradients: dict[int, ndarray | None]) -> Flow:
        was_given_nan = _holds_nan(gradients)
        with Scope(None, None, inspector=_Bystander()):
            flow = list(node.backward(gradients))
            has_nan = _holds_nan([_values_in(gradient) for _, gradient in flow])
        if has_nan and not was_given_nan:
            place = f"at {node.origin}" if node.origin else "outside detect_anomaly, so its line is not known"
            raise RuntimeError(f"the gradient of {node.name} made a NaN; it was recorded {place}")
        return flow


def detect_anomaly() -> Scope:
    """A scope in which the first operator or gradient that makes a NaN raises RuntimeError, with its name and line.

    It is slow, and hybridized blocks run imperatively in it. To check gradients, call `backward` in it too.
    """
    stop_tracing("it calls detect_anomaly")
    return Scope(None, None, inspector=_Detector())
