"""Norms of vectors and matrices, and condition numbers."""

import math
import numbers
from typing import Any, TypeAlias

import numpy
from numpy.linalg import LinAlgError
from numpy.typing import NDArray

from glueball.backends.dtypes import FLOAT64, floating, real_dtype
from glueball.backends.shapes import Ints, Shape, Spec, distinct_axes
from glueball.nd.core.asarray import ArrayLike, as_array
from glueball.nd.core.autocast import widened_if_mixed
from glueball.nd.core.conversion import conjugated
from glueball.nd.core.host_operator import HostOperator
from glueball.nd.core.views import expand_dims, moveaxis
from glueball.nd.ops.linalg.common import as_matrices, diagonal_mask, require_matrices, rounded
from glueball.nd.ops.linalg.determinants import SLOGDET
from glueball.nd.ops.linalg.eigen_svd import SVDVALS
from glueball.nd.ops.linalg.solving import INVERSE
from glueball.nd.ops.primitives.arguments import for_arithmetic
from glueball.nd.ops.primitives.elementwise import isnan, where
from glueball.pyx.array import ndarray
from glueball.pyx.dispatch import Call
from glueball.pyx.operation import operation

Order: TypeAlias = float | str | None

# Squares that underflowed cannot have mattered to a length above this.
_SAFE_LENGTH = 1e-140


def _euclidean(axes: Shape, x: NDArray[Any]) -> Any:
    if x.dtype.kind == "c":
        x, axes = x[..., None].view(real_dtype(x.dtype)), (*axes, x.ndim)
    every, kept = list(range(x.ndim)), [axis for axis in range(x.ndim) if axis not in axes]

    def length(values: NDArray[Any]) -> Any:
        return numpy.sqrt(numpy.einsum(values, every, values, every, kept, dtype=FLOAT64))

    result = length(x)
    if x.dtype != FLOAT64 or ((result > _SAFE_LENGTH) & (result < math.inf)).all():
        return result
    exponents = numpy.frexp(abs(x).max(axes, keepdims=True, initial=0))[1]
    return numpy.ldexp(length(numpy.ldexp(x, -exponents)), exponents.reshape(result.shape))


def _euclidean_gradient(g: ndarray, x: ndarray, out: ndarray, call: Call) -> ndarray:
    return expand_dims(g, call.attrs) * (conjugated(x) / expand_dims(where(out == 0, math.inf, out), call.attrs))


EUCLIDEAN = HostOperator(
    "norm",
    _euclidean,
    infer=lambda axes, x: Spec(tuple(n for axis, n in enumerate(x.shape) if axis not in axes), real_dtype(x.dtype)),
    gradient=(_euclidean_gradient,),
)


def _largest(magnitudes: ndarray, axes: Shape) -> ndarray:
    """Zero if there are none."""
    return magnitudes.max(axes) if all(magnitudes.shape[axis] for axis in axes) else magnitudes.sum(axes)


def _smallest(name: str, magnitudes: ndarray, axes: Shape) -> ndarray:
    if not all(magnitudes.shape[axis] for axis in axes):
        raise ValueError(f"{name}: a negative order takes a minimum, which an empty axis does not have")
    return magnitudes.min(axes)


def _power_norm(magnitudes: ndarray, power: float, axes: Shape) -> ndarray:
    """Scaled so that the largest term is 1. A norm is homogeneous, so the scale needs no gradient."""
    if not all(magnitudes.shape[axis] for axis in axes):
        return magnitudes.sum(axes) + (0 if power > 0 else math.inf)
    extreme = (magnitudes.max(axes) if power > 0 else magnitudes.min(axes)).detach()
    is_usual = (extreme > 0) & (extreme < math.inf)
    scale = where(is_usual, extreme, 1)
    counts = expand_dims(is_usual, axes) & (magnitudes != 0)
    terms = where(counts, where(counts, magnitudes / expand_dims(scale, axes), 1) ** power, 0)
    return where(is_usual, where(is_usual, terms.sum(axes), 1) ** (1 / power) * scale, extreme)


def _of_vectors(name: str, x: ndarray, order: Order, axes: Shape) -> ndarray:
    if order is None or order == 2:
        return EUCLIDEAN(x, attrs=axes)
    if isinstance(order, str) or not isinstance(order, numbers.Real):
        raise ValueError(f"{name}: the order of a vector norm must be a number, not {order!r}")
    if order == 0:
        return (x != 0).sum(axes).astype(real_dtype(x.dtype))
    if order == 1:
        return abs(x).sum(axes)
    if math.isinf(order):
        return _largest(abs(x), axes) if order > 0 else _smallest(name, abs(x), axes)
    return _power_norm(abs(x), float(order), axes)


