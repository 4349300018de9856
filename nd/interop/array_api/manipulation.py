"""The standard's functions that rearrange, join and pick elements."""

from collections.abc import Sequence

from glueball.backends.shapes import Ints, Shape
from glueball.nd.core import views
from glueball.nd.exports import export_own
from glueball.nd.ops.indexing import selecting
from glueball.nd.ops.manipulation import axes as axis_ops
from glueball.nd.ops.manipulation import joining, shapes, splitting, tiling
from glueball.nd.ops.primitives import take as take_ops
from glueball.pyx.array import ndarray
from glueball.pyx.operation import operation


@operation
def broadcast_arrays(*arrays: ndarray) -> tuple[ndarray, ...]:
    """The arrays in their common shape; those that had to be broadcast are read-only views."""
    return tuple(axis_ops.broadcast_arrays(*arrays))


def broadcast_shapes(*shapes: Shape) -> Shape:
    """The shape that arrays of these shapes broadcast to."""
    return axis_ops.broadcast_shapes(*shapes)


@operation
def broadcast_to(x: ndarray, /, shape: Shape) -> ndarray:
    """A read-only view that repeats `x` to fill a shape."""
    return views.broadcast_to(x, shape)


@operation
def concat(arrays: Sequence[ndarray], /, *, axis: int | None = 0) -> ndarray:
    """The arrays joined along an axis, or with None flattened and joined."""
    return joining.concatenate(arrays, axis)


@operation
def expand_dims(x: ndarray, /, axis: Ints) -> ndarray:
    """A view with axes of size 1 at these positions of the result."""
    return views.expand_dims(x, axis)


@operation
def flip(x: ndarray, /, *, axis: Ints | None = None) -> ndarray:
    """A view with some axes reversed, by default all."""
    return axis_ops.flip(x, axis)


@operation
def moveaxis(x: ndarray, source: Ints, destination: Ints, /) -> ndarray:
    """A view with some axes moved, and the others in their order."""
    return views.moveaxis(x, source, destination)


@operation
def permute_dims(x: ndarray, /, axes: Shape) -> ndarray:
    """A view with the axes in this order."""
    return views.transpose(x, axes)


@operation
def repeat(x: ndarray, repeats: int | ndarray, /, *, axis: int | None = None) -> ndarray:
    """Each slice along an axis, or each element, several times in a row."""
    return tiling.repeat(x, repeats, axis)


@operation
def reshape(x: ndarray, /, shape: Shape, *, copy: bool | None = None) -> ndarray:
    """The elements in another shape: a view if possible, unless `copy` demands or forbids a copy."""
    return views.reshape(x, shape, copy=copy)


@operation
def roll(x: ndarray, /, shift: Ints, *, axis: Ints | None = None) -> ndarray:
    """The elements shifted along some axes; those that leave at one end return at the other."""
    return tiling.roll(x, shift, axis)


@operation
def squeeze(x: ndarray, /, axis: Ints) -> ndarray:
    """A view without these axes, which must have size 1."""
    if axis is None:
        raise ValueError("squeeze: the standard needs the axes to remove, not None; np.squeeze finds them")
    return views.squeeze(x, axis)


@operation
def stack(arrays: Sequence[ndarray], /, *, axis: int = 0) -> ndarray:
    """Arrays of one shape joined along a new axis."""
    return joining.stack(arrays, axis)


@operation
def tile(x: ndarray, repetitions: Shape, /) -> ndarray:
    """The whole array repeated along each axis."""
    return tiling.tile(x, repetitions)


def unstack(x: ndarray, /, *, axis: int = 0) -> tuple[ndarray, ...]:
    """A view of each slice along an axis."""
    return tuple(splitting.unstack(x, axis))


@operation
def take(x: ndarray, indices: ndarray, /, *, axis: int | None = None) -> ndarray:
    """The slices at these positions along an axis, which only a vector may leave out."""
    if axis is None and (ndim := shapes.ndim(x)) > 1:
        raise ValueError(f"take: an array with {ndim} axes needs an axis; np.take flattens it")
    return take_ops.take(x, indices, axis)


@operation
def take_along_axis(x: ndarray, indices: ndarray, /, *, axis: int = -1) -> ndarray:
    """From each vector along an axis, the elements that the matching vector of indices names."""
    return selecting.take_along_axis(x, indices, axis)


export_own(globals())
