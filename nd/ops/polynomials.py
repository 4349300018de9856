"""Polynomials as vectors of coefficients, the highest power first."""

from typing import Any

import numpy

from glueball.backends.dtypes import FLOAT64, INT64, computing, finfo, floating, promote, real_dtype
from glueball.nd.core.asarray import ArrayLike, as_array, as_arrays
from glueball.nd.core.conversion import conjugated
from glueball.nd.core.modes import sized_by_values, stop_tracing
from glueball.nd.core.value_checks import checked
from glueball.nd.core.views import broadcast_to
from glueball.nd.ops.creation.matrices import vander
from glueball.nd.ops.linalg.eigen_svd import eigvals
from glueball.nd.ops.linalg.least_squares import lstsq
from glueball.nd.ops.linalg.solving import inv
from glueball.nd.ops.manipulation.adding_removing import trim_zeros
from glueball.nd.ops.manipulation.joining import concatenate, stack
from glueball.nd.ops.math.complex_numbers import real
from glueball.nd.ops.math.miscellaneous import convolve
from glueball.nd.ops.primitives.arguments import as_factors, as_int
from glueball.nd.ops.primitives.elementwise import absolute, sqrt, square, where
from glueball.nd.ops.primitives.filling import arange, ones, zeros
from glueball.nd.ops.primitives.gather import true_positions
from glueball.nd.ops.primitives.variants import variant
from glueball.nd.ops.sorting import sort
from glueball.pyx.array import ndarray
from glueball.pyx.operation import operation

_NEGLIGIBLE_REMAINDER = 1e-8


def _coefficients(name: str, *given: ArrayLike) -> list[ndarray]:
    arrays = as_arrays(*given)
    if any(p.ndim > 1 for p in arrays):
        raise ValueError(
            f"{name}: coefficients must be a vector, not of shape {max((p.shape for p in arrays), key=len)}"
        )
    return [p.ravel() for p in arrays]


def _wide(x: ndarray) -> ndarray:
    return x.astype(promote([x.dtype, FLOAT64]))


def _zeros(count: int, like: ndarray) -> ndarray:
    return zeros(count, like.dtype, device=like.device)


@operation
def polyval(p: ArrayLike, x: ArrayLike) -> ndarray:
    """The polynomial's value at each of `x`, by Horner's rule."""
    weak = x.__class__ if x.__class__ in (int, float, complex) else None
    p, x = as_factors("polyval", p, x)
    if not p.ndim:
        raise ValueError("polyval: needs a vector of coefficients, not one number")
    dtype = promote([p.dtype, weak or x.dtype])
    result = zeros(x.shape, computing(dtype), device=x.device)
    for power, coefficient in enumerate(p):
        result = (result * x if power else result) + coefficient
    return result.astype(dtype, copy=False)


def _termwise(name: str, a1: ArrayLike, a2: ArrayLike) -> ndarray:
    pair = _coefficients(name, a1, a2)
    first, second = (concatenate([_zeros(max(map(len, pair)) - len(p), p), p]) for p in pair)
    return first + second if name == "polyadd" else first - second


polyadd = variant(_termwise, "polyadd", "The sum of two polynomials.")
polysub = variant(_termwise, "polysub", "The first polynomial less the second.")


def _without_leading(p: ndarray, negligible: float) -> ndarray:
    """At least one coefficient stays."""
    if not p.size:
        return _zeros(1, p)
    (kept,) = true_positions(~(absolute(_wide(p.detach())) <= negligible))
    return p[int(kept[0]) if kept.size else -1 :].copy()


@operation
def polymul(a1: ArrayLike, a2: ArrayLike) -> ndarray:
    """The product of two polynomials, whose leading zeros are dropped first; `convolve` keeps them."""
    first, second = (sized_by_values(_without_leading, p, 0) for p in _coefficients("polymul", a1, a2))
    return convolve(first, second)


@operation
def polydiv(u: ArrayLike, v: ArrayLike) -> tuple[ndarray, ndarray]:
    """The quotient, and the remainder without leading coefficients of 1e-8 or less."""
    u, v = _coefficients("polydiv", u, v)
    if not v.size:
        raise ValueError("polydiv: the divisor has no coefficients")
    dtype = floating(promote([u.dtype, v.dtype]))
    rest, divisor, terms = _wide(u), _wide(v), []
    while len(rest) >= len(divisor):
        terms.append(rest[0] / divisor[0])
        rest = concatenate([rest[1 : len(divisor)] - terms[-1] * divisor[1:], rest[len(divisor) :]])
    quotient = stack(terms) if terms else _zeros(1, rest)
    return quotient.astype(dtype), sized_by_values(_without_leading, rest.astype(dtype), _NEGLIGIBLE_REMAINDER)


@operation
def polyder(p: ArrayLike, m: int = 1) -> ndarray:
    """The `m`-th derivative of a polynomial."""
    (p,) = _coefficients("polyder", p)
    result = p.copy()
    for _ in range(as_int("polyder", "m", m, 0)):
        powers = arange(len(result) - 1, 0, -1, INT64, p.device)
        result = result[:-1] * powers
    return result


