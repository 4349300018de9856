"""Sorting, partitioning and searching in sorted arrays."""

from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple

import numpy
from numpy.typing import NDArray

from glueball.backends.dtypes import INT64, is_float, is_inexact
from glueball.backends.shapes import Ints, Shape, Spec, as_ints, one_axis
from glueball.nd.core.asarray import ArrayLike, as_array, as_arrays
from glueball.nd.core.host_operator import HostOperator
from glueball.nd.core.operator import Constant, Operator
from glueball.nd.core.views import ravel
from glueball.nd.ops.indexing.selecting import take_along_axis
from glueball.nd.ops.manipulation.joining import stack
from glueball.nd.ops.primitives.arguments import device_among
from glueball.nd.ops.primitives.elementwise import as_unrounded_array
from glueball.nd.ops.primitives.variants import variant
from glueball.pyx.array import ndarray
from glueball.pyx.dispatch import Call
from glueball.pyx.operation import operation

_STABLE_KINDS = {"quicksort": False, "heapsort": False, "mergesort": True, "stable": True}


class Sort(NamedTuple):
    axis: int
    descending: bool = False
    stable: bool = True


class _Partition(NamedTuple):
    axis: int
    kth: Shape
    descending: bool = False  # as in `Sort`, since a GPU sorts instead


def _same(attrs: object, x: ndarray) -> Spec:
    return Spec(x.shape, x.dtype)


def position_operator(name: str, function: Callable[..., Any], shaped_like: int = 0) -> Operator:
    """A host operator that gives an int64 position for each element of the input at `shaped_like`."""
    return HostOperator(
        name, function, infer=lambda attrs, *inputs: Spec(inputs[shaped_like].shape, INT64), gradient=Constant.ZERO
    )


def _sort(how: Sort, x: NDArray[Any]) -> NDArray[Any]:
    if not how.descending:
        return numpy.sort(x, how.axis, stable=how.stable)
    return numpy.flip(numpy.sort(numpy.flip(x, how.axis), how.axis, stable=how.stable), how.axis)


def _argsort(how: Sort, x: NDArray[Any]) -> Any:
    if not how.descending:
        return numpy.argsort(x, how.axis, stable=how.stable)
    # Reversing before and after keeps ties in their order.
    backwards = numpy.argsort(numpy.flip(x, how.axis), how.axis, stable=how.stable)
    return numpy.flip(x.shape[how.axis] - 1 - backwards, how.axis)


def _ranks(how: Sort, x: NDArray[Any]) -> NDArray[Any]:
    ranks = numpy.empty(x.shape, INT64)
    counting = numpy.arange(x.shape[how.axis]).reshape(-1, *[1] * (x.ndim - how.axis - 1))
    numpy.put_along_axis(ranks, _argsort(how, x), counting, how.axis)
    return ranks


def _sort_gradient(g: ndarray, x: ndarray, call: Call) -> ndarray:
    return take_along_axis(g, _RANKS(x, attrs=call.attrs._replace(stable=True)), call.attrs.axis)


def _partition_gradient(g: ndarray, x: ndarray, out: ndarray, call: Call) -> ndarray:
    """Sorting both sides pairs each element with its place in the result."""
    how = Sort(call.attrs.axis)
    return take_along_axis(g, take_along_axis(ARGSORT(out, attrs=how), _RANKS(x, attrs=how), how.axis), how.axis)


SORT = HostOperator("sort", _sort, infer=_same, gradient=(_sort_gradient,))
ARGSORT = position_operator("argsort", _argsort)
# Where each element stands once they are sorted.
_RANKS = position_operator("ranks", _ranks)
_PARTITION = HostOperator(
    "partition",
    lambda how, x: numpy.partition(x, numpy.array(how.kth, INT64), how.axis),
    infer=_same,
    gradient=(_partition_gradient,),
)
_ARGPARTITION = position_operator(
    "argpartition", lambda how, x: numpy.argpartition(x, numpy.array(how.kth, INT64), how.axis)
)


def _along(name: str, a: ArrayLike, axis: int | None, order: None) -> tuple[ndarray, int]:
    if order is not None:
        raise ValueError(f"{name}: arrays have no fields, so order must be None, not {order!r}; see lexsort")
    a = as_array(a)
    if axis is None or (a.ndim == 0 and name.startswith("arg")):
        a = ravel(a)
    return a, 0 if axis is None else one_axis(name, axis, a.ndim)


