"""`npx`'s ways to pick and place elements by position."""

from numpy.typing import DTypeLike

from glueball.backends.dtypes import FLOAT64, INT64, as_dtype, dtype_kind, is_float
from glueball.backends.lowering.indexing import Picked
from glueball.backends.shapes import Ints, Shape
from glueball.nd.core.asarray import ArrayLike, as_array
from glueball.nd.core.operator import Update
from glueball.nd.core.tape import Selection
from glueball.nd.core.value_checks import checked
from glueball.nd.core.views import along, expand_dims
from glueball.nd.core.whole_numbers import gapless_range
from glueball.nd.core.writes import fitted, value_for, write
from glueball.nd.ops.indexing.selecting import argwhere, take_along_axis
from glueball.nd.ops.manipulation.axes import with_rank
from glueball.nd.ops.primitives.arguments import as_int
from glueball.nd.ops.primitives.elementwise import WHERE, as_unrounded_array, floor
from glueball.nd.ops.primitives.filling import arange, full, zeros
from glueball.nd.ops.primitives.gather import GATHER, SCATTER, SCATTER_ADD
from glueball.nd.ops.primitives.take import as_indices, by_mode, with_axis
from glueball.nd.ops.primitives.variants import with_defaults
from glueball.nd.ops.sorting import argsort
from glueball.pyx.array import ndarray
from glueball.pyx.operation import operation


@operation
def pick(
    data: ArrayLike, index: ArrayLike, axis: int | None = -1, mode: str = "raise", keepdims: bool = False
) -> ndarray:
    """From each 1-D slice along an axis, the one element that `index` names.

    A negative position counts from the end. One out of range is an IndexError, or with the modes 'wrap' and 'clip' is
    brought into range.
    """
    data, axis = with_axis("pick", data, axis)
    index = as_indices("pick", index, data)
    before, after = data.shape[:axis], data.shape[axis + 1 :]
    if index.shape not in (before + after, (*before, 1, *after)):
        raise ValueError(
            f"pick: picking along axis {axis} of shape {data.shape} needs an index of shape {before + after}, "
            f"not {index.shape}"
        )
    positions = by_mode("pick", index, data.shape[axis], mode).reshape(*before, 1, *after)
    picked = take_along_axis(data, positions, axis)
    return picked if keepdims else picked.squeeze(axis)


@operation
def one_hot(
    data: ArrayLike,
    depth: int | None = None,
    on_value: float = 1.0,
    off_value: float = 0.0,
    dtype: DTypeLike = "float32",
) -> ndarray:
    """A new last axis of size `depth`, with `on_value` at the position that each id names.

    The id -1 is padding, and gives a row of `off_value`. Any other outside `range(depth)` is an IndexError.
    """
    ids, count = as_unrounded_array(data), as_int("one_hot", "depth", depth, 0)
    ids = as_indices("one_hot", ids, ids)
    message = "one_hot: id {} is out of range for a depth of {limit}; ids count from 0, and -1 is padding"
    ids = checked(ids, (ids < -1) | (ids >= count), message, IndexError, count)
    return one_hot_or_off(ids, count, on_value, off_value, dtype)


@operation
def one_hot_or_off(
    data: ArrayLike,
    depth: int | None = None,
    on_value: float = 1.0,
    off_value: float = 0.0,
    dtype: DTypeLike = "float32",
) -> ndarray:
    """`one_hot`, in which every id out of range gives a row of `off_value`."""
    ids = as_array(data)
    ids = as_indices("one_hot", ids, ids)
    if is_float(ids.dtype):
        ids = checked(ids, floor(ids) != ids, "one_hot: id {} is not a whole number", IndexError).astype(FLOAT64)
    classes = arange(as_int("one_hot", "depth", depth, 0), dtype=INT64, device=ids.device)
    on, off = (full((), value, as_dtype(dtype), device=ids.device) for value in (on_value, off_value))
    return WHERE(expand_dims(ids, -1) == classes, on, off)


