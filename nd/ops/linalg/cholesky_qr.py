"""The factorizations with a triangular factor: Cholesky and QR."""

from typing import NamedTuple

import numpy

from glueball.backends.shapes import Spec
from glueball.nd.core.asarray import ArrayLike
from glueball.nd.core.conversion import conjugated
from glueball.nd.ops.creation.matrices import tril
from glueball.nd.ops.linalg.common import (
    adjoint,
    as_matrices,
    diagonal_mask,
    hermitian_from_lower,
    hermitian_part,
    lapack_operator,
    leading_columns,
    rounded,
    transposed,
)
from glueball.nd.ops.linalg.solving import SOLVE
from glueball.nd.ops.manipulation.joining import concatenate
from glueball.nd.ops.primitives.elementwise import where
from glueball.nd.ops.primitives.filling import zeros_like
from glueball.pyx.array import ndarray
from glueball.pyx.operation import operation


class QRResult(NamedTuple):
    Q: ndarray
    R: ndarray


def _cholesky_gradient(g: ndarray, out: ndarray) -> ndarray:
    name, inner = "the gradient of cholesky", transposed(out) @ tril(g)
    left = SOLVE(transposed(out), where(diagonal_mask(out), inner / 2, tril(inner)), attrs=name)
    return hermitian_part(adjoint(SOLVE(transposed(out), adjoint(left), attrs=name)))


CHOLESKY = lapack_operator(
    "cholesky",
    lambda attrs, a: numpy.linalg.cholesky(a),
    infer=lambda attrs, a: Spec(a.shape, a.dtype),
    gradient=(_cholesky_gradient,),
)


@operation
def cholesky(a: ArrayLike, upper: bool = False) -> ndarray:
    """The lower triangular L with `L @ L.conj().T == a`, or if `upper` its adjoint.

    Only that triangle of `a` is read. The gradient is Hermitian, like `a`.
    """
    a, dtype = as_matrices("cholesky", a, square=True)
    return rounded(transposed(CHOLESKY(transposed(a))).copy() if upper else CHOLESKY(a), dtype)


def _infer_qr(mode: str, a: ndarray) -> list[Spec]:
    *stack, rows, columns = a.shape
    inner = rows if mode == "complete" else min(rows, columns)
    return [Spec((*stack, rows, inner), a.dtype), Spec((*stack, inner, columns), a.dtype)]


def _qr_gradient(g: list[ndarray | None], q: ndarray, r: ndarray) -> list[ndarray]:
    count = min(q.shape[-2], r.shape[-1])
    q, r = q[..., :count], r[..., :count, :]
    of_q = zeros_like(q) if g[0] is None else conjugated(leading_columns("qr", g[0], count, "mode='reduced'"))
    of_r = zeros_like(r) if g[1] is None else conjugated(g[1][..., :count, :])
    # The square part of a wide matrix decides Q, and the rest of R is Q's adjoint times the other columns.
    square, of_square, of_rest = r[..., :count], of_r[..., :count], of_r[..., count:]
    if is_wide := r.shape[-1] > count:
        of_q = of_q + q @ (r[..., count:] @ adjoint(of_rest))
    inner = hermitian_from_lower(square @ adjoint(of_square) - adjoint(of_q) @ q)
    result = adjoint(SOLVE(square, adjoint(of_q + q @ inner), attrs="the gradient of qr"))
    return [conjugated(concatenate([result, q @ of_rest], -1) if is_wide else result)]


QR = lapack_operator(
    "qr",
    lambda mode, a: numpy.linalg.qr(a, mode),
    outputs="q r",
    differentiable=2,
    infer=_infer_qr,
    gradient=_qr_gradient,
)
QR_TRIANGLE = lapack_operator(
    "qr_triangle",
    lambda attrs, a: numpy.linalg.qr(a, "r"),
    infer=lambda attrs, a: _infer_qr("reduced", a)[1],
    gradient=lambda g, x: _qr_gradient([None, g], *QR.all_outputs(x, attrs="reduced")),
)
QR_REFLECTORS = lapack_operator(
    "qr_raw",
    lambda attrs, a: numpy.linalg.qr(a, "raw"),
    differentiable=2,
    infer=lambda attrs, a: [
        Spec((*a.shape[:-2], a.shape[-1], a.shape[-2]), a.dtype),
        Spec((*a.shape[:-2], min(a.shape[-2:])), a.dtype),
    ],
    gradient=None,
)


@operation
def qr(a: ArrayLike, mode: str = "reduced") -> QRResult | ndarray | tuple[ndarray, ...]:
    """Q with orthonormal columns and the upper triangular R whose product is `a`.

    Q is square in the mode 'complete', and 'r' gives R alone. 'raw' gives LAPACK's reflectors and their scales,
    which have no gradient.
    """
    if mode not in ("reduced", "complete", "r", "raw"):
        raise ValueError(f"qr: mode must be 'reduced', 'complete', 'r' or 'raw', not {mode!r}")
    a, dtype = as_matrices("qr", a)
    if mode == "r":
        return rounded(QR_TRIANGLE(a), dtype)
    if mode == "raw":
        return tuple(rounded(x, dtype) for x in QR_REFLECTORS.all_outputs(a))
    return QRResult(*(rounded(x, dtype) for x in QR.all_outputs(a, attrs=mode)))
