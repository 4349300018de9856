"""Adding and removing elements."""

from typing import Any

import numpy

from glueball.backends.shapes import Ints, Shape, distinct_axes
from glueball.nd.core.asarray import ArrayLike, as_array
from glueball.nd.core.modes import sized_by_values
from glueball.nd.core.views import along, moveaxis
from glueball.nd.core.writes import fitted, value_for
from glueball.nd.ops.manipulation.axes import (
    with_rank,
)
from glueball.nd.ops.manipulation.joining import (
    concatenate,
)
from glueball.nd.ops.primitives.arguments import in_common_dtype, reading, whole_numbers
from glueball.nd.ops.primitives.filling import zeros_like
from glueball.nd.ops.primitives.gather import true_positions
from glueball.nd.ops.primitives.take import take, with_axis
from glueball.pyx.array import ndarray
from glueball.pyx.operation import operation


def _positions(name: str, obj: Any, size: int, end: int) -> Any:
    """What a slice, a mask or indices below `end` name along an axis, as non-negative host integers."""
    if isinstance(obj, slice):
        return numpy.arange(*obj.indices(size))
    positions = whole_numbers(name, "the indices", obj)
    if positions.dtype.kind == "b":
        if positions.ndim != 1 or (name == "delete" and positions.size != size):
            raise ValueError(f"{name}: a mask of shape {positions.shape} does not fit an axis of size {size}")
        positions = numpy.flatnonzero(positions)
    outside = positions[(positions < -size) | (positions >= end)]
    if outside.size:
        raise IndexError(f"{name}: index {outside[0]} is out of range for an axis of size {size}")
    return numpy.where(positions < 0, positions + size, positions)


@operation
def delete(arr: ArrayLike, obj: ArrayLike | slice, axis: int | None = None) -> ndarray:
    """A copy without what indices, a slice or a mask name along an axis, by default of the flattened array."""
    return reading(obj, _delete, *with_axis("delete", arr, axis))


def _delete(obj: Any, arr: ndarray, axis: int) -> ndarray:
    size = arr.shape[axis]
    positions = _positions("delete", obj, size, size)
    if positions.size == 1:
        position = positions.item()
        return concatenate([arr[along(axis, slice(position))], arr[along(axis, slice(position + 1, None))]], axis)
    return take(arr, numpy.delete(numpy.arange(size), positions), axis)


@operation
def insert(arr: ArrayLike, obj: ArrayLike | slice, values: ArrayLike, axis: int | None = None) -> ndarray:
    """A copy with values put before the given positions along an axis, by default of the flattened array."""
    arr, axis = with_axis("insert", arr, axis)
    return reading(obj, _insert, arr, as_array(values, arr.dtype, arr.device), axis)


def _insert(obj: Any, arr: ndarray, values: ndarray, axis: int) -> ndarray:
    size = arr.shape[axis]
    positions, values = _positions("insert", obj, size, size + 1), with_rank(values, arr.ndim)
    if positions.ndim > 1:
        raise ValueError(f"insert: the positions must be one number or a vector, not of shape {positions.shape}")
    if positions.ndim == 0:
        values = moveaxis(values, 0, axis)
    count = values.shape[axis] if positions.size == 1 else positions.size
    shape = (*arr.shape[:axis], count, *arr.shape[axis + 1 :])
    like = zeros_like(arr, shape=())
    added = fitted(value_for(like, values, shape), like, shape)
    if positions.size == 1:
        cut = positions.item()
        return concatenate([arr[along(axis, slice(cut))], added, arr[along(axis, slice(cut, None))]], axis)
    order = numpy.insert(numpy.arange(size), positions, numpy.arange(size, size + count))
    return take(concatenate([arr, added], axis), order, axis)


@operation
def append(arr: ArrayLike, values: ArrayLike, axis: int | None = None) -> ndarray:
    """A copy with `values` added at the end of an axis, by default after flattening both."""
    return concatenate(in_common_dtype([arr, values]) if isinstance(values, float) else [arr, values], axis)


@operation
def trim_zeros(filt: ArrayLike, trim: str = "fb", axis: Ints | None = None) -> ndarray:
    """A view without the all-zero slices at the front ('f'), the back ('b') or both of some axes, by default all."""
    filt = as_array(filt)
    if trim.lower() not in ("f", "b", "fb", "bf"):
        raise ValueError(f"trim_zeros: trim must be 'f', 'b' or 'fb', not {trim!r}")
    axes = tuple(range(filt.ndim)) if axis is None else distinct_axes("trim_zeros", axis, filt.ndim)
    return sized_by_values(_trimmed, filt, trim.lower(), axes)


def _trimmed(x: ndarray, trim: str, axes: Shape) -> ndarray:
    is_kept, key = x.detach() != 0, [slice(None)] * x.ndim
    for axis in axes:
        (kept,) = true_positions(is_kept.any(tuple(other for other in range(x.ndim) if other != axis)))
        if kept.size:
            key[axis] = slice(int(kept[0]) if "f" in trim else None, int(kept[-1]) + 1 if "b" in trim else None)
        else:
            key[axis] = slice(0)
    return x[(*key, ...)]