@operation
def topk(
    data: ArrayLike,
    axis: int | None = -1,
    k: int = 1,
    ret_typ: str = "indices",
    is_ascend: bool = False,
    dtype: DTypeLike = "int64",
) -> ndarray | list[ndarray]:
    """The `k` largest elements along an axis in order, or the smallest if `is_ascend`; all of them if `k` < 1.

    `ret_typ` asks for their 'indices', in `dtype`, their 'value', 'both' as [values, indices], or a 'mask' like `data`
    that is 1 at them. Of equal elements the first wins, and NaN counts as the largest.
    """
    if ret_typ not in ("indices", "value", "both", "mask"):
        raise ValueError(f"topk: ret_typ must be 'indices', 'value', 'both' or 'mask', not {ret_typ!r}")
    data = as_array(data)
    values, axis = with_axis("topk", data, axis)
    size, k, wanted = values.shape[axis], as_int("topk", "k", k), as_dtype(dtype)
    if k > size:
        raise ValueError(f"topk: k is {k}, but axis {axis} of shape {values.shape} has only {size} elements")
    k = k if k > 0 else size
    order = argsort(values, axis, descending=not is_ascend)
    if ret_typ == "mask":
        return (argsort(order, axis) < k).reshape(data.shape).astype(data.dtype)
    positions = order[along(axis, slice(k))]
    if ret_typ == "value":
        return take_along_axis(values, positions, axis)
    if dtype_kind(wanted) not in "iuf":
        raise TypeError(f"topk: positions cannot be {wanted}; pass dtype='int64'")
    if size - 1 > gapless_range(wanted)[1]:
        raise ValueError(f"topk: {wanted} cannot hold every position up to {size - 1}; pass dtype='int64'")
    indices = positions.astype(wanted)
    return indices if ret_typ == "indices" else [take_along_axis(values, positions, axis), indices]


# Stored graphs and old programs call these two, and `one_hot_or_off`, for their defaults.
pick_clipped = operation(with_defaults(pick, "pick_clipped", "`pick`, which by default clips.", mode="clip"))
topk_as_floats = operation(with_defaults(topk, "topk_as_floats", "`topk`, by default in float32.", dtype="float32"))


def _coordinates(name: str, indices: ndarray, shape: Shape) -> tuple[list[ndarray], Picked]:
    """An index array for each leading axis of an array of this shape."""
    if indices.ndim == 0 or not 0 < len(indices) <= len(shape):
        raise ValueError(
            f"{name}: the indices need a row for each of 1 to {len(shape)} leading axes of shape {shape}, but their "
            f"shape is {indices.shape}"
        )
    axes = tuple(range(len(indices)))
    return [indices[axis, ...] for axis in axes], Picked(axes, 0, axes)


@operation
def gather_nd(data: ArrayLike, indices: ArrayLike) -> ndarray:
    """`data[indices[0], indices[1], ...]`"""
    data = as_array(data)
    rows, picked = _coordinates("gather_nd", as_indices("gather_nd", indices, data), data.shape)
    return GATHER(data, *rows, attrs=picked)


def _changed(name: str, update: Update, target: ndarray, indices: ndarray, values: ArrayLike) -> ndarray:
    rows, picked = _coordinates(name, indices, target.shape)
    shape = indices.shape[1:] + target.shape[len(rows) :]
    write(target, fitted(value_for(target, values, shape), target, shape), name, Selection(update, picked, rows))
    return target


@operation
def scatter_nd(data: ArrayLike, indices: ArrayLike, shape: Ints) -> ndarray:
    """Zeros of this shape, with `data` in the places that `gather_nd` would read. The last write to a place wins."""
    data = as_array(data)
    result = zeros(shape, data.dtype, device=data.device)
    return _changed("scatter_nd", SCATTER, result, as_indices("scatter_nd", indices, data), data)


@operation
def index_add(a: ArrayLike, ind: ArrayLike, val: ArrayLike) -> ndarray:
    """A copy of `a` with `val` added at `[ind[0], ind[1], ...]`, once for each time that a place is named.

    An `ind` with fewer than two axes holds positions along the first axis.
    """
    a = as_array(a)
    return _changed("index_add", SCATTER_ADD, a.copy(), with_rank(as_indices("index_add", ind, a), 2), val)


@operation
def index_update(a: ArrayLike, ind: ArrayLike, val: ArrayLike) -> ndarray:
    """A copy of `a` with `val` in the places that `index_add` would add to. The last write to a place wins."""
    a = as_array(a)
    return _changed("index_update", SCATTER, a.copy(), with_rank(as_indices("index_update", ind, a), 2), val)


@operation
def nonzero(a: ArrayLike) -> ndarray:
    """The position of each non-zero element, as a row of int64. A 0-d array counts as a vector."""
    return argwhere(with_rank(a, 1))
