"""Medians, quantiles and percentiles: a sort, then a blend of two neighbours."""

import math
from collections.abc import Callable
from typing import Any

import numpy
from numpy.typing import NDArray

from glueball.backends.dtypes import FLOAT32, FLOAT64, INT64, floating, is_float, is_inexact
from glueball.backends.shapes import Ints, Spec
from glueball.nd.core.asarray import ArrayLike, as_array
from glueball.nd.core.host_operator import HostOperator
from glueball.nd.core.operator import Constant
from glueball.nd.core.value_checks import checked
from glueball.nd.core.writes import into
from glueball.nd.ops.indexing.selecting import take_along_axis
from glueball.nd.ops.primitives.elementwise import ceil, floor, isfinite, isnan, maximum, minimum, rint, where
from glueball.nd.ops.primitives.filling import full
from glueball.nd.ops.primitives.variants import variant
from glueball.nd.ops.reductions.basic import as_rows, reduced_axes, reduced_shape
from glueball.nd.ops.sorting import argsort, sort
from glueball.nd.ops.statistics.averages import fitted_weights
from glueball.pyx.array import ndarray

# Each method gives a position among n sorted values, counted from 0. These give whole ones, so the dtype is kept.
_PICKING: dict[str, Callable[[ndarray, ndarray], ndarray]] = {
    "inverted_cdf": lambda n, q: ceil(n * q) - 1,
    "closest_observation": lambda n, q: rint(n * q) - 1,
    "lower": lambda n, q: floor((n - 1) * q),
    "higher": lambda n, q: ceil((n - 1) * q),
    "nearest": lambda n, q: rint((n - 1) * q),
}
_HALVING: dict[str, Callable[[ndarray, ndarray], ndarray]] = {
    "averaged_inverted_cdf": lambda n, q: (ceil(n * q) - 1 + floor(n * q)) / 2,
    "midpoint": lambda n, q: (floor((n - 1) * q) + ceil((n - 1) * q)) / 2,
}
_CONTINUOUS: dict[str, Callable[[ndarray, ndarray], ndarray]] = {
    "linear": lambda n, q: (n - 1) * q,
    "interpolated_inverted_cdf": lambda n, q: n * q - 1,
    "hazen": lambda n, q: n * q - 1 / 2,
    "weibull": lambda n, q: (n + 1) * q - 1,
    "median_unbiased": lambda n, q: (n + 1 / 3) * q - 2 / 3,
    "normal_unbiased": lambda n, q: (n + 1 / 4) * q - 5 / 8,
}
_METHODS = _CONTINUOUS | _PICKING | _HALVING
_EXACT_IN_FLOAT32 = 1 << 22


def _blend(low: ndarray, high: ndarray, share: ndarray) -> ndarray:
    """Exact at both ends, and a neighbour that has no share does no harm by being infinite or NaN."""
    low = where((share == 1) & ~isfinite(low), high, low)
    high = where((share == 0) & ~isfinite(high), low, high)
    gap = high - low
    is_regular = isfinite(gap)
    gap = where(is_regular, gap, 0)
    regular = where(share < 0.5, low + gap * share, high - gap * (1 - share))
    share = where(isfinite(low) & isfinite(high), share, 0.5)
    return where(is_regular, regular, low * (1 - share) + high * share)


def _of_rows(rows: ndarray, q: ndarray, method: str, skips_nan: bool) -> ndarray:
    """For each row, a row of its quantiles."""
    ordered, size = sort(rows), rows.shape[1]
    count = (rows == rows).sum(1, keepdims=True) if skips_nan else full((1, 1), size, INT64, device=rows.device)
    # In its own precision, a float32 q of 0.3 times 10 is 3 and no more.
    dtype = FLOAT32 if q.itemsize < 8 and method not in _CONTINUOUS and size < _EXACT_IN_FLOAT32 else FLOAT64
    position = _METHODS[method](count.astype(dtype), q.astype(dtype)).astype(FLOAT64)
    last = maximum(count - 1, 0)
    position = minimum(maximum(position, 0), last)
    if method in _PICKING:
        result = take_along_axis(ordered, floor(position).astype(INT64), 1)
    else:
        below = minimum(floor(position).astype(INT64), maximum(last - 1, 0))
        low, high = (take_along_axis(ordered, index, 1).astype(FLOAT64) for index in (below, minimum(below + 1, last)))
        result = _blend(low, high, position - below).astype(floating(rows.dtype))
    largest = ordered[:, -1:]
    return result if skips_nan or not is_float(rows.dtype) else where(isnan(largest), largest, result)


def _locate_weighted(name: str, weights: NDArray[Any], q: NDArray[Any], is_empty: NDArray[Any]) -> Any:
    running = numpy.cumsum(weights, 1, FLOAT64)
    totals = running[:, -1:]
    if (weights < 0).any() or not (is_empty | (numpy.isfinite(totals) & (totals > 0))).all():
        raise ValueError(f"{name}: the weights must be finite, none negative, and not all zero")
    shares = numpy.where(running == 0, -1, running / totals).astype(q.dtype)  # what has no weight is never picked
    return numpy.minimum([numpy.searchsorted(row, q) for row in shares], weights.shape[1] - 1)


