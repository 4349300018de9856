"""Reductions that skip NaN. Where nothing is left they give NaN, without a warning."""

import math

from numpy.typing import DTypeLike

from glueball.backends.dtypes import is_inexact
from glueball.backends.shapes import Ints
from glueball.nd.core.asarray import ArrayLike, as_array
from glueball.nd.core.value_checks import checked
from glueball.nd.core.writes import into
from glueball.nd.ops.primitives.elementwise import WHERE, isnan
from glueball.nd.ops.primitives.variants import variant
from glueball.nd.ops.reductions import basic
from glueball.pyx.array import ndarray
from glueball.pyx.operation import operation


def without_nan(a: ndarray, replacement: float) -> ndarray:
    return WHERE(isnan(a), replacement, a) if is_inexact(a.dtype) else a


def _present(name: str, a: ndarray, where: ArrayLike | None) -> ndarray:
    mask = basic.where_mask(name, a, where)
    return a == a if mask is None else (a == a) & mask


def _accumulate(
    name: str,
    a: ArrayLike,
    axis: Ints | None = None,
    dtype: DTypeLike | None = None,
    out: ndarray | None = None,
    keepdims: bool = False,
    initial: ArrayLike | None = None,
    where: ArrayLike | None = None,
) -> ndarray:
    function, neutral = (basic.sum, 0) if name == "nansum" else (basic.prod, 1)
    return function(without_nan(as_array(a), neutral), axis, dtype, out, keepdims, initial, where)


nansum = variant(_accumulate, "nansum", "`sum`, with NaN counted as 0.")
nanprod = variant(_accumulate, "nanprod", "`prod`, with NaN counted as 1.")


@operation
def nanmean(
    a: ArrayLike,
    axis: Ints | None = None,
    dtype: DTypeLike | None = None,
    out: ndarray | None = None,
    keepdims: bool = False,
    *,
    where: ArrayLike | None = None,
) -> ndarray:
    """The `mean` of what is not NaN."""
    a = as_array(a)
    return basic.mean(a, axis, dtype, out, keepdims, where=_present("nanmean", a, where))


def _spread(
    name: str,
    a: ArrayLike,
    axis: Ints | None = None,
    dtype: DTypeLike | None = None,
    out: ndarray | None = None,
    ddof: float = 0,
    keepdims: bool = False,
    *,
    where: ArrayLike | None = None,
    mean: ArrayLike | None = None,
    correction: float | None = None,
) -> ndarray:
    function = basic.var if name == "nanvar" else basic.std
    a = as_array(a)
    present, wanted = _present(name, a, where), basic.dtype_for(out, a, dtype)
    result = function(a, axis, wanted, None, ddof, keepdims, where=present, mean=mean, correction=correction)
    if (ddof or correction) and is_inexact(a.dtype):
        result = WHERE(present.sum(axis, keepdims=keepdims) > (correction or ddof), result, math.nan)
    return into(out, result)


nanvar = variant(_spread, "nanvar", "The `var` of what is not NaN.")
nanstd = variant(_spread, "nanstd", "The `std` of what is not NaN.")


def _extreme(
    name: str,
    a: ArrayLike,
    axis: Ints | None = None,
    out: ndarray | None = None,
    keepdims: bool = False,
    initial: ArrayLike | None = None,
    where: ArrayLike | None = None,
) -> ndarray:
    function, neutral = (basic.max, -math.inf) if name == "nanmax" else (basic.min, math.inf)
    a = as_array(a)
    if not is_inexact(a.dtype):
        return function(a, axis, out, keepdims, initial, where)
    start = None if initial is None else as_array(initial, a.dtype, a.device)
    usable_start = None if start is None else without_nan(start, neutral)
    result = function(without_nan(a, neutral), axis, None, keepdims, usable_start, where)
    is_found = basic.any(a == a, axis, keepdims=keepdims, where=where)
    return into(out, WHERE(is_found if start is None else is_found | (start == start), result, math.nan))


nanmax = variant(_extreme, "nanmax", "The largest value that is not NaN.")
nanmin = variant(_extreme, "nanmin", "The smallest value that is not NaN.")


def _locate(
    name: str, a: ArrayLike, axis: int | None = None, out: ndarray | None = None, *, keepdims: bool = False
) -> ndarray:
    """By comparison, since a replacement for NaN could tie with an infinite element."""
    a = as_array(a)
    extreme = (nanmax if name == "nanargmax" else nanmin)(a, axis, keepdims=True)
    position = basic.argmax(a == extreme, axis, keepdims=keepdims)
    is_all_nan = isnan(extreme).reshape(position.shape)
    return into(out, checked(position, is_all_nan, f"{name}: a slice holds nothing but NaN"))


nanargmax = variant(
    _locate,
    "nanargmax",
    "The position of the first largest value that is not NaN. A slice of nothing but NaN is an error.",
)
nanargmin = variant(
    _locate,
    "nanargmin",
    "The position of the first smallest value that is not NaN. A slice of nothing but NaN is an error.",
)
