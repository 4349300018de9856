"""The standard's functions that search and sort."""

from typing import Literal

from glueball.nd.exports import export_own
from glueball.nd.ops import sets, sorting
from glueball.nd.ops.indexing import selecting
from glueball.nd.ops.primitives.elementwise import WHERE
from glueball.nd.ops.primitives.variants import General, variant
from glueball.nd.ops.reductions import basic
from glueball.pyx.array import ndarray
from glueball.pyx.operation import operation


def _locate(general: General, x: ndarray, /, *, axis: int | None = None, keepdims: bool = False) -> ndarray:
    return general(x, axis, keepdims=keepdims)


argmax = variant(_locate, basic.argmax)
argmin = variant(_locate, basic.argmin)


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


def _sort(general: General, x: ndarray, /, *, axis: int = -1, descending: bool = False, stable: bool = True) -> ndarray:
    return general(x, axis, descending, stable)


sort = variant(_sort, sorting.sort, "A sorted copy. Equal values keep their order, unless `stable=False`.")
argsort = variant(_sort, sorting.argsort, "The positions that would sort it. Ties keep their order, if `stable`.")

export_own(globals())
