"""Views that are composed from others: flips, turns, broadcasts and added axes."""

from collections.abc import Sequence
from typing import overload

from glueball.backends import shapes
from glueball.backends.shapes import Ints, Shape, as_ints, distinct_axes, one_axis
from glueball.nd.core.asarray import ArrayLike, as_array, as_arrays
from glueball.nd.core.views import broadcast_to, expand_dims, moveaxis, swapaxes
from glueball.nd.core.writes import into
from glueball.nd.ops.primitives.arguments import as_int
from glueball.pyx.array import ndarray
from glueball.pyx.operation import operation


@operation
def flip(m: ArrayLike, axis: Ints | None = None, out: ndarray | None = None) -> ndarray:
    """A view with the elements reversed along some axes, by default all."""
    m = as_array(m)
    axes = range(m.ndim) if axis is None else distinct_axes("flip", axis, m.ndim)
    return into(out, m[(*(slice(None, None, -1 if position in axes else 1) for position in range(m.ndim)), ...)])


@operation
def broadcast_arrays(*args: ArrayLike) -> tuple[ndarray, ...]:
    """The arrays in their common shape. Those that had another become read-only views."""
    arrays = as_arrays(*args)
    shape = shapes.broadcast_shapes("broadcast_arrays", (), *(x.shape for x in arrays))
    return tuple(x if x.shape == shape else broadcast_to(x, shape) for x in arrays)


@operation
def with_rank(x: ArrayLike, ndim: int) -> ndarray:
    """`x` with leading axes of size 1 until it has `ndim`."""
    x = as_array(x)
    return x if x.ndim >= ndim else expand_dims(x, range(ndim - x.ndim))


def _one_or_all(arrays: list[ndarray]) -> ndarray | tuple[ndarray, ...]:
    return arrays[0] if len(arrays) == 1 else tuple(arrays)


@overload
def atleast_1d(array: ArrayLike, /) -> ndarray: ...
@overload
def atleast_1d(*arys: ArrayLike) -> ndarray | tuple[ndarray, ...]: ...
@operation
def atleast_1d(*arys: ArrayLike) -> ndarray | tuple[ndarray, ...]:
    """Each array, or a view of it with one axis if it is 0-d."""
    return _one_or_all([with_rank(x, 1) for x in arys])


@overload
def atleast_2d(array: ArrayLike, /) -> ndarray: ...
@overload
def atleast_2d(*arys: ArrayLike) -> ndarray | tuple[ndarray, ...]: ...
@operation
def atleast_2d(*arys: ArrayLike) -> ndarray | tuple[ndarray, ...]:
    """Each array, or a view of it with leading axes of size 1 that make two."""
    return _one_or_all([with_rank(x, 2) for x in arys])


@overload
def atleast_3d(array: ArrayLike, /) -> ndarray: ...
@overload
def atleast_3d(*arys: ArrayLike) -> ndarray | tuple[ndarray, ...]: ...
@operation
def atleast_3d(*arys: ArrayLike) -> ndarray | tuple[ndarray, ...]:
    """Each array, or a view of it with three axes: (n,) becomes (1, n, 1), and (m, n) becomes (m, n, 1)."""
    return _one_or_all([x if x.ndim > 2 else expand_dims(x, -1) for x in (with_rank(x, 2) for x in arys)])


def broadcast_shapes(*args: Ints) -> Shape:
    """The shape that arrays of these shapes broadcast to."""
    given = [as_ints("broadcast_shapes", "each shape", shape) for shape in args]
    if any(size < 0 for shape in given for size in shape):
        raise ValueError(f"broadcast_shapes: sizes cannot be negative, but the shapes are {given}")
    return shapes.broadcast_shapes("broadcast_shapes", (), *given)


def with_at_least(name: str, a: ArrayLike, ndim: int) -> ndarray:
    a = as_array(a)
    if a.ndim < ndim:
        raise ValueError(f"{name}: needs {ndim} or more axes, but the shape is {a.shape}")
    return a


@operation
def flipud(m: ArrayLike) -> ndarray:
    """A view with the first axis reversed."""
    return flip(with_at_least("flipud", m, 1), 0)


@operation
def fliplr(m: ArrayLike) -> ndarray:
    """A view with the second axis reversed."""
    return flip(with_at_least("fliplr", m, 2), 1)


@operation
def rot90(m: ArrayLike, k: int = 1, axes: Sequence[int] = (0, 1)) -> ndarray:
    """A view turned by `k` quarters, from the first of two axes towards the second."""
    m, turns = as_array(m), as_int("rot90", "k", k) % 4
    plane = distinct_axes("rot90", axes, m.ndim)
    if len(plane) != 2:
        raise ValueError(f"rot90: needs two axes, not {axes}")
    flipped = flip(m, [(), plane[1:], plane, plane[:1]][turns])
    return swapaxes(flipped, *plane) if turns % 2 else flipped


@operation
def rollaxis(a: ArrayLike, axis: int, start: int = 0) -> ndarray:
    """A view with an axis moved to just before the one at `start`."""
    a, start = as_array(a), as_int("rollaxis", "start", start)
    axis = one_axis("rollaxis", axis, a.ndim)
    before = start if start == a.ndim else one_axis("rollaxis", start, a.ndim)
    return moveaxis(a, axis, before - 1 if axis < before else before)


@operation
def matrix_transpose(x: ArrayLike) -> ndarray:
    """A view with the last two axes exchanged."""
    return swapaxes(with_at_least("matrix_transpose", x, 2), -2, -1)