def _sorted(
    name: str,
    a: ArrayLike,
    axis: int | None = -1,
    descending: bool | str | None = False,
    stable: bool | None = None,
    *,
    kind: str | None = None,
    order: None = None,
) -> ndarray:
    a, axis = _along(name, a, axis, order)
    if isinstance(descending, str):  # NumPy has `kind` in this position
        kind = descending
        descending = False
    if kind is not None:
        if stable is not None:
            raise ValueError(f"{name}: give either kind or stable, not both")
        if kind not in _STABLE_KINDS:
            raise ValueError(f"{name}: kind must be one of {', '.join(map(repr, _STABLE_KINDS))}, not {kind!r}")
        stable = _STABLE_KINDS[kind]
    if name == "argsort":
        return ARGSORT(a, attrs=Sort(axis, bool(descending), stable is None or bool(stable)))
    return SORT(a, attrs=Sort(axis, bool(descending), bool(stable) and is_inexact(a.dtype)))  # equal integers are alike


sort = variant(_sorted, "sort", "A sorted copy, flattened if `axis` is None. NaN counts as the largest value.")
argsort = variant(
    _sorted,
    "argsort",
    "The positions that would sort an array. Ties keep their order, unless `stable=False`, which is faster.",
)


def _partitioned(
    op: Operator, a: ArrayLike, kth: Ints, axis: int | None = -1, kind: str = "introselect", order: None = None
) -> ndarray:
    a, axis = _along(op.name, a, axis, order)
    if kind != "introselect":
        raise ValueError(f"{op.name}: kind must be 'introselect', not {kind!r}")
    places, size = as_ints(op.name, "kth", kth), a.shape[axis]
    if a.size and not all(-size <= place < size for place in places):
        raise ValueError(f"{op.name}: kth {kth} is out of range for axis {axis}, whose size is {size}")
    return op(a, attrs=_Partition(axis, places))


partition = variant(
    _partitioned,
    _PARTITION,
    "A copy with element `kth` where sorting would put it, nothing larger before it and nothing smaller after.",
)
argpartition = variant(_partitioned, _ARGPARTITION, "The positions that would partition an array around element `kth`.")


_LEXSORT = position_operator("lexsort", lambda axis, *keys: numpy.lexsort(keys, axis))


@operation
def lexsort(keys: ndarray | NDArray[Any] | Sequence[ArrayLike], axis: int = -1) -> ndarray:
    """The positions that would sort by the last key, then by the one before it, and so on."""
    arrays = as_comparable(*keys)
    shapes = [key.shape for key in arrays]
    if not shapes or shapes.count(shapes[0]) < len(shapes):
        shapes = list(dict.fromkeys(shapes))
        raise ValueError(f"lexsort: needs at least one key, all of one shape, but their shapes are {shapes}")
    if not shapes[0]:
        return _LEXSORT(stack(arrays[:1]), attrs=0).reshape(())
    return _LEXSORT(*arrays, attrs=one_axis("lexsort", axis, len(shapes[0])))


def as_comparable(*values: ArrayLike) -> list[ndarray]:
    """As `as_arrays`, but Python floats are rounded to float32 only beside an array that is no more precise."""
    dtypes = [getattr(value, "dtype", None) for value in values]
    if any(isinstance(dtype, numpy.dtype) and is_float(dtype) and dtype.itemsize < 8 for dtype in dtypes):
        return as_arrays(*values)
    device = device_among(values)
    return [as_unrounded_array(value, device) for value in values]


_SEARCHSORTED = position_operator("searchsorted", lambda side, a, v: numpy.searchsorted(a, v, side), shaped_like=1)


@operation
def searchsorted(
    a: ArrayLike, v: ArrayLike, side: Literal["left", "right"] = "left", sorter: ArrayLike | None = None
) -> ndarray:
    """Where each of `v` would go into the ascending vector `a`, or `a[sorter]`, to keep it in order."""
    a, v = as_comparable(a, v)
    if side not in ("left", "right"):
        raise ValueError(f"searchsorted: side must be 'left' or 'right', not {side!r}")
    if a.ndim != 1:
        raise ValueError(f"searchsorted: the sorted array must have one axis, but its shape is {a.shape}")
    if sorter is not None:
        sorter = as_array(sorter, None, a.device)
        if sorter.shape != a.shape or sorter.dtype.kind == "b":
            raise ValueError(f"searchsorted: sorter must be {a.size} positions, not {sorter.shape} of {sorter.dtype}")
        a = a[sorter]
    return _SEARCHSORTED(a, v, attrs=side)
