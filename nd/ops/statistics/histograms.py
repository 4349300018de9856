"""Counting values, or adding up their weights, in bins."""

import builtins
import math
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy
from numpy.typing import NDArray

from glueball.backends.dtypes import (
    FLOAT64,
    INT64,
    DType,
    dtype_kind,
    floating,
    for_numpy,
    is_float,
    is_inexact,
    promote,
)
from glueball.backends.interface import backend_of
from glueball.backends.shapes import Spec
from glueball.nd.core.asarray import ArrayLike, as_array, as_arrays
from glueball.nd.core.host_operator import HostOperator
from glueball.nd.core.modes import sized_by_values
from glueball.nd.core.operator import Constant
from glueball.nd.core.value_checks import checked
from glueball.nd.core.views import ravel
from glueball.nd.ops.manipulation.joining import stack
from glueball.nd.ops.primitives.arguments import as_int
from glueball.nd.ops.primitives.elementwise import floor, isinf
from glueball.nd.ops.primitives.filling import arange
from glueball.nd.ops.sorting import (
    as_comparable,
    position_operator,
)
from glueball.nd.ops.statistics.bin_estimates import estimated_bins
from glueball.pyx.array import ndarray
from glueball.pyx.operation import operation

Bins: TypeAlias = int | str | ArrayLike
Range: TypeAlias = ArrayLike | None


class _Tally(NamedTuple):
    size: int
    dtype: DType


def _tally(tally: _Tally, index: NDArray[Any], weights: NDArray[Any] | None = None) -> NDArray[Any]:
    if weights is None or (weights.dtype.kind != "c" and is_float(tally.dtype)):
        return numpy.bincount(index, weights, tally.size)
    totals = numpy.zeros(tally.size, "complex128" if tally.dtype.kind == "c" else tally.dtype)
    numpy.add.at(totals, index, weights.astype(totals.dtype))
    return totals


_TALLY = HostOperator(
    "tally",
    _tally,
    inputs="index weights",
    infer=lambda tally, *inputs: Spec((tally.size,), tally.dtype),
    gradient=(Constant.ZERO, lambda g, index: g[index]),
)


def _bincount(x: ndarray, weights: ndarray | None, minlength: int) -> ndarray:
    values = x.detach()
    is_bad = (values < 0) | isinf(values) | (values != floor(values)) if is_float(x.dtype) else values < 0
    values = checked(values, is_bad, "bincount: needs whole numbers that are not negative, not {}")
    size = max(int(values.max()) + 1 if values.size else 0, minlength)
    if weights is None:
        return _TALLY(x.astype(INT64, copy=False), attrs=_Tally(size, INT64))
    return _TALLY(x.astype(INT64, copy=False), weights, attrs=_Tally(size, floating(weights.dtype)))


@operation
def bincount(x: ArrayLike, weights: ArrayLike | None = None, minlength: int = 0) -> ndarray:
    """How often each of 0, 1, 2, ... occurs in a vector of whole numbers, or the sum of its `weights`."""
    x = as_array(x)
    weights = None if weights is None else as_array(weights, None, x.device)
    if x.ndim != 1 or x.dtype.kind == "c":
        raise ValueError(f"bincount: needs a vector of whole numbers, not shape {x.shape} of {x.dtype}")
    if weights is not None and weights.shape != x.shape:
        raise ValueError(f"bincount: weights of shape {weights.shape} do not fit values of shape {x.shape}")
    return sized_by_values(_bincount, x, weights, as_int("bincount", "minlength", minlength, 0))


class _EvenBins(NamedTuple):
    name: str
    number: int
    dtype: DType


def _even_edges(bins: _EvenBins, limits: NDArray[Any]) -> NDArray[Any]:
    low, high = map(float, limits)
    if not (math.isfinite(low) and math.isfinite(high) and low <= high):
        raise ValueError(f"{bins.name}: the range from {low} to {high} must be finite and rise; give one with range=")
    margin = 0.5 if low == high else 0.0
    edges = numpy.linspace(low - margin, high + margin, bins.number + 1).astype(bins.dtype)
    if (edges[1:] <= edges[:-1]).any():
        raise ValueError(f"{bins.name}: {bins.dtype} cannot tell {bins.number} bins apart between {low} and {high}")
    return edges


