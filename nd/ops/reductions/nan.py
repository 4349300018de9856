"""Reductions that skip NaN. Where nothing is left they give NaN, without a warning."""

import math
from collections.abc import Callable

from numpy.typing import DTypeLike

from glueball.backends.dtypes import is_inexact
from glueball.backends.shapes import Ints
from glueball.nd.core.asarray import ArrayLike, as_array
from glueball.nd.core.value_checks import checked
from glueball.nd.core.writes import into
from glueball.nd.ops.primitives.elementwise import WHERE, isnan
from glueball.nd.ops.reductions import basic
from glueball.pyx.array import ndarray
from glueball.pyx.operation import operation


def without_nan(a: ndarray, replacement: float) -> ndarray:
    return WHERE(isnan(a), replacement, a) if is_inexact(a.dtype) else a


def _present(name: str, a: ndarray, where: ArrayLike | None) -> ndarray:
    mask = basic.as_mask(name, a, where)
    return a == a if mask is None else (a == a) & mask


@operation
def nansum(
    a: ArrayLike,
    axis: Ints | None = None,
    dtype: DTypeLike | None = None,
    out: ndarray | None = None,
    keepdims: bool = False,
    initial: ArrayLike | None = None,
    where: ArrayLike | None = None,
) -> ndarray:
    """`sum`, with NaN counted as 0."""
    return basic.sum(without_nan(as_array(a), 0), axis, dtype, out, keepdims, initial, where)


@operation
def nanprod(
    a: ArrayLike,
    axis: Ints | None = None,
    dtype: DTypeLike | None = None,
    out: ndarray | None = None,
    keepdims: bool = False,
    initial: ArrayLike | None = None,
    where: ArrayLike | None = None,
) -> ndarray:
    """`prod`, with NaN counted as 1."""
    return basic.prod(without_nan(as_array(a), 1), axis, dtype, out, keepdims, initial, where)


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


def _spread(function: Callable[..., ndarray], name: str, doc: str) -> Callable[..., ndarray]:
    def skipping(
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
        a = as_array(a)
        present, wanted = _present(name, a, where), basic.dtype_for(out, a, dtype)
        result = function(a, axis, wanted, None, ddof, keepdims, where=present, mean=mean, correction=correction)
        if (ddof or correction) and is_inexact(a.dtype):
            result = WHERE(present.sum(axis, keepdims=keepdims) > (correction or ddof), result, math.nan)
        return into(out, result)

    skipping.__name__ = skipping.__qualname__ = name
    skipping.__doc__ = doc
    return operation(skipping)


nanvar = _spread(basic.var, "nanvar", "The `var` of what is not NaN.")
nanstd = _spread(basic.std, "nanstd", "The `std` of what is not NaN.")


def _extreme(
    function: Callable[..., ndarray],
    loser: float,
    a: ndarray,
    axis: Ints | None,
    keepdims: bool,
    initial: ArrayLike | None = None,
    where: ArrayLike | None = None,
) -> ndarray:
    if not is_inexact(a.dtype):
        return function(a, axis, None, keepdims, initial, where)
    start = None if initial is None else as_array(initial, a.dtype, a.device)
    result = function(
        without_nan(a, loser), axis, None, keepdims, start if start is None else without_nan(start, loser), where
    )
    is_found = basic.any(a == a, axis, keepdims=keepdims, where=where)
    return WHERE(is_found if start is None else is_found | (start == start), result, math.nan)


@operation
def nanmax(
    a: ArrayLike,
    axis: Ints | None = None,
    out: ndarray | None = None,
    keepdims: bool = False,
    initial: ArrayLike | None = None,
    where: ArrayLike | None = None,
) -> ndarray:
    """The largest value that is not NaN."""
    return into(out, _extreme(basic.max, -math.inf, as_array(a), axis, keepdims, initial, where))


@operation
def nanmin(
    a: ArrayLike,
    axis: Ints | None = None,
    out: ndarray | None = None,
    keepdims: bool = False,
    initial: ArrayLike | None = None,
    where: ArrayLike | None = None,
) -> ndarray:
    """The smallest value that is not NaN."""
    return into(out, _extreme(basic.min, math.inf, as_array(a), axis, keepdims, initial, where))


def _position_of(name: str, extreme: ndarray, a: ndarray, axis: int | None, keepdims: bool) -> ndarray:
    """By comparison, since a stand-in for NaN could tie with an infinite element."""
    position = basic.argmax(a == extreme, axis, keepdims=keepdims)
    return checked(position, isnan(extreme).reshape(position.shape), f"{name}: a slice holds nothing but NaN")


@operation
def nanargmax(a: ArrayLike, axis: int | None = None, out: ndarray | None = None, *, keepdims: bool = False) -> ndarray:
    """The position of the first largest value that is not NaN. A slice of nothing but NaN is an error."""
    a = as_array(a)
    return into(out, _position_of("nanargmax", nanmax(a, axis, keepdims=True), a, axis, keepdims))


@operation
def nanargmin(a: ArrayLike, axis: int | None = None, out: ndarray | None = None, *, keepdims: bool = False) -> ndarray:
    """The position of the first smallest value that is not NaN. A slice of nothing but NaN is an error."""
    a = as_array(a)
    return into(out, _position_of("nanargmin", nanmin(a, axis, keepdims=True), a, axis, keepdims))
