"""Views and the other operators that only rearrange elements."""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from glueball.backends.buffer import Buffer
from glueball.backends.builder import Builder
from glueball.backends.lowering import pointwise
from glueball.backends.shapes import (
    Ints,
    Shape,
    as_ints,
    broadcast_strides,
    broadcasts_to,
    distinct_axes,
    inverse_order,
    one_axis,
    reshaped_strides,
)
from glueball.nd.core.asarray import ArrayLike, as_array
from glueball.nd.core.conversion import COPY
from glueball.nd.core.modes import unrecorded
from glueball.nd.core.operator import Constant, Geometry, Inverse, Update, View
from glueball.nd.core.tape import Patch, sum_to
from glueball.pyx.array import ndarray
from glueball.pyx.dispatch import Call
from glueball.pyx.indexing import parse_index
from glueball.pyx.operation import operation
from glueball.pyx.sizes import structure

Index: TypeAlias = tuple[int | tuple[int, int, int] | None, ...]


def _index_geometry(index: Index, shape: Shape, strides: Shape) -> Geometry:
    axes, offset, remaining = [], 0, iter(strides)
    for item in index:
        if item is None:
            axes.append((1, 0))
        elif isinstance(item, int):
            offset += item * next(remaining)
        else:
            (start, count, step), stride = item, next(remaining)
            offset += start * stride
            axes.append((count, step * stride))
    return Geometry(tuple(axis[0] for axis in axes), tuple(axis[1] for axis in axes), offset)


def _set_part(builder: Builder, index: Index, x: Buffer, value: Buffer) -> None:
    part = _index_geometry(index, x.shape, x.strides)
    pointwise.copy(builder, x.view(part.shape, part.strides, part.offset), value)


class _PartSetter(Update):
    def _lowering(self, builder: Builder, call: Call, x: Buffer, *rest: Buffer) -> Buffer:
        """A write into zeros, as a slice's gradient is, need not fill them first."""
        slices = [(item, 1, 1) if isinstance(item, int) else item for item in call.attrs if item is not None]
        places = [range(start, start + count * step, step) for start, count, step in slices]
        shape = tuple(map(len, places))
        is_into_uniform = x.size and not any(x.strides) and rest[0].size == math.prod(shape)
        out = pointwise.placed(builder, x.shape, places, rest[0].reshaped(shape), x) if is_into_uniform else None
        return out or super()._lowering(builder, call, x, *rest)


INDEX_SET = _PartSetter("index_set", _set_part, picks=None)
INDEX_SET.may_fail = False


def compose(outer: Index, inner: Index) -> Index:
    """The one index that picks `x[outer][inner]`, which must not be empty."""
    items: list[int | tuple[int, int, int] | None] = []
    remaining = iter(outer)
    for item in inner:
        if item is None:
            items.append(None)
            continue
        while isinstance(first := next(remaining), int):
            items.append(first)
        if first is None:  # an axis that `outer` added
            items += [] if isinstance(item, int) else [None]
        elif isinstance(item, int):
            items.append(first[0] + item * first[2])
        else:
            items.append((first[0] + item[0] * first[2], item[1], item[2] * first[2]))
    return (*items, *remaining)


def _index_inverse(index: Index, parent: ndarray) -> Inverse:
    is_whole = structure(index) == structure(tuple((0, size, 1) for size in parent.shape))
    return Inverse(IDENTITY, None) if is_whole else Inverse(INDEX_SET, index, takes_parent=True)


INDEX: View = View(
    "index",
    _index_geometry,
    inverse=_index_inverse,
    gradient=lambda g, call: Patch(call.inputs[0], ((INDEX, call.attrs),), g),
)


def _same_geometry(attrs: None, shape: Shape, strides: Shape) -> Geometry:
    return Geometry(shape, strides)


IDENTITY: View = View("identity", _same_geometry, lambda attrs, parent: Inverse(IDENTITY, None), lambda g: g)
DETACH = View("detach", _same_geometry, lambda attrs, parent: Inverse(IDENTITY, None), Constant.ZERO)


def original_of(array: ndarray) -> ndarray:
    """The caller's array, if this is its traced array from a trace that fell back."""
    return chain_to(array, lambda x: x._step is not IDENTITY)[0]