def _even_edges_gradient(g: ndarray) -> ndarray:
    share = arange(g.size, dtype=FLOAT64, device=g.device) / (g.size - 1)
    return stack([(g * (1 - share)).sum(), (g * share).sum()])


_EVEN_EDGES = HostOperator(
    "even_edges",
    _even_edges,
    infer=lambda bins, limits: Spec((bins.number + 1,), bins.dtype),
    gradient=(_even_edges_gradient,),
)


def _require_rising(name: str, edges: NDArray[Any]) -> None:
    if not (edges[1:] >= edges[:-1]).all():
        raise ValueError(f"{name}: the edges of the bins must rise, but they are {edges}")


def _count_between(name: str, x: NDArray[Any], edges: NDArray[Any]) -> NDArray[Any]:
    _require_rising(name, edges)
    return numpy.histogram(x, edges)[0]


def _find_bins(name: str, x: NDArray[Any], edges: NDArray[Any]) -> NDArray[Any]:
    """Bins count from 1, between one for what is too small and one for what is too large or NaN."""
    _require_rising(name, edges)
    index: NDArray[Any] = numpy.searchsorted(edges, x, "right") - (x == edges[-1])
    return index


_COUNT_BETWEEN = HostOperator(
    "count_between",
    _count_between,
    inputs="x edges",
    infer=lambda name, x, edges: Spec((edges.size - 1,), INT64),
    gradient=Constant.ZERO,
)
_FIND_BINS = position_operator("find_bins", _find_bins)


def _estimated_edges(name: str, x: ndarray, estimator: str, limits: ndarray | None) -> ndarray:
    span = None if limits is None else tuple(limits.tolist())

    def count(bins: int) -> ndarray:
        return _totals(name, [x], [_edges(name, x, bins, limits)], None)

    try:
        if not backend_of(x.device).is_host:
            number = estimated_bins(x, estimator, span, count)
        else:
            number = len(numpy.histogram_bin_edges(for_numpy(x._read()), estimator, span)) - 1
    except ValueError as error:
        raise ValueError(f"{name}: {error}") from None
    return _edges(name, x, number, limits)


def _edges(name: str, x: ndarray, bins: Bins, range: Range) -> ndarray:
    """For integers they are float64, so that each falls on the right side."""
    if x.dtype.kind == "c":
        raise TypeError(f"{name}: needs real numbers, not {x.dtype}")
    limits = None if range is None else as_array(range, FLOAT64, x.device)
    if limits is not None and limits.shape != (2,):
        raise ValueError(f"{name}: a range must be two numbers, not of shape {limits.shape}")
    if isinstance(bins, str):
        return sized_by_values(_estimated_edges, name, x, bins, limits)
    if _is_sequence(bins):
        edges = as_comparable(x, bins)[1]
        if edges.ndim != 1 or not edges.size:
            raise ValueError(f"{name}: the edges of the bins must be a vector, not of shape {edges.shape}")
        return edges
    if not hasattr(bins, "__index__") or operator.index(bins) < 1:
        raise ValueError(f"{name}: the number of bins must be a positive integer, not {bins!r}")
    if limits is None:
        limits = stack([x.min(), x.max()]) if x.size else as_array([0, 1], FLOAT64, x.device)
    return _EVEN_EDGES(limits, attrs=_EvenBins(name, operator.index(bins), x.dtype if is_float(x.dtype) else FLOAT64))


def _is_sequence(bins: object) -> bool:
    return isinstance(bins, list | tuple | builtins.range) or getattr(bins, "ndim", 0) > 0