@operation
def polyint(p: ArrayLike, m: int = 1, k: ArrayLike | None = None) -> ndarray:
    """The `m`-th antiderivative of a polynomial. `k` is the constant of each integration, or one for all."""
    p, constants = _coefficients("polyint", p, 0 if k is None else k)
    m = as_int("polyint", "m", m, 0)
    if constants.size != 1 and constants.size < m:
        raise ValueError(f"polyint: {m} integrations need one constant or {m}, not {constants.size}")
    result = p.copy()
    for step in range(m):
        constant = constants[step % constants.size][None]
        result = concatenate([result / arange(len(result), 0, -1, INT64, p.device), constant])
    return result


def poly(seq_of_zeros: ArrayLike) -> ndarray:
    """The monic polynomial with these roots, or the characteristic polynomial of a square matrix.

    It is real if complex roots come in conjugate pairs, which is a choice that a graph cannot hold.
    """
    given = as_array(seq_of_zeros)
    if given.ndim > 1 and (given.shape != given.shape[:1] * 2 or not given.size):
        raise ValueError(f"poly: needs a vector of roots or a square matrix, not shape {given.shape}")
    dtype = floating(given.dtype)
    if given.ndim == 2:
        result = _monic(eigvals(given.astype("complex128")))
        return (result if dtype.kind == "c" else real(result)).astype(dtype)
    result = _monic(_wide(given.ravel())).astype(dtype)
    if dtype.kind != "c":
        return result
    stop_tracing("the dtype that poly gives for complex roots depends on their values")
    return real(result) if (sort(given, None) == sort(conjugated(given), None)).all() else result


@operation
def _monic(roots: ndarray) -> ndarray:
    result, zero = ones(1, roots.dtype, device=roots.device), _zeros(1, roots)
    for root in roots:
        result = concatenate([result, zero]) - concatenate([zero, result * root])
    return result


@operation
def _companion_roots(p: ndarray) -> ndarray:
    if len(p) < 2:
        return p[:0].copy()
    steps = arange(len(p) - 1, dtype=INT64, device=p.device)
    return eigvals(concatenate([-p[None, 1:] / p[0], (steps[:-1, None] == steps).astype(p.dtype)]))


def roots(p: ArrayLike) -> ndarray:
    """Where a polynomial is zero, in no set order.

    They are real if `p` and all of them are. A graph cannot hold that choice, so give it complex coefficients.
    """
    (p,) = _coefficients("roots", p)
    if p.dtype.kind != "c":
        stop_tracing("the dtype that roots gives for real coefficients depends on their values")
    found = _companion_roots(trim_zeros(_wide(p), "f"))
    return found.astype(promote([floating(p.dtype), complex]) if found.dtype.kind == "c" else floating(p.dtype))


@operation
def polyfit(
    x: ArrayLike,
    y: ArrayLike,
    deg: int,
    rcond: float | None = None,
    full: bool = False,
    w: ArrayLike | None = None,
    cov: bool | str = False,
) -> Any:
    """The polynomial of degree `deg` with the least squared error, each error first multiplied by `w`.

    `y` may have a column for each fit. `full` adds the squared residuals, the rank, the singular values and `rcond`.
    Otherwise `cov` adds the coefficients' covariance, scaled by the residuals unless it is 'unscaled'.
    Points that leave the polynomial open are a LinAlgError, unless `rcond` or `full` is given.
    """
    order = as_int("polyfit", "deg", deg, 0) + 1
    x, y = as_arrays(x, y)
    if x.ndim != 1 or not x.size or y.ndim not in (1, 2) or len(y) != len(x):
        raise ValueError(f"polyfit: needs shapes (n,) and (n,) or (n, k) with n above 0, not {x.shape} and {y.shape}")
    dtype = floating(promote([x.dtype, y.dtype]))
    per_column = (..., None) if y.ndim == 2 else (...,)
    cutoff = len(x) * float(finfo(FLOAT64).eps) if rcond is None else rcond
    design, targets = vander(_wide(x), order), _wide(y)
    if w is not None:
        weights = as_array(w, FLOAT64, x.device)
        if weights.shape != x.shape:
            raise ValueError(f"polyfit: weights of shape {weights.shape} do not fit x of shape {x.shape}")
        design, targets = design * weights[:, None], targets * weights[per_column]
    squares = square(absolute(design)).sum(0)
    scale = sqrt(where(squares == 0, 1, squares))  # columns of length 1 are much better conditioned
    design = design / scale
    solution, residuals, rank, singular_values = lstsq(design, targets, cutoff)
    if rcond is None and not full:
        message = f"polyfit: the points do not determine a polynomial of degree {order - 1}; lower deg, or centre x"
        solution = checked(solution, broadcast_to(rank < order, solution.shape), message, numpy.linalg.LinAlgError)
    coefficients, part = (solution / scale[per_column]).astype(dtype), real_dtype(dtype)
    if full:
        return (
            coefficients,
            residuals.astype(part),
            rank,
            singular_values.astype(part),
            as_array(cutoff, part, x.device),
        )
    if not cov:
        return coefficients
    covariance = (inv(conjugated(design).T @ design) / (scale[:, None] * scale))[per_column]
    if cov != "unscaled":
        if len(x) <= order:
            raise ValueError(f"polyfit: scaling the covariance needs more than {order} points, not {len(x)}")
        covariance = covariance * (square(absolute(targets - design @ solution)).sum(0) / (len(x) - order))
    return coefficients, covariance.astype(dtype)
