"""Views that are composed from others: flips, turns, added axes and splits."""

from collections.abc import Sequence
from typing import overload

from glueball.backends import shapes
from glueball.backends.shapes import Ints, Shape, as_ints, distinct_axes, one_axis
from glueball.nd.core.asarray import ArrayLike, as_array, as_arrays
from glueball.nd.core.modes import sized_by_values
from glueball.nd.core.views import broadcast_to, expand_dims, moveaxis, split, swapaxes
from glueball.nd.core.writes import into
from glueball.nd.ops.primitives.arguments import as_int
from glueball.nd.ops.primitives.gather import true_positions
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


def _with_at_least(name: str, a: ArrayLike, ndim: int) -> ndarray:
    a = as_array(a)
    if a.ndim < ndim:
        raise ValueError(f"{name}: needs {ndim} or more axes, but the shape is {a.shape}")
    return a


@operation
def flipud(m: ArrayLike) -> ndarray:
    """A view with the first axis reversed."""
    return flip(_with_at_least("flipud", m, 1), 0)


@operation
def fliplr(m: ArrayLike) -> ndarray:
    """A view with the second axis reversed."""
    return flip(_with_at_least("fliplr", m, 2), 1)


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
    return swapaxes(_with_at_least("matrix_transpose", x, 2), -2, -1)


def unstack(x: ArrayLike, axis: int = 0) -> tuple[ndarray, ...]:
    """A view for each position along an axis, without that axis."""
    x = as_array(x)
    moved = moveaxis(x, one_axis("unstack", axis, x.ndim), 0)
    return tuple(moved[position, ...] for position in range(len(moved)))


@operation
def array_split(ary: ArrayLike, indices_or_sections: Ints, axis: int = 0) -> list[ndarray]:
    """`split` that allows unequal parts: the first ones are then longer by one."""
    ary = as_array(ary)
    if isinstance(indices_or_sections, Sequence) or getattr(indices_or_sections, "ndim", 0) > 0:
        return split(ary, indices_or_sections, axis)
    sections = as_int("array_split", "the number of parts", indices_or_sections, 1)
    size, longer = divmod(ary.shape[one_axis("array_split", axis, ary.ndim)], sections)
    return split(ary, [part * size + min(part, longer) for part in range(1, sections)], axis)


@operation
def vsplit(ary: ArrayLike, indices_or_sections: Ints) -> list[ndarray]:
    """`split` along the first axis of an array that has two or more."""
    return split(_with_at_least("vsplit", ary, 2), indices_or_sections, 0)


@operation
def hsplit(ary: ArrayLike, indices_or_sections: Ints) -> list[ndarray]:
    """`split` along the second axis, or along the only one."""
    ary = _with_at_least("hsplit", ary, 1)
    return split(ary, indices_or_sections, 1 if ary.ndim > 1 else 0)


@operation
def dsplit(ary: ArrayLike, indices_or_sections: Ints) -> list[ndarray]:
    """`split` along the third axis."""
    return split(_with_at_least("dsplit", ary, 3), indices_or_sections, 2)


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
