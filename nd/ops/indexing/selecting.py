"""Picking elements by position or by condition."""

from collections.abc import Sequence
from typing import overload

from glueball.backends.dtypes import BOOL, FLOAT64, INT64, is_float
from glueball.backends.lowering.indexing import Picked
from glueball.backends.shapes import broadcast_shapes
from glueball.nd.core.asarray import ArrayLike, as_array
from glueball.nd.core.modes import sized_by_values
from glueball.nd.core.value_checks import checked
from glueball.nd.core.views import ravel
from glueball.nd.core.writes import into
from glueball.nd.ops.manipulation.axes import broadcast_arrays, with_rank
from glueball.nd.ops.manipulation.joining import stack
from glueball.nd.ops.primitives.arguments import in_common_dtype
from glueball.nd.ops.primitives.elementwise import WHERE, floor
from glueball.nd.ops.primitives.filling import arange
from glueball.nd.ops.primitives.gather import GATHER, true_positions
from glueball.nd.ops.primitives.take import as_indices, by_mode, take, with_axis
from glueball.pyx.array import ndarray
from glueball.pyx.operation import operation


def key_along_axis(name: str, arr: ndarray, indices: ArrayLike, axis: int) -> tuple[ndarray, ...]:
    """The index arrays that pick `indices` along one axis, and each element's own position along the others."""
    if as_array(indices).dtype == BOOL:
        raise IndexError(f"{name}: the indices must be whole numbers, not bools")
    indices = as_indices(name, indices, arr)
    if indices.ndim != arr.ndim:
        raise ValueError(f"{name}: indices of shape {indices.shape} must have as many axes as shape {arr.shape}")
    return tuple(
        indices
        if position == axis
        else arange(size, dtype=INT64, device=arr.device).reshape(size, *[1] * (arr.ndim - position - 1))
        for position, size in enumerate(arr.shape)
    )


@operation
def take_along_axis(arr: ArrayLike, indices: ArrayLike, axis: int | None = -1) -> ndarray:
    """From each 1-d slice along an axis, the elements that the matching slice of `indices` names, as from `argsort`."""
    arr, axis = with_axis("take_along_axis", arr, axis)
    axes = tuple(range(arr.ndim))
    return GATHER(arr, *key_along_axis("take_along_axis", arr, indices, axis), attrs=Picked(axes, 0, axes))


def as_mask(a: ArrayLike) -> ndarray:
    a = as_array(a)
    return a if a.dtype == BOOL else a != 0


@operation
def nonzero(a: ArrayLike) -> tuple[ndarray, ...]:
    """The positions of the non-zero elements, as an int64 array for each axis."""
    mask = as_mask(a)
    if mask.ndim == 0:
        raise ValueError("nonzero: a 0-d array has no positions; use atleast_1d first")
    return tuple(sized_by_values(true_positions, mask))


@operation
def flatnonzero(a: ArrayLike) -> ndarray:
    """The positions of the non-zero elements in the flattened array."""
    return nonzero(ravel(as_mask(a)))[0]


@operation
def argwhere(a: ArrayLike) -> ndarray:
    """The position of each non-zero element, as a row."""
    a = as_array(a)
    return stack(nonzero(a), 1) if a.ndim else flatnonzero(a)[:, None][:, :0]


@overload
def where(condition: ArrayLike) -> tuple[ndarray, ...]: ...
@overload
def where(condition: ArrayLike, x: ArrayLike, y: ArrayLike) -> ndarray: ...
@operation
def where(
    condition: ArrayLike, x: ArrayLike | None = None, y: ArrayLike | None = None
) -> ndarray | tuple[ndarray, ...]:
    """Elements of `x` where `condition` is non-zero, and of `y` elsewhere. Without those two it is `nonzero`."""
    if (x is None) != (y is None):
        raise ValueError("where: pass both x and y, or neither")
    return nonzero(condition) if x is None else WHERE(condition, x, y)


@operation
def compress(condition: ArrayLike, a: ArrayLike, axis: int | None = None, out: ndarray | None = None) -> ndarray:
    """The slices along an axis, by default of the flattened array, for which a vector is non-zero."""
    a, axis = with_axis("compress", a, axis)
    condition = as_array(condition, None, a.device)
    if condition.ndim != 1:
        raise ValueError(f"compress: the condition must be a vector, not of shape {condition.shape}")
    return take(a, flatnonzero(condition), axis, out=out)


@operation
def extract(condition: ArrayLike, arr: ArrayLike) -> ndarray:
    """The elements for which the condition is non-zero, after flattening both."""
    arr = as_array(arr)
    return compress(ravel(as_array(condition, None, arr.device)), arr)


@operation
def select(condlist: Sequence[ArrayLike], choicelist: Sequence[ArrayLike], default: ArrayLike = 0) -> ndarray:
    """At each place, the choice that belongs to the first true condition, or else the default."""
    if not len(condlist) == len(choicelist) > 0:
        raise ValueError(
            f"select: needs one or more conditions and as many choices, not {len(condlist)} and {len(choicelist)}"
        )
    *choices, result = in_common_dtype([*choicelist, default])
    for condition, choice in reversed(list(zip(condlist, choices, strict=True))):
        mask = as_array(condition, None, result.device)
        if mask.dtype != BOOL:
            raise TypeError(f"select: the conditions must be bool, not {mask.dtype}; compare them with 0")
        result = WHERE(mask, choice, result)
    return result


def positions_within(name: str, indices: ndarray, size: int, mode: str) -> ndarray:
    """int64 positions in `range(size)`. Unlike in an index, a negative one does not count from the end."""
    indices = by_mode(name, indices, size, mode)
    if is_float(indices.dtype) or mode == "raise" or size == 0:
        wide = indices.astype(FLOAT64 if is_float(indices.dtype) else INT64, copy=False)
        is_bad = (wide < 0) | (wide >= size) | (floor(wide) != wide)
        message = f"{name}: index {{}} is not a whole number from 0 up to but not including {{limit}}"
        indices = checked(indices, is_bad, message, limit=size)
    return indices.astype(INT64, copy=False)


@operation
def choose(
    a: ArrayLike, choices: Sequence[ArrayLike] | ndarray, out: ndarray | None = None, mode: str = "raise"
) -> ndarray:
    """At each place, the element of the choice that `a` names. The modes are those of `take`."""
    if not len(choices):
        raise ValueError("choose: needs at least one choice")
    stacked = choices if isinstance(choices, ndarray) else stack(broadcast_arrays(*in_common_dtype(choices)))
    chosen = positions_within("choose", as_indices("choose", a, stacked), len(stacked), mode)
    ndim = len(broadcast_shapes("choose", chosen.shape, stacked.shape[1:])) + 1
    stacked = stacked[(slice(None), *[None] * (ndim - stacked.ndim))]
    axes = tuple(range(ndim))
    first, *others = key_along_axis("choose", stacked, with_rank(chosen, ndim), 0)
    return into(out, GATHER(stacked, first[0, ...], *others, attrs=Picked(axes, 0, axes)))
