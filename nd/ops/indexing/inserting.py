"""Functions that write into an array, by position or by condition."""

from typing import Any

import numpy

from glueball.backends.dtypes import BOOL, can_cast, promote
from glueball.backends.shapes import broadcasts_to, one_axis
from glueball.nd.core.asarray import ArrayLike, as_array
from glueball.nd.core.modes import sized_by_values
from glueball.nd.core.views import ravel
from glueball.nd.core.writes import assign, require_writable, value_for
from glueball.nd.ops.indexing.selecting import as_mask, key_along_axis
from glueball.nd.ops.manipulation.tiling import resize
from glueball.nd.ops.primitives.elementwise import WHERE
from glueball.nd.ops.primitives.gather import count_true
from glueball.nd.ops.primitives.take import as_indices, by_mode
from glueball.pyx.array import ndarray
from glueball.pyx.operation import operation


def _require_target(name: str, target: Any) -> None:
    if not isinstance(target, ndarray):
        raise TypeError(f"{name}: expected an array to write into, not {type(target).__name__}")
    require_writable(target)


def _values_for(name: str, target: ndarray, values: ArrayLike) -> ndarray:
    """The values as a vector that can be written into the target."""
    _require_target(name, target)
    flat = ravel(as_array(values, target.dtype, target.device))
    return value_for(target, flat, flat.shape)


def _mask_for(name: str, target: ndarray, mask: ArrayLike) -> ndarray:
    mask = as_mask(as_array(mask, None, target.device))
    if mask.size != target.size:
        raise ValueError(f"{name}: a mask of shape {mask.shape} must have as many elements as shape {target.shape}")
    return mask.reshape(target.shape)


def _cycled(values: ndarray, count: int) -> ndarray:
    """Values that broadcast to `count` of them."""
    return values if values.size in (1, count) else resize(values, count)


def _assign_flat(name: str, a: ndarray, positions: ndarray, values: Any) -> None:
    flat = ravel(a)
    flat[positions] = values
    if not a._contiguous:
        assign(a, flat.reshape(a.shape), name)


@operation
def put(a: ndarray, ind: ArrayLike, v: ArrayLike, mode: str = "raise") -> None:
    """Write values, repeated as needed, at positions of the flattened array. The modes are those of `take`."""
    values = _values_for("put", a, v)
    positions = by_mode("put", ravel(as_indices("put", ind, a)), a.size, mode)
    if values.size:
        _assign_flat("put", a, positions, _cycled(values, positions.size))


@operation
def put_along_axis(arr: ndarray, indices: ArrayLike, values: ArrayLike, axis: int | None) -> None:
    """Write values at the places that `take_along_axis` reads."""
    _require_target("put_along_axis", arr)
    if axis is None:
        (positions,) = key_along_axis("put_along_axis", ravel(arr), indices, 0)
        _assign_flat("put_along_axis", arr, positions, values)
    else:
        arr[key_along_axis("put_along_axis", arr, indices, one_axis("put_along_axis", axis, arr.ndim))] = values


@operation
def putmask(a: ndarray, mask: ArrayLike, values: ArrayLike) -> None:
    """Where the mask is true, write the value at the same flat position; the values repeat as needed."""
    flat, chosen = _values_for("putmask", a, values), _mask_for("putmask", a, mask)
    if flat.size:
        spread = _cycled(flat, a.size).reshape(() if flat.size == 1 else a.shape)
        assign(a, WHERE(chosen, spread.astype(a.dtype, copy=False), a), "putmask")


@operation
def place(arr: ndarray, mask: ArrayLike, vals: ArrayLike) -> None:
    """Write the values one after another, repeated as needed, where the mask is true."""
    values = _values_for("place", arr, vals)
    sized_by_values(_place, arr, _mask_for("place", arr, mask), values)


def _place(arr: ndarray, mask: ndarray, values: ndarray) -> None:
    count = count_true(mask)
    if count and not values.size:
        raise ValueError(f"place: the mask picks {count} elements, but there are no values")
    arr[mask] = _cycled(values, count)


@operation
def fill_diagonal(a: ndarray, val: ArrayLike, wrap: bool = False) -> None:
    """Write values, repeated as needed, along the main diagonal. With `wrap` it starts anew down a tall matrix."""
    values = _values_for("fill_diagonal", a, val)
    if a.ndim < 2 or (a.ndim > 2 and len(set(a.shape)) > 1):
        raise ValueError(f"fill_diagonal: needs a matrix, or more axes of one size, but the shape is {a.shape}")
    if wrap and a.ndim == 2:
        key = numpy.unravel_index(numpy.arange(0, a.size, a.shape[1] + 1), a.shape)
    else:
        key = (numpy.arange(min(a.shape)),) * a.ndim
    if values.size:
        a[key] = _cycled(values, key[0].size)


@operation
def copyto(dst: ndarray, src: ArrayLike, casting: str = "same_kind", where: ArrayLike = True) -> None:
    """Write `src`, which broadcasts, into `dst` at the places where `where` is true."""
    _require_target("copyto", dst)
    is_weak = src.__class__ in (bool, int, float, complex)
    given = promote([dst.dtype, type(src)]) if is_weak else as_array(src).dtype
    if not can_cast(given, dst.dtype, casting):
        raise TypeError(f"copyto: casting={casting!r} does not allow {given} to become {dst.dtype}")
    value = value_for(dst, as_array(src, dst.dtype, dst.device).to_device(dst.device), dst.shape)
    if where is not True:
        mask = as_array(where, BOOL, dst.device)
        if mask.dtype != BOOL:
            raise TypeError(f"copyto: where must be bool, not {mask.dtype}; compare it with 0")
        if not broadcasts_to(mask.shape, dst.shape):
            raise ValueError(f"copyto: where has shape {mask.shape}, which does not broadcast to {dst.shape}")
        value = WHERE(mask, value.astype(dst.dtype, copy=False), dst)
    assign(dst, value, "copyto")
