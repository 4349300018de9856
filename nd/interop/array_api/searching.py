"""The standard's functions that search and sort."""

from typing import Literal

from glueball.backends.shapes import Ints
from glueball.nd.exports import export_own
from glueball.nd.ops import sets, sorting
from glueball.nd.ops.indexing import selecting
from glueball.nd.ops.primitives.elementwise import WHERE
from glueball.nd.ops.reductions import basic
from glueball.pyx.array import ndarray
from glueball.pyx.operation import operation


@operation
def argmax(x: ndarray, /, *, axis: int | None = None, keepdims: bool = False) -> ndarray:
    """The first position of the largest value along an axis, or among all elements."""
    return basic.argmax(x, axis, keepdims=keepdims)


@operation
def argmin(x: ndarray, /, *, axis: int | None = None, keepdims: bool = False) -> ndarray:
    """The first position of the smallest value along an axis, or among all elements."""
    return basic.argmin(x, axis, keepdims=keepdims)


@operation
def count_nonzero(x: ndarray, /, *, axis: Ints | None = None, keepdims: bool = False) -> ndarray:
    """How many elements are not zero."""
    return basic.count_nonzero(x, axis, keepdims=keepdims)


@operation
def nonzero(x: ndarray, /) -> tuple[ndarray, ...]:
    """The positions of the elements that are not zero, as one vector for each axis."""
    return selecting.nonzero(x)


@operation
def searchsorted(
    x1: ndarray, x2: ndarray | float, /, *, side: Literal["left", "right"] = "left", sorter: ndarray | None = None
) -> ndarray:
    """Where each value of `x2` would go in the sorted vector `x1`."""
    return sorting.searchsorted(x1, x2, side, sorter)


@operation
def where(condition: ndarray, x1: ndarray | complex, x2: ndarray | complex, /) -> ndarray:
    """Elements of `x1` where the condition holds, and of `x2` elsewhere."""
    return WHERE(condition, x1, x2)


@operation
def isin(x1: ndarray | int, x2: ndarray | int, /, *, invert: bool = False) -> ndarray:
    """Whether each element of `x1` is in `x2`, or with `invert` whether it is not."""
    return sets.isin(x1, x2, invert=invert)


@operation
def sort(x: ndarray, /, *, axis: int = -1, descending: bool = False, stable: bool = True) -> ndarray:
    """A sorted copy. Equal values keep their order, unless `stable=False`."""
    return sorting.sort(x, axis, descending, stable)


@operation
def argsort(x: ndarray, /, *, axis: int = -1, descending: bool = False, stable: bool = True) -> ndarray:
    """The positions that would sort an array. Ties keep their order, unless `stable=False`."""
    return sorting.argsort(x, axis, descending, stable)


export_own(globals())
