"""Weighted averages, ranges and covariances. `mean` and `var` are in `reductions/basic.py`."""

from numpy.typing import DTypeLike

from glueball.backends.dtypes import COMPLEX128, FLOAT64, DType, as_dtype, computing, floating, is_inexact, promote
from glueball.backends.shapes import Ints, distinct_axes
from glueball.nd.core.asarray import ArrayLike, as_array, as_arrays
from glueball.nd.core.conversion import conjugated
from glueball.nd.core.value_checks import checked
from glueball.nd.core.views import broadcast_to
from glueball.nd.core.writes import into
from glueball.nd.ops.manipulation.joining import concatenate
from glueball.nd.ops.primitives.elementwise import absolute, clip, floor, maximum, sqrt, where
from glueball.nd.ops.primitives.filling import arange, full
from glueball.nd.ops.reductions import basic
from glueball.pyx.array import ndarray
from glueball.pyx.operation import operation
from glueball.pyx.sizes import example


def fitted_weights(name: str, weights: ndarray, a: ndarray, axis: Ints | None) -> ndarray:
    """Weights for all of `a`, or for its axes `axis` in that order, in the shape of `a`."""
    if weights.shape == a.shape:
        return weights
    if axis is None:
        raise TypeError(f"{name}: weights of shape {weights.shape} need an axis to fit an array of shape {a.shape}")
    axes = distinct_axes(name, axis, a.ndim)
    if weights.shape != tuple(a.shape[each] for each in axes):
        raise ValueError(f"{name}: weights of shape {weights.shape} do not fit the axes {axes} of shape {a.shape}")
    ordered = weights.transpose(sorted(range(len(axes)), key=axes.__getitem__))
    return broadcast_to(ordered.reshape([n if each in axes else 1 for each, n in enumerate(a.shape)]), a.shape)