def _of_matrices(name: str, x: ndarray, order: Order, axes: Shape) -> ndarray:
    if order in (None, "fro", "f"):
        return EUCLIDEAN(x, attrs=axes)
    x = moveaxis(x, axes, (-2, -1))
    if order in (2, -2, "nuc"):
        candidates = SVDVALS(x)
    elif order in (1, -1, math.inf, -math.inf):
        candidates = abs(x).sum(-2 if order in (1, -1) else -1)
    else:
        raise ValueError(f"{name}: the order of a matrix norm must be 'fro', 'nuc', ±1, ±2 or ±inf, not {order!r}")
    if order == "nuc":
        return candidates.sum(-1)
    return _largest(candidates, (-1,)) if order in (1, 2, math.inf) else _smallest(name, candidates, (-1,))


def _norm(name: str, x: ndarray, order: Order, axis: Ints | None, keepdims: bool, of_matrices: bool) -> ndarray:
    axes = tuple(range(x.ndim)) if axis is None else distinct_axes(name, axis, x.ndim)
    if of_matrices and len(axes) != 2:
        raise ValueError(f"{name}: a matrix norm needs two axes, not the axes {axes} of shape {x.shape}")
    result = (_of_matrices if of_matrices else _of_vectors)(name, for_arithmetic(x), order, axes)
    return rounded(expand_dims(result, axes) if keepdims else result, floating(x.dtype))


@operation
def norm(x: ArrayLike, ord: Order = None, axis: Ints | None = None, keepdims: bool = False) -> ndarray:
    """`vector_norm` over one axis or `matrix_norm` over two; by default the Euclidean length of all the elements."""
    x = widened_if_mixed(as_array(x))
    count = x.ndim if axis is None else len(distinct_axes("norm", axis, x.ndim))
    if axis is None and ord is None:
        count = 1
    if count not in (1, 2):
        raise ValueError(f"norm: needs one axis or two, not {count} of shape {x.shape}; vector_norm takes any number")
    return _norm("norm", x, ord, axis, keepdims, of_matrices=count == 2)


@operation
def vector_norm(x: ArrayLike, ord: float | None = 2, axis: Ints | None = None, keepdims: bool = False) -> ndarray:
    """`sum(abs(x) ** ord) ** (1 / ord)` over some axes, by default all. Its gradient at zero is zero.

    The order 0 counts the elements that are not zero, and ±inf gives the largest or smallest magnitude.
    """
    return _norm("vector_norm", widened_if_mixed(as_array(x)), ord, axis, keepdims, of_matrices=False)


@operation
def matrix_norm(x: ArrayLike, ord: Order = "fro", axis: Ints = (-2, -1), keepdims: bool = False) -> ndarray:
    """A norm of each matrix: Frobenius ('fro'), or the sum of the singular values ('nuc').

    The orders 1, 2 and inf give the largest column sum, singular value and row sum, and their negatives the smallest.
    """
    return _norm("matrix_norm", as_array(x), ord, axis, keepdims, of_matrices=True)


@operation
def cond(x: ArrayLike, p: Order = None) -> ndarray:
    """The norm of each matrix times that of its inverse, by default in the order 2; inf if it is singular."""
    x, dtype = as_matrices("cond", x)
    if 0 in x.shape[-2:]:
        raise LinAlgError(f"cond: not defined for the empty matrices of shape {x.shape}")
    if p in (None, 2, -2):
        s = SVDVALS(x)
        above, below = (s[..., -1], s[..., 0]) if p == -2 else (s[..., 0], s[..., -1])
        return rounded(where(below == 0, math.inf, above / where(below == 0, 1, below)), dtype)
    require_matrices("cond", x, square=True)
    is_singular = SLOGDET.all_outputs(x)[0] == 0
    inverse = INVERSE(where(is_singular[..., None, None], diagonal_mask(x), x), attrs="cond")
    axes = (x.ndim - 2, x.ndim - 1)
    result = _of_matrices("cond", x, p, axes) * _of_matrices("cond", inverse, p, axes)
    return rounded(where((is_singular | isnan(result)) & (isnan(x).sum((-2, -1)) == 0), math.inf, result), dtype)