def _shown(edges: ndarray, x: ndarray, bins: Bins) -> ndarray:
    """The edges as they are returned."""
    if not _is_sequence(bins):
        return edges.astype(floating(x.dtype))
    given = as_array(bins, None, x.device)
    return (as_arrays(x, bins)[1] if is_float(given.dtype) else given).copy()


def _weights_for(name: str, weights: ArrayLike | None, x: ndarray, bins: Bins = 1) -> ndarray | None:
    if weights is None:
        return None
    if isinstance(bins, str):
        raise TypeError(f"{name}: bins={bins!r} cannot take weights into account; give a number or the edges")
    result = as_arrays(x, weights)[1]
    if result.shape != x.shape:
        raise ValueError(f"{name}: weights of shape {result.shape} do not fit values of shape {x.shape}")
    return result.ravel()


def _totals(name: str, columns: Sequence[ndarray], edges: Sequence[ndarray], weights: ndarray | None) -> ndarray:
    """The count or the weight in each cell of a grid, in 64 bits."""
    if weights is None and len(columns) == 1:
        return _COUNT_BETWEEN(columns[0], edges[0], attrs=name)
    shape = [each.size + 1 for each in edges]
    index = _FIND_BINS(columns[0], edges[0], attrs=name)
    for column, each in zip(columns[1:], edges[1:], strict=True):
        index = index * (each.size + 1) + _FIND_BINS(column, each, attrs=name)
    if weights is None:
        totals = _TALLY(index, attrs=_Tally(math.prod(shape), INT64))
    else:
        wide = promote([weights.dtype, FLOAT64]) if is_inexact(weights.dtype) else INT64
        totals = _TALLY(index, weights, attrs=_Tally(math.prod(shape), wide))
    return totals.reshape(shape)[(slice(1, -1),) * len(shape)]


def _density(totals: ndarray, edges: Sequence[ndarray]) -> ndarray:
    result = totals.astype(promote([totals.dtype, FLOAT64])) / totals.sum()
    for axis, each in enumerate(edges):
        wide = each.astype(FLOAT64)
        result = result / (wide[1:] - wide[:-1])[(..., *[None] * (len(edges) - axis - 1))]
    return result


def _wants_density(name: str, normed: bool | None, density: bool | None) -> bool:
    if normed is not None and density is not None:
        raise TypeError(f"{name}: normed is another name for density; give only one")
    return bool(normed or density)


@operation
def histogram_bin_edges(
    a: ArrayLike, bins: Bins = 10, range: Range = None, weights: ArrayLike | None = None
) -> ndarray:
    """The edges that `histogram` would use."""
    a = as_array(a)
    _weights_for("histogram_bin_edges", weights, a, bins)
    return _shown(_edges("histogram_bin_edges", a.ravel(), bins, range), a, bins)


@operation
def histogram(
    a: ArrayLike,
    bins: Bins = 10,
    range: Range = None,
    normed: bool | None = None,
    weights: ArrayLike | None = None,
    density: bool | None = None,
) -> tuple[ndarray, ndarray]:
    """The count or the weight in each bin, and the edges. Only the last bin includes its upper edge.

    `bins` is their number, their edges, or the name of one of NumPy's estimators. With `density` (also spelled
    `normed`) the result integrates to 1.
    """
    a = as_array(a)
    weights = _weights_for("histogram", weights, a, bins)
    edges = _edges("histogram", ravel(a), bins, range)
    totals = _finished_histogram(ravel(a), edges, weights, _wants_density("histogram", normed, density))
    return totals, _shown(edges, a, bins)


@operation
def _finished_histogram(x: ndarray, edges: ndarray, weights: ndarray | None, density: bool) -> ndarray:
    totals = _totals("histogram", [x], [edges], weights)
    if density:
        dtype = x.dtype if weights is None else promote([x.dtype, weights.dtype])
        return _density(totals, [edges]).astype(floating(dtype))
    return totals if weights is None else totals.astype(weights.dtype if is_inexact(weights.dtype) else INT64)