_LOCATE_WEIGHTED = HostOperator(
    "locate_weighted",
    _locate_weighted,
    inputs="weights q is_empty",
    infer=lambda name, weights, q, is_empty: Spec((weights.shape[0], q.size), INT64),
    gradient=Constant.ZERO,
)


def _of_weighted_rows(name: str, rows: ndarray, weights: ndarray, q: ndarray, skips_nan: bool) -> ndarray:
    order = argsort(rows)
    ordered, weights = take_along_axis(rows, order, 1), take_along_axis(weights, order, 1)
    if skips_nan:
        weights = where(isnan(ordered), False, weights)
    result = take_along_axis(ordered, _LOCATE_WEIGHTED(weights, q, isnan(ordered[:, :1]), attrs=name), 1)
    return result if skips_nan else where(isnan(ordered[:, -1:]), ordered[:, -1:], result)


def _quantiles(
    name: str, a: ndarray, q: ndarray, axis: Ints | None, method: str, keepdims: bool, weights: ArrayLike | None = None
) -> ndarray:
    if a.dtype.kind == "c":
        raise TypeError(f"{name}: needs real numbers, not {a.dtype}")
    if method not in _METHODS:
        raise ValueError(f"{name}: the method must be one of {', '.join(map(repr, _METHODS))}, not {method!r}")
    if weights is not None and method != "inverted_cdf":
        raise ValueError(f"{name}: weights need method='inverted_cdf', not {method!r}")
    axes, skips_nan = reduced_axes(name, a, axis), name.startswith("nan")
    rows = as_rows(a, axes)
    if rows.shape[1] == 0:
        result = rows.mean(1, keepdims=True) + q.ravel().astype(floating(a.dtype))  # NaN, in the right shape
    elif weights is None:
        result = _of_rows(rows, q.ravel(), method, skips_nan)
    else:
        spread = fitted_weights(name, as_array(weights, FLOAT64, a.device), a, axis)
        result = _of_weighted_rows(name, rows, as_rows(spread, axes), q.ravel(), skips_nan)
    return result.T.copy().reshape((*q.shape, *reduced_shape(a.shape, axes, keepdims)))


def _quantile(
    name: str,
    a: ArrayLike,
    q: ArrayLike,
    axis: Ints | None = None,
    out: ndarray | None = None,
    overwrite_input: bool | None = False,
    method: str | None = None,
    keepdims: bool = False,
    *,
    weights: ArrayLike | None = None,
    interpolation: str | None = None,
) -> ndarray:
    if method is not None and interpolation is not None:
        raise TypeError(f"{name}: interpolation is another name for method; give only one")
    whole = 100 if name.endswith("percentile") else 1
    a = as_array(a)
    q = as_array(q, None if hasattr(q, "dtype") else FLOAT64, a.device)
    if q.dtype.kind == "c":
        raise TypeError(f"{name}: q must be real, not {q.dtype}")
    q = checked(q, ~((q >= 0) & (q <= whole)), f"{name}: q must be between 0 and {whole}, not {{}}")
    method = method or interpolation or "linear"
    q = q.astype(FLOAT32 if q.dtype == FLOAT32 and method not in _CONTINUOUS else FLOAT64) / whole
    return into(out, _quantiles(name, a, q, axis, method, keepdims, weights))


_DETAILS = """

The axes of `q` come first. `method`, also spelled `interpolation`, is any of NumPy's, by default 'linear'.
The input is never overwritten."""
quantile = variant(_quantile, "quantile", "The value below which the share `q` lies; NaN if there is one." + _DETAILS)
percentile = variant(_quantile, "percentile", "The value below which `q` percent lie; NaN if there is one." + _DETAILS)
nanquantile = variant(_quantile, "nanquantile", "The `quantile` of what is not NaN." + _DETAILS)
nanpercentile = variant(_quantile, "nanpercentile", "The `percentile` of what is not NaN." + _DETAILS)


def _median(
    name: str,
    a: ArrayLike,
    axis: Ints | None = None,
    out: ndarray | None = None,
    overwrite_input: bool | None = False,
    keepdims: bool = False,
) -> ndarray:
    a = as_array(a)
    axes = reduced_axes(name, a, axis)
    count = math.prod(a.shape[axis] for axis in axes)
    if name == "nanmedian" and is_inexact(a.dtype):
        return into(out, _quantiles(name, a, as_array(0.5, FLOAT64, a.device), axes, "linear", keepdims))
    ordered = sort(as_rows(a, axes))
    middle = ordered[:, (count - 1) // 2 : count // 2 + 1].mean(1)
    if count and is_inexact(a.dtype):
        middle = where(isnan(ordered[:, -1]), ordered[:, -1], middle)
    return into(out, middle.reshape(reduced_shape(a.shape, axes, keepdims)))


median = variant(
    _median,
    "median",
    "The middle value, or the mean of the middle two; NaN if there is one. The input is never overwritten.",
)
nanmedian = variant(_median, "nanmedian", "The `median` of what is not NaN.")