@operation
def average(
    a: ArrayLike,
    axis: Ints | None = None,
    weights: ArrayLike | None = None,
    returned: bool = False,
    out: ndarray | None = None,
    *,
    keepdims: bool = False,
) -> ndarray | tuple[ndarray, ndarray]:
    """The weighted mean and, if `returned`, the sum of the weights, which must not be zero."""
    if weights is None:
        a = as_array(a)
        axes = basic.reduced_axes("average", a, axis)
        result = a.mean(axes, keepdims=keepdims)
        total = full(result.shape, a.size // max(result.size, 1), result.dtype, device=a.device)
    else:
        a, weights = as_arrays(a, weights)
        axes, weights = basic.reduced_axes("average", a, axis), fitted_weights("average", weights, a, axis)
        dtype = floating(promote([a.dtype, weights.dtype]))
        wide = promote([dtype, FLOAT64])
        total = weights.sum(axes, wide, keepdims=keepdims)
        total = checked(total, total == 0, "average: the weights add up to zero", ZeroDivisionError)
        products = a.astype(computing(dtype) if is_inexact(a.dtype) else wide, copy=False) * weights
        result, total = (products.sum(axes, wide, keepdims=keepdims) / total).astype(dtype), total.astype(dtype)
    return (into(out, result), total) if returned else into(out, result)


@operation
def ptp(a: ArrayLike, axis: Ints | None = None, out: ndarray | None = None, keepdims: bool = False) -> ndarray:
    """The largest value less the smallest, over some axes, by default all."""
    a = as_array(a)
    axes = basic.reduced_axes("ptp", a, axis)
    return into(out, a.max(axes, keepdims=keepdims) - a.min(axes, keepdims=keepdims))


def _variables(
    name: str, m: ArrayLike, y: ArrayLike | None, rowvar: bool, dtype: DTypeLike | None
) -> tuple[ndarray, DType]:
    """One variable in each row, in double precision, and the dtype of the result."""
    given = as_arrays(m) if y is None else as_arrays(m, y)
    shapes = " and ".join(str(example(x.shape)) for x in given)
    if any(x.ndim > 2 for x in given):
        raise ValueError(f"{name}: the data can have at most two axes, not shape {shapes}")
    common = floating(promote(x.dtype for x in given))
    oriented = [x.T if x.ndim == 2 and not rowvar else x for x in given]
    parts = [x.reshape(1, x.size) if x.ndim < 2 else x for x in oriented]
    if parts[0].shape[1] != parts[-1].shape[1]:
        raise ValueError(f"{name}: shapes {shapes} hold different numbers of observations with rowvar={rowvar}")
    wide = promote([common, FLOAT64])
    return concatenate([part.astype(wide, copy=False) for part in parts]), as_dtype(dtype, common)


def _observation_weights(role: str, given: ArrayLike, x: ndarray) -> ndarray:
    weights = as_array(given, FLOAT64, x.device).astype(FLOAT64)
    if weights.shape != x.shape[1:]:
        raise ValueError(f"cov: {role} of shape {weights.shape} do not fit {x.shape[1]} observations")
    if role == "fweights":
        weights = checked(weights, weights != floor(weights), "cov: fweights must be whole, not {}", TypeError)
    return checked(weights, weights < 0, f"cov: {role} cannot be negative, as {{}} is")


def _scatter_matrix(x: ndarray, weights: ndarray | None = None) -> ndarray:
    if weights is None:
        centred = x - x.mean(1, keepdims=True)
        return centred @ conjugated(centred).T
    centred = x - (x * weights).sum(1, keepdims=True) / weights.sum()
    return centred @ conjugated(centred * weights).T


def cov(
    m: ArrayLike,
    y: ArrayLike | None = None,
    rowvar: bool = True,
    bias: bool = False,
    ddof: int | None = None,
    fweights: ArrayLike | None = None,
    aweights: ArrayLike | None = None,
    *,
    dtype: DTypeLike | None = None,
) -> ndarray:
    """The covariance matrix of the rows of `m` and `y`, or of the columns if not `rowvar`; 0-d for one variable.

    `fweights` say how often each observation occurred, and `aweights` how much it counts.
    """
    if ddof is not None and ddof != int(ddof):
        raise ValueError(f"cov: ddof must be a whole number, not {ddof}")
    x, wanted = _variables("cov", m, y, rowvar, dtype)
    ddof = int(not bias) if ddof is None else ddof
    if fweights is None and aweights is None:
        return (_scatter_matrix(x) / max(x.shape[1] - ddof, 0)).astype(wanted).squeeze()
    ones = full(x.shape[1:], 1, FLOAT64, device=x.device)
    importance = ones if aweights is None else _observation_weights("aweights", aweights, x)
    weights = importance if fweights is None else importance * _observation_weights("fweights", fweights, x)
    total = weights.sum()
    total = checked(total, total == 0, "cov: the weights add up to zero", ZeroDivisionError)
    freedom = maximum(total - ddof * (weights * importance).sum() / total, 0)
    return (_scatter_matrix(x, weights) / freedom).astype(wanted).squeeze()


def corrcoef(
    x: ArrayLike, y: ArrayLike | None = None, rowvar: bool = True, *, dtype: DTypeLike | None = None
) -> ndarray:
    """Pearson's correlations between the rows of `x` and `y`, or the columns if not `rowvar`; 0-d for one variable."""
    variables, wanted = _variables("corrcoef", x, y, rowvar, dtype)
    scatter = _scatter_matrix(variables)
    diagonal = arange(len(scatter), dtype="int64", device=scatter.device)
    spread = sqrt(absolute(scatter[diagonal, diagonal]))
    result = scatter / spread[:, None] / spread
    # Only rounding takes a correlation beyond 1.
    if result.dtype == COMPLEX128:
        result = result / where(absolute(result) > 1, absolute(result), 1)
    else:
        result = clip(result, -1, 1)
    return result.astype(wanted).squeeze()