def _grid(
    name: str, columns: Sequence[ndarray], bins: Any, range: Any, weights: ArrayLike | None, density: bool
) -> tuple[ndarray, list[ndarray]]:
    each_bins = list(bins) if _is_sequence(bins) else [bins] * len(columns)
    ranges = [None] * len(columns) if range is None else list(range)
    if not columns or len(each_bins) != len(columns) or len(ranges) != len(columns):
        raise ValueError(
            f"{name}: {len(columns)} coordinates need as many bins and ranges, not {len(each_bins)} and {len(ranges)}"
        )
    if any(isinstance(each, str) for each in each_bins):
        raise TypeError(f"{name}: bins must be numbers or edges, not {bins!r}")
    weights = _weights_for(name, weights, columns[0])
    edges = [_edges(name, *axis) for axis in zip(columns, each_bins, ranges, strict=True)]
    totals = _totals(name, columns, edges, weights)
    dtype = floating(promote(x.dtype for x in (*columns, weights) if x is not None))
    if not density:
        dtype = promote([dtype, floating(INT64)])  # float16 counts only to 2048
    return (_density(totals, edges) if density else totals).astype(dtype), list(map(_shown, edges, columns, each_bins))


def _columns(name: str, coordinates: Sequence[ArrayLike]) -> list[ndarray]:
    columns = as_arrays(*coordinates)
    if any(x.ndim != 1 or x.shape != columns[0].shape for x in columns):
        raise ValueError(f"{name}: the coordinates must be equally long vectors, not {[x.shape for x in columns]}")
    return columns


@operation
def histogram2d(
    x: ArrayLike,
    y: ArrayLike,
    bins: Any = 10,
    range: Any = None,
    normed: bool | None = None,
    weights: ArrayLike | None = None,
    density: bool | None = None,
) -> tuple[ndarray, ndarray, ndarray]:
    """The histogram of points in a plane, as floats, and the edges along `x` and `y`.

    `bins` is a number or edges for both axes, or a pair of those. `range` is a pair of ranges.
    """
    if _is_sequence(bins) and len(bins) != 2:
        bins = [bins, bins]
    density = _wants_density("histogram2d", normed, density)
    totals, edges = _grid("histogram2d", _columns("histogram2d", [x, y]), bins, range, weights, density)
    return totals, edges[0], edges[1]


def histogramdd(
    sample: ArrayLike,
    bins: Any = 10,
    range: Any = None,
    normed: bool | None = None,
    weights: ArrayLike | None = None,
    density: bool | None = None,
) -> tuple[ndarray, list[ndarray]]:
    """The histogram of points, as floats, and the edges along each axis.

    `sample` is an array with a point in each row, or a list with a vector for each coordinate.
    """
    if isinstance(sample, list | tuple) and sample and _is_sequence(sample[0]):
        coordinates = list(sample)
    else:
        points = as_array(sample)
        coordinates = list(points.T) if points.ndim == 2 else [points]
    density = _wants_density("histogramdd", normed, density)
    return _grid("histogramdd", _columns("histogramdd", coordinates), bins, range, weights, density)


def _digitize(right: bool, x: NDArray[Any], bins: NDArray[Any]) -> NDArray[Any]:
    if (bins[1:] > bins[:-1]).any() and (bins[1:] < bins[:-1]).any():
        raise ValueError(f"digitize: the bins must either rise or fall throughout, but they are {bins}")
    return numpy.digitize(x, bins, right)


_DIGITIZE = position_operator("digitize", _digitize)


@operation
def digitize(x: ArrayLike, bins: ArrayLike, right: bool = False) -> ndarray:
    """The bin of each value, given rising or falling edges. `right` says which of its edges a bin includes."""
    x, bins = as_comparable(x, bins)
    if bins.ndim != 1:
        raise ValueError(f"digitize: the bins must have one axis, but their shape is {bins.shape}")
    if "c" in (dtype_kind(x.dtype), dtype_kind(bins.dtype)):
        raise TypeError(f"digitize: needs real numbers, not {x.dtype} and {bins.dtype}")
    return _DIGITIZE(x, bins, attrs=bool(right))
