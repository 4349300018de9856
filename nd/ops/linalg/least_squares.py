"""Ranks, pseudo-inverses and least squares: all that treats small singular values as zero."""

from collections.abc import Sequence
from types import EllipsisType
from typing import Any

import numpy
from numpy.linalg import LinAlgError
from numpy.typing import NDArray

from glueball.backends.dtypes import BOOL, FLOAT64, INT32, DType, finfo, floating, promote, real_dtype
from glueball.backends.shapes import Spec, broadcasts_to
from glueball.nd.core.asarray import ArrayLike, as_array, as_arrays
from glueball.nd.core.conversion import conjugated
from glueball.nd.core.modes import sized_by_values
from glueball.nd.ops.linalg.common import (
    adjoint,
    as_column,
    as_matrices,
    as_row,
    lapack_operator,
    read_as_hermitian,
    rounded,
    transposed,
)
from glueball.nd.ops.linalg.eigen_svd import SVD, SVDVALS, finite
from glueball.nd.ops.primitives.arguments import also_spelled, working_dtype
from glueball.nd.ops.primitives.elementwise import where
from glueball.nd.ops.primitives.filling import zeros_like
from glueball.pyx.array import ndarray
from glueball.pyx.dispatch import Call
from glueball.pyx.operation import operation

_PINV_CUTOFF = 1e-15


def _rounding_level(a: ndarray, dtype: DType) -> float:
    return max(a.shape[-2:]) * float(finfo(dtype).eps)


def _as_cutoff(name: str, value: ArrayLike, a: ndarray) -> ndarray:
    cutoff = as_array(value, FLOAT64, a.device)
    if not broadcasts_to(cutoff.shape, a.shape[:-2]):
        raise ValueError(f"{name}: a tolerance of shape {cutoff.shape} does not fit matrices of shape {a.shape}")
    return cutoff


def _pseudo_inverse(attrs: bool, a: NDArray[Any], cutoff: NDArray[Any]) -> tuple[Any, Any]:
    u, s, vh = numpy.linalg.svd(finite(a).astype(promote([a.dtype, FLOAT64])).conj(), full_matrices=False)
    kept = s > numpy.maximum(cutoff[..., None] * s[..., :1], 0)
    return vh.mT @ (numpy.where(kept, 1 / s, 0)[..., None] * u.mT), kept


def _at_constant_rank(g: ndarray, a: ndarray, inverse: ndarray) -> ndarray:
    """The conjugated gradient of `a`, from that of its pseudo-inverse. No product is larger than `a`."""
    if a.shape[-2] < a.shape[-1]:
        return adjoint(_at_constant_rank(adjoint(g), adjoint(a), adjoint(inverse)))
    back, overlap = adjoint(inverse), inverse @ adjoint(g)
    beside_range = (adjoint(g) - a @ overlap) @ (inverse @ back)
    return beside_range + back @ (overlap - overlap @ (inverse @ a) - g @ back)


def _through_dropped_values(g: ndarray, a: ndarray, kept: ndarray) -> ndarray:
    """What `_at_constant_rank` lacks if the singular values that were dropped are not zero."""
    u, s, vh = SVD.all_outputs(a, attrs=False)
    is_pair = as_column(kept) & ~as_row(kept)
    large, small = where(is_pair, as_column(s), 1), where(is_pair, as_row(s), 0)
    turned = adjoint(vh @ g @ u)
    symmetric, skew = (small / (large + sign * small) / large / large / 2 for sign in (-1, 1))
    inner = (turned + adjoint(turned)) * (symmetric + transposed(symmetric))
    return u @ (inner - (turned - adjoint(turned)) * (skew + transposed(skew))) @ vh


def _inverse_gradient(g: ndarray, a: ndarray, inverse: ndarray, kept: ndarray, drops_more_than_noise: bool) -> ndarray:
    result = _at_constant_rank(conjugated(g), a, inverse)
    return conjugated(result + _through_dropped_values(conjugated(g), a, kept) if drops_more_than_noise else result)


# The attribute of these two says whether the caller chose the cutoff, which may then drop more than rounding errors.
PINV = lapack_operator(
    "pinv",
    _pseudo_inverse,
    inputs="a cutoff",
    outputs="out kept",
    infer=lambda attrs, a, cutoff: [
        Spec((*a.shape[:-2], a.shape[-1], a.shape[-2]), a.dtype),
        Spec((*a.shape[:-2], min(a.shape[-2:])), BOOL),
    ],
    gradient=lambda g, a, out, kept, call: [_inverse_gradient(g, a, out, kept, call.attrs), None],
)


@operation
def pinv(
    a: ArrayLike,
    rcond: ArrayLike | None = None,
    hermitian: bool = False,
    *,
    rtol: ArrayLike | EllipsisType | None = ...,
) -> ndarray:
    """The pseudo-inverse of each matrix. Singular values up to `rcond` (or `rtol`) times the largest count as zero.

    The default is 1e-15; `rtol=None` is the dtype's epsilon times the longer side.
    """
    a, dtype = as_matrices("pinv", a, square=hermitian)
    if rtol is not ...:
        if rcond is not None:
            raise ValueError("pinv: give rcond or rtol, not both")
        rcond = _rounding_level(a, a.dtype) if rtol is None else rtol
    cutoff = _as_cutoff("pinv", _PINV_CUTOFF if rcond is None else rcond, a)
    a = read_as_hermitian(a) if hermitian else a
    return rounded(PINV.all_outputs(a, cutoff, attrs=rcond is not None)[0], dtype)


