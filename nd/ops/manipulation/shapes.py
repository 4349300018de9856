"""The shape of an array or of host data."""

import math

import numpy

from glueball.backends.shapes import Ints, Shape, distinct_axes
from glueball.nd.core.asarray import ArrayLike, as_array, holds_arrays
from glueball.pyx.array import ndarray


def shape(a: ArrayLike) -> Shape:
    """The size of each axis."""
    return as_array(a).shape if holds_arrays(a) else numpy.asarray(a).shape


def ndim(a: ArrayLike) -> int:
    """The number of axes."""
    return a.ndim if isinstance(a, ndarray) else len(shape(a))


def size(a: ArrayLike, axis: Ints | None = None) -> int:
    """The number of elements along some axes, by default all."""
    sizes = shape(a)
    return math.prod(sizes if axis is None else (sizes[each] for each in distinct_axes("size", axis, len(sizes))))