def detach(array: ndarray) -> ndarray:
    """The same memory, cut off from the tape: no gradient flows through the result."""
    with unrecorded():
        return DETACH(array)


def _reshape_geometry(target: Shape, shape: Shape, strides: Shape) -> Geometry | None:
    new_strides = reshaped_strides(shape, strides, target)
    return None if new_strides is None else Geometry(target, new_strides)


RESHAPE: View = View(
    "reshape",
    _reshape_geometry,
    inverse=lambda shape, parent: Inverse(RESHAPE, parent.shape),
    gradient=lambda g, call: reshape(g, call.inputs[0].shape),
)


@operation
def reshape(
    a: ArrayLike, shape: Ints | None = None, order: str = "C", *, newshape: Ints | None = None, copy: bool | None = None
) -> ndarray:
    """The elements in another shape, one size of which may be -1. A view where the strides allow one.

    With order='F' the first axis runs fastest. `copy=True` always copies, and `copy=False` raises rather than copy.
    """
    if (shape is None) == (newshape is None):
        raise TypeError("reshape: needs one shape, passed either as shape or as newshape")
    a = as_array(a)
    shape = given = as_ints("reshape", "the shape", newshape if shape is None else shape)
    known = math.prod(size for size in given if size != -1)
    if shape.count(-1) == 1 and known > 0:
        shape = tuple(a.size // known if size == -1 else size for size in shape)
    if any(size < 0 for size in shape) or math.prod(shape) != a.size:
        raise ValueError(f"reshape: the {a.size} elements of shape {a.shape} do not make shape {given}")
    if order != "C":
        return _reshape_by_columns(a, shape, order, copy)
    if copy or (not a._contiguous and reshaped_strides(a.shape, a._strides, shape) is None):
        if copy is not None and not copy:
            raise ValueError("reshape: these strides allow no view in that shape; pass copy=None to allow a copy")
        a = COPY(a)
    return RESHAPE(a, attrs=shape)


def _reshape_by_columns(a: ndarray, shape: Shape, order: str, copy: bool | None) -> ndarray:
    if order != "F":
        raise NotImplementedError(f"reshape: only order='C' or 'F' is supported, not {order!r}")
    result = transpose(reshape(transpose(a), shape[::-1], copy=copy))
    return result if result._storage is a._storage or result._contiguous else COPY(result)


def require_c_order(name: str, order: str) -> None:
    if order != "C":
        raise NotImplementedError(f"{name}: only order='C' is supported, not {order!r}")


@operation
def ravel(a: ArrayLike, order: str = "C") -> ndarray:
    """The elements along one axis; a view if `a` is contiguous in that order, 'C' or 'F'."""
    a = as_array(a)
    if order == "F":
        a, order = transpose(a), "C"
    return reshape(a if a._contiguous else COPY(a), a.size, order)


@operation
def expand_dims(a: ArrayLike, axis: Ints) -> ndarray:
    """A view with new axes of size 1 at these positions of the result."""
    a = as_array(a)
    ndim = a.ndim + len(as_ints("expand_dims", "axis", axis))
    new_axes, old = distinct_axes("expand_dims", axis, ndim), iter(a.shape)
    return reshape(a, [1 if position in new_axes else next(old) for position in range(ndim)])


def squeeze(a: ArrayLike, axis: Ints | None = None) -> ndarray:
    """A view without the given axes of size 1, by default all of them."""
    a = as_array(a)
    # Which axes have size 1 decides the rank, so only what follows is an `operation`.
    if axis is None:
        axis = [position for position, size in enumerate(a.shape) if size == 1]
    return _without_axes(a, axis)


@operation
def _without_axes(a: ndarray, axis: Ints) -> ndarray:
    dropped = distinct_axes("squeeze", axis, a.ndim)
    if any(a.shape[position] != 1 for position in dropped):
        raise ValueError(f"squeeze: axis {axis} of shape {a.shape} does not have size 1")
    return reshape(a, [size for position, size in enumerate(a.shape) if position not in dropped])


TRANSPOSE: View = View(
    "transpose",
    lambda axes, shape, strides: Geometry(tuple(shape[axis] for axis in axes), tuple(strides[axis] for axis in axes)),
    inverse=lambda axes, parent: Inverse(TRANSPOSE, inverse_order(axes)),
    gradient=lambda g, call: TRANSPOSE(g, attrs=inverse_order(call.attrs)),
)


@operation
def transpose(a: ArrayLike, axes: Ints | None = None) -> ndarray:
    """A view with the axes in this order, by default reversed."""
    a = as_array(a)
    order = tuple(reversed(range(a.ndim))) if axes is None else distinct_axes("transpose", axes, a.ndim)
    if len(order) != a.ndim:
        raise ValueError(f"transpose: the axes {axes} do not list every axis of shape {a.shape}")
    return TRANSPOSE(a, attrs=order)


@operation
def swapaxes(a: ArrayLike, axis1: int, axis2: int) -> ndarray:
    """A view with two axes exchanged."""
    a = as_array(a)
    first, second = one_axis("swapaxes", axis1, a.ndim), one_axis("swapaxes", axis2, a.ndim)
    return TRANSPOSE(a, attrs=tuple({first: second, second: first}.get(axis, axis) for axis in range(a.ndim)))


@operation
def moveaxis(a: ArrayLike, source: Ints, destination: Ints) -> ndarray:
    """A view with some axes moved, and the others in their old order."""
    a = as_array(a)
    sources, destinations = distinct_axes("moveaxis", source, a.ndim), distinct_axes("moveaxis", destination, a.ndim)
    if len(sources) != len(destinations):
        raise ValueError(f"moveaxis: source {source} and destination {destination} must be equally long")
    moved = dict(zip(destinations, sources, strict=True))
    others = (axis for axis in range(a.ndim) if axis not in sources)
    return TRANSPOSE(a, attrs=tuple([moved[axis] if axis in moved else next(others) for axis in range(a.ndim)]))


BROADCAST = View(
    "broadcast_to",
    lambda target, shape, strides: Geometry(target, broadcast_strides(shape, strides, target), read_only=True),
    inverse=None,
    gradient=lambda g, call: sum_to(g, call.inputs[0].shape),
)
BROADCAST.repeats = True


@operation
def broadcast_to(array: ArrayLike, shape: Ints) -> ndarray:
    """A read-only view that repeats the array to fill `shape`."""
    array, shape = as_array(array), as_ints("broadcast_to", "the shape", shape)
    if not broadcasts_to(array.shape, shape):
        raise ValueError(f"broadcast_to: shape {array.shape} does not broadcast to {shape}")
    return BROADCAST(array, attrs=shape)


def along(axis: int, part: slice) -> tuple[slice, ...]:
    """The index that takes a slice along one axis."""
    return (*[slice(None)] * axis, part)


@operation
def split(ary: ArrayLike, indices_or_sections: Ints, axis: int = 0) -> list[ndarray]:
    """Views of that many equal parts along an axis, or of the parts between the given positions."""
    ary = as_array(ary)
    axis = one_axis("split", axis, ary.ndim)
    size, cuts = ary.shape[axis], as_ints("split", "indices_or_sections", indices_or_sections)
    if not isinstance(indices_or_sections, Sequence) and getattr(indices_or_sections, "ndim", 0) == 0:
        (sections,) = cuts
        if sections <= 0 or size % sections:
            raise ValueError(f"split: axis {axis} of shape {ary.shape} does not divide into {sections} equal parts")
        cuts = tuple(size // sections * part for part in range(1, sections))
    return [ary[along(axis, slice(start, stop))] for start, stop in itertools.pairwise((0, *cuts, size))]


def step_of(view: ndarray) -> tuple[ndarray, View, Any]:
    """The parent, operator and attributes that give a view."""
    parent = view._parent
    assert parent is not None
    if view._step is None:
        return parent, INDEX, parse_index(parent, view._step_attrs)
    return parent, view._step, view._step_attrs


def call_of(view: ndarray) -> Call:
    parent, op, attrs = step_of(view)
    return op.prepare((parent,), attrs)


def chain_to(array: ndarray, is_root: Callable[[ndarray], bool]) -> tuple[ndarray, list[ndarray]]:
    """The nearest ancestor that is no view or counts as a root, and the views that lead from it to `array`."""
    chain = []
    while array._parent is not None and not is_root(array):
        chain.append(array)
        array = array._parent
    return array, chain[::-1]