@operation
@also_spelled(M="A")
def matrix_rank(
    A: ArrayLike, tol: ArrayLike | None = None, hermitian: bool = False, *, rtol: ArrayLike | None = None
) -> ndarray:
    """How many singular values of each matrix are above `tol`, or above `rtol` times the largest.

    By default `rtol` is the dtype's epsilon times the longer side. `M` is another name for `A`.
    """
    if tol is not None and rtol is not None:
        raise ValueError("matrix_rank: give tol or rtol, not both")
    a = as_array(A)
    a, _ = as_matrices("matrix_rank", a.reshape(1, a.size) if a.ndim < 2 else a, square=hermitian and a.ndim > 1)
    s = SVDVALS(read_as_hermitian(a) if hermitian and a.shape[-2] > 1 else a)
    if tol is not None:
        return (s > as_column(as_array(tol, FLOAT64, a.device))).sum(-1)
    relative = as_array(_rounding_level(a, a.dtype) if rtol is None else rtol, FLOAT64, a.device)
    return (s > as_column(relative) * s[..., :1]).sum(-1)


def _least_squares(attrs: bool, a: NDArray[Any], b: NDArray[Any], cutoff: NDArray[Any]) -> tuple[Any, ...]:
    x, residuals, rank, s = numpy.linalg.lstsq(finite(a), b, float(cutoff))
    return x, residuals if residuals.size else 0, s, rank


def _lstsq_gradient(
    g: list[Any], a: ndarray, b: ndarray, cutoff: ndarray, x: ndarray, call: Call, needs: Sequence[bool]
) -> list[ndarray | None]:
    of_x, of_residuals, of_s = g
    of_a, of_b = zeros_like(a), zeros_like(b)
    if of_x is not None:
        inverse, kept = PINV.all_outputs(a, cutoff, attrs=call.attrs)
        of_b = transposed(inverse) @ of_x
        if needs[0]:
            of_a = _inverse_gradient(of_x @ transposed(b), a, inverse, kept, call.attrs)
    if of_residuals is not None:  # x minimises them, so its own change does not count
        errors = 2 * of_residuals * conjugated(b - a @ x)
        of_a, of_b = of_a - errors @ transposed(x), of_b + errors
    if of_s is not None and needs[0]:
        u, _, vh = SVD.all_outputs(a, attrs=False)
        of_a = of_a + conjugated((u * of_s) @ vh)
    return [of_a, of_b, None]


LSTSQ = lapack_operator(
    "lstsq",
    _least_squares,
    inputs="a b cutoff",
    outputs="x residuals s rank",
    differentiable=3,
    infer=lambda attrs, a, b, cutoff: [
        Spec((a.shape[1], b.shape[1]), a.dtype),
        Spec(b.shape[1:], real_dtype(a.dtype)),
        Spec((min(a.shape),), real_dtype(a.dtype)),
        Spec((), INT32),
    ],
    gradient=_lstsq_gradient,
)


def _if_full_rank(residuals: ndarray, rank: ndarray, columns: int) -> ndarray:
    return (residuals if int(rank) == columns else residuals[:0]).copy()


@operation
def lstsq(a: ArrayLike, b: ArrayLike, rcond: float | str | None = None) -> tuple[ndarray, ndarray, ndarray, ndarray]:
    """The shortest x that minimises `norm(b - a @ x)`, the squared residuals, and the rank and singular values of `a`.

    Singular values up to `rcond` times the largest count as zero. The residuals are empty unless `a` is tall and
    has full rank.
    """
    a, b = as_arrays(a, b)
    if a.ndim != 2 or b.ndim not in (1, 2) or len(a) != len(b):
        raise LinAlgError(f"lstsq: needs shapes (m, n) and (m,) or (m, k), not {a.shape} and {b.shape}")
    dtype = promote([a.dtype, b.dtype])
    rows, columns = a.shape
    if rcond is None:
        rcond = _rounding_level(a, FLOAT64)
    cutoff = -1 if rcond == "warn" else float(rcond)
    if not 0 < cutoff < 1:  # LAPACK takes its own precision then, and the gradient has to drop the same values
        cutoff = float(finfo(FLOAT64).eps) / 2
    operands = [x.astype(working_dtype(dtype), copy=False) for x in (a, b[:, None] if b.ndim == 1 else b)]
    is_chosen = cutoff > _rounding_level(a, FLOAT64)
    *results, rank = LSTSQ.all_outputs(*operands, as_array(cutoff, FLOAT64, a.device), attrs=is_chosen)
    x, residuals, s = (rounded(result, floating(dtype)) for result in results)
    residuals = sized_by_values(_if_full_rank, residuals, rank, columns) if rows > columns else residuals[:0]
    return x[:, 0] if b.ndim == 1 else x, residuals, rank, s
